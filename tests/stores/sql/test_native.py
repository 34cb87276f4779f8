"""SQL that runs inside the database."""

from datetime import UTC, datetime

import pytest

from dataflow import DataNode, SqlQueryNode, WhereNode
from dataflow.catalog import reads
from dataflow.catalog.catalog import current
from dataflow.checks import Unique
from dataflow.errors import ComputeError, NodeNotFound, UsageError
from dataflow.stores.sql.native import NativeQuery

ORDERS = [{"id": n, "customer": n % 2, "tags": ["a"], "paid": n > 1} for n in range(1, 4)]


@pytest.fixture
def orders(store):
    DataNode.create("customers", dataset_name="the clients", **store).add([{"customer": 1, "name": "Ann"}])
    node = DataNode.create("orders", **store)
    node.add(ORDERS)
    return node


@pytest.fixture
def native(store, orders):
    def native(query, inside=True, **options):
        target = DataNode.create("result" if inside else "outside", **(store if inside else {}))
        return SqlQueryNode.create("query", query=query, engine="native", data_node_id=target, **options)

    return native


def test_a_join_stays_in_the_database_and_keeps_its_order(native, monkeypatch):
    monkeypatch.delattr(NativeQuery, "records")
    node = native("SELECT o.id, name FROM orders o JOIN customers USING (customer) ORDER BY id DESC; -- 100%")
    assert node.compute().steps["query"].rows_written == 2
    assert node.all() == [{"id": 3, "name": "Ann"}, {"id": 1, "name": "Ann"}]
    assert [each.name for each in node.dependencies] == ["orders", "customers"]
    assert not node.is_stale()


@pytest.mark.parametrize("inside", [True, False])
def test_a_star_gives_the_records_without_their_hidden_ids(native, store, inside):
    node = native(f"WITH o AS (SELECT orders.* FROM {store['db_name']}.orders) SELECT * FROM o ORDER BY id", inside)
    assert node.preview(2) == ORDERS[:2]
    node.compute()
    assert repr(node.all()) == repr(ORDERS)


def test_it_speaks_the_servers_dialect_in_utc(native, store):
    query = {
        "postgresql": """SELECT DISTINCT ON (1) tags->>0 AS "tag %", to_timestamp(0)::timestamp AS at FROM "orders" """,
        "mysql": "SELECT DISTINCT JSON_VALUE(tags, '$[0]') AS `tag %`, FROM_UNIXTIME(0) AS at FROM `orders`",
    }
    node = native(query[store["db_backend"]])
    node.compute()
    assert node.all() == [{"tag %": "a", "at": datetime(1970, 1, 1, tzinfo=UTC)}]


def test_the_same_output_leaves_descendants_fresh(native, orders, sql):
    node = native("SELECT id FROM orders WHERE id < 3")
    after = WhereNode.create("after", dependency_ids=[node], where={"id": [0, 1]})
    after.compute()
    orders.add([{"id": 9}])
    assert [step.state for step in after.compute().steps.values()] == ["computed", "fresh"]
    sql("CREATE VIEW seen AS SELECT id FROM result", "UPDATE orders SET id = 0 WHERE id = 1")
    after.compute()
    assert (after.all(), sorted(sql("SELECT * FROM seen"))) == ([{"id": 0}], [(0,), (2,)])


def test_it_can_be_checked_and_appended(native, orders):
    node = native("SELECT max(id) AS id FROM orders", write="append", checks=[Unique("id")])
    node.compute()
    orders.add([{"id": 9}])
    node.compute()
    with pytest.raises(ComputeError, match="id"):
        node.compute(force=True)
    assert node.all() == [{"id": 3}, {"id": 9}]


def test_its_table_can_be_split_and_cleared_in_part(native):
    node = native("SELECT id FROM orders")
    node.compute()
    parts = reads.snapshot(current(), node.data_node._stored(current())).split(2)
    assert [[record["id"] for batch in part.scan() for record in batch] for part in parts] == [[1], [2, 3]]
    assert (node.data_node.clear({"id": 2}), node.count(), node.is_stale()) == (1, 2, True)


def test_an_empty_input_gives_an_empty_result(native, orders, store):
    orders.clear()
    DataNode.create("never_written", **store)
    for query in ("SELECT id + 1 AS n FROM orders", "SELECT name FROM never_written"):
        node = native(query)
        node.compute()
        assert node.all() == []


def test_reading_the_clock_is_always_stale(native, store):
    own = {"postgresql": ["clock_timestamp()", "'today'::date"], "mysql": ["curdate()", "unix_timestamp()"]}
    for clock in ("now()", "current_date", *own[store["db_backend"]]):
        node = native(f"SELECT {clock} AS at FROM orders")
        node.compute()
        assert node.is_stale(), clock


def test_mistakes_are_named(native):
    DataNode.create("elsewhere")
    with pytest.raises(UsageError, match='"elsewhere" is in mongodb'):
        native("SELECT 1 FROM orders, elsewhere")
    with pytest.raises(NodeNotFound, match='Did you mean "orders"'):
        native("SELECT 1 FROM ordrs")
    with pytest.raises(UsageError, match="one SELECT"):
        native("DELETE FROM orders")
    with pytest.raises(ComputeError, match=r"the SQL failed: .*colour"):
        native("SELECT colour FROM orders").compute()
    with pytest.raises(ComputeError, match=r"""column.* ["']id"""):
        native("SELECT id, id FROM orders").compute()
