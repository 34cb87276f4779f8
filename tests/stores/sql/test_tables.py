"""Tables as other programs see them, and other programs' tables."""

import gc
import math
import sys
import threading
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from sqlalchemy import make_url

from dataflow import DataNode, MapNode, ReadOnlyDataNode, UpsertNode, WhereNode
from dataflow.catalog.catalog import current
from dataflow.catalog.datasets import open_dataset
from dataflow.errors import ComputeError, DataChanged, DataError, ServerError, UsageError
from dataflow.stores import read_ahead, sorting
from dataflow.stores.sql import loading
from dataflow.stores.sql.changes import Changes
from tests.support.processes import python
from tests.support.sql_servers import execute

postgresql_only = pytest.mark.parametrize("store", ["postgresql"], indirect=True)
mysql_only = pytest.mark.parametrize("store", ["mysql"], indirect=True)


def copying(store, records, **target):
    """A source in MongoDB, and a node that copies it to the table "copy"."""
    source = DataNode.create("source")
    source.add(records)
    target = DataNode.create("copy", **store, **target)
    return source, WhereNode.create("copier", dependency_ids=[source], data_node_id=target, where={"x": None})


def listed(sql, store, what, view="tables", condition="TRUE"):
    schema = "public" if store["db_backend"] == "postgresql" else store["db_name"]
    return sql(f"SELECT {what} FROM information_schema.{view} WHERE table_schema = '{schema}' AND {condition}")


def test_columns_have_real_types(store, sql):
    record = {"n": 1, "x": 0.5, "price": Decimal("1.5"), "day": date(2024, 1, 2), "tags": ["a"]}
    DataNode.create("typed", schema={"later": "integer"}, **store).add([record])
    types = dict(listed(sql, store, "column_name, data_type", "columns", "table_name = 'typed'"))
    assert (types["n"], types["later"], types["day"], types["x"][:6]) == ("bigint", "bigint", "date", "double")
    assert types["price"] in ("numeric", "decimal")
    assert types["tags"] == ("longtext" if "MariaDB" in sql("SELECT version()")[0][0] else "json")
    assert sql("SELECT n, x, price, day FROM typed") == [tuple(record.values())[:4]]


def test_several_loads_keep_their_order_and_leave_the_interpreter_as_it_was(store, monkeypatch):
    monkeypatch.setattr(loading, "_FULL_CHARACTERS", 2000)
    before, node = sys.getswitchinterval(), DataNode.create("things", **store)
    records = [{"n": n} for n in range(6000)] + [{"n": n, "late": "x"} for n in range(9000)]
    node.add(records)
    assert node.all() == [{"late": None, **record} for record in records]
    assert sys.getswitchinterval() == before


def test_no_staging_is_left_behind(store, sql):
    node = DataNode.create("things", indexes=[{"key": "n", "unique": True}], **store)
    node.add([{"n": n} for n in range(20)] + [{"n": 0.5}])
    node.add([{"n": 1}], replace=True)
    with pytest.raises(DataError):
        node.add([{"n": 1}, {"n": 1}], replace=True)
    assert listed(sql, store, "table_name") == [("things",)]


@postgresql_only
def test_postgresql_keeps_nan_and_refuses_nul(store):
    node = DataNode.create("things", **store)
    node.add([{"x": 1.0}, {"x": math.nan}, {"x": -math.inf}, {"x": None}])
    assert str([record["x"] for record in node.all(sort={"x": 1})]) == "[None, nan, -inf, 1.0]"
    assert node.count({"x": {">": 0}}) == 1
    with pytest.raises(DataError, match=r"""field "text" of the record \{'n': 7.*NUL"""):
        node.add([{"n": 7, "text": "a\0"}])


@mysql_only
def test_mysql_refuses_nan_and_reads_bits(store, sql):
    with pytest.raises(DataError, match=r'field "x" of the record .*NaN'):
        DataNode.create("things", **store).add([{"x": math.nan}])
    sql("CREATE TABLE flags (a bit(1), b bit(9), c tinyint(1))", "INSERT INTO flags VALUES (0, 257, 1)")
    [record] = ReadOnlyDataNode.create("flags", **store)
    assert repr(record) == "{'a': False, 'b': 257, 'c': True}"


def test_a_declared_date_takes_only_midnights(store):
    node = DataNode.create("days", schema={"day": "date"}, **store)
    node.add([{"day": datetime(2024, 1, 2, tzinfo=UTC)}])
    with pytest.raises(DataError, match='"day" is declared date'):
        node.add([{"day": datetime(2024, 1, 2, 3)}])
    assert node.all() == [{"day": date(2024, 1, 2)}]


def test_a_table_and_a_view_of_another_program_are_read(store, sql):
    sql(
        "CREATE TABLE people (id int PRIMARY KEY, name varchar(9), seen timestamp NULL, wakes time, paid numeric(5,2))",
        "INSERT INTO people VALUES (2, 'ann', NULL, NULL, NULL), (1, 'Ann', NULL, '07:30', 1.5)",
        "CREATE VIEW early AS SELECT name FROM people WHERE wakes IS NOT NULL",
    )
    people, early = (ReadOnlyDataNode.create(name, **store) for name in ("people", "early"))
    assert people.find() == {"id": 1, "name": "Ann", "seen": None, "wakes": "07:30:00", "paid": Decimal("1.50")}
    assert people.all({"name": "ann"}, ["id"]) == people.all({"name": {"!=": "Ann"}}, ["id"]) == [{"id": 2}]
    assert people.all({"id": 2**40}) == []
    assert early.all() == [{"name": "Ann"}]
    with pytest.raises(DataError, match="does not exist"):
        ReadOnlyDataNode.create("absent", **store).all()
    with pytest.raises(UsageError, match="is a view"):
        DataNode.create("writable", dataset_name="early", **store).add([{"name": "x"}])


@pytest.mark.parametrize("read", ["theirs", "their_view"])
def test_every_write_by_another_program_is_noticed(store, sql, read):
    sql("CREATE TABLE theirs (a int, b text)", "CREATE VIEW their_view AS SELECT * FROM theirs")
    node = WhereNode.create("copy", dependency_ids=[ReadOnlyDataNode.create(read, **store)], where={"x": None})
    for change in (
        "INSERT INTO theirs VALUES (1, 'x'), (2, NULL)",
        "UPDATE theirs SET a = 3 - a",
        "UPDATE theirs SET b = '' WHERE b IS NULL",
        "UPDATE theirs SET b = 'X' WHERE b = 'x'",
        "DELETE FROM theirs WHERE a = 1",
        "TRUNCATE theirs",
    ):
        node.compute()
        assert not node.is_stale()
        sql(change)
        assert node.is_stale(), change


def test_an_upsert_that_changes_nothing_leaves_readers_fresh(store):
    records = [{"n": 1, "x": 0.0, "tags": {"a": [1]}}, {"n": 2, "x": None, "tags": None}]
    things = UpsertNode.create("things", index_key="n", **store)
    things.add(records)
    node = WhereNode.create("copy", dependency_ids=[things], where={"y": None})
    node.compute()
    things.add(records)
    assert not node.is_stale()
    things.add([records[0] | {"tags": {"a": [2]}}, records[1]])
    node.compute()
    assert [record["tags"] for record in node.all()] == [{"a": [2]}, None]


@pytest.mark.parametrize(
    "value", [-(2**63), 0.1, Decimal("1.5"), "it's", b"\0", True, date(2024, 1, 2), datetime(2024, 1, 2, tzinfo=UTC)]
)
def test_a_compound_key_finds_only_its_own_row(store, value):
    node = UpsertNode.create("things", index_key=["a", "b"], **store)
    node.add([{"a": value, "b": b, "n": 0} for b in "xyX"])
    node.add([{"a": value, "b": b, "n": 1} for b in "xz"])
    assert [(record["b"], record["n"]) for record in node] == [("x", 1), ("y", 0), ("X", 0), ("z", 1)]


def test_cells_of_every_length_are_read_whole(store):
    lengths = (0, 250, 251, 252, 2**16 - 1, 2**16, 2**24)
    records = [{"text": "x" * length, "none": None, "n": length} for length in lengths]
    node = DataNode.create("things", **store)
    node.add(records)
    assert node.all() == records


def test_a_tampered_target_is_stale_and_an_added_row_is_not_replaced(store, sql):
    _, node = copying(store, [{"n": 1}, {"n": 2}])
    node.compute()
    sql("UPDATE copy SET n = 5")
    assert node.compute().steps["copier"].reasons == ["its target was changed by another writer"]
    sql("DELETE FROM copy WHERE n = 1", "INSERT INTO copy (n) VALUES (0)")
    with pytest.raises(ComputeError, match="did not write"):
        node.compute()
    assert node.all() == [{"n": 2}, {"n": 0}]


def test_another_programs_table_keeps_its_definition_and_never_rounds(store, sql):
    sql("CREATE TABLE prices (id int PRIMARY KEY, price numeric(5,2), note varchar(9) DEFAULT 'none')")
    node = UpsertNode.create("prices", index_key="id", **store)
    node.add([{"id": 1, "price": Decimal("1.5")}])
    node.add([{"id": 2, "price": 3, "note": "a"}])
    node.add([{"id": 2, "price": 4, "note": "b"}])
    for replace in (False, True):
        with pytest.raises(DataError, match=r'"price" is .*would change.*0\.125'):
            node.add([{"id": 1, "price": Decimal("0.125")}], replace=replace)
    assert sql("SELECT * FROM prices ORDER BY id") == [(1, Decimal("1.5"), "none"), (2, 4, "b")]
    assert node.clear({"note": {"~": "^n"}}) == 1


def test_a_view_and_an_index_survive_rebuilds(store, sql):
    source, node = copying(store, [{"n": 1, "gone": 1, "wide": 1}])
    node.compute()
    sql("CREATE VIEW doubled AS SELECT n * 2 AS n FROM copy", "CREATE INDEX theirs ON copy (n)")
    source.add([{"n": 2, "wide": "text", "new": True}], replace=True)
    node.compute()
    assert (node.all(), sql("SELECT * FROM doubled")) == ([{"n": 2, "wide": "text", "new": True}], [(4,)])
    assert node.data_node.info()["indexes"] == [{"key": "n", "unique": False}]
    assert not node.is_stale()


@postgresql_only
@pytest.mark.parametrize("addition", ["GRANT SELECT ON copy TO PUBLIC", "CREATE VIEW seen AS SELECT n FROM copy"])
def test_a_grant_or_a_view_alone_survives(store, sql, addition):
    source, node = copying(store, [{"n": 1}])
    node.compute()
    sql(addition)
    source.add([{"n": 2}])
    node.compute()
    kept = "SELECT has_table_privilege('public', 'copy', 'SELECT') OR to_regclass('seen') IS NOT NULL"
    assert (sql(kept), node.count(), node.is_stale()) == ([(True,)], 2, False)


@postgresql_only
def test_a_view_that_blocks_a_change_is_named_and_the_data_stays(store, sql):
    source, node = copying(store, [{"n": 1}])
    node.compute()
    sql("CREATE VIEW seen AS SELECT n FROM copy")
    source.add([{"n": "text"}])
    with pytest.raises(ComputeError, match="view seen"):
        node.compute()
    assert node.all() == [{"n": 1}]


def test_a_name_may_give_a_schema(store, sql):
    schema = f"{store['db_name']}_other"
    node = UpsertNode.create("things", dataset_name=f"{schema}.items", index_key="n", **store)
    try:
        for replace in (False, False, True):
            node.add([{"n": 1}], replace=replace)
        assert sql(f"SELECT n FROM {schema}.items") == [(1,)]
    finally:
        sql(f"DROP SCHEMA {schema}" + " CASCADE" * (store["db_backend"] == "postgresql"))


def test_names_that_the_server_would_change_are_refused(store):
    for name in ("x" * 65, "v1.2"):
        with pytest.raises(UsageError, match="dataset_name"):
            DataNode.create(name, **store)


def test_a_write_creates_the_urls_database_and_a_read_does_not(store, url, monkeypatch):
    name, postgresql = f"{store['db_name']}_new", store["db_backend"] == "postgresql"
    monkeypatch.setenv("DATAFLOW_CONNECTION_NEW", make_url(url).set(database=name).render_as_string(False))
    node = DataNode.create("things", db_backend=store["db_backend"], connection="new")
    assert (node.db_name, node.all(), node.info()["count"], node.clear()) == (name, [], 0, 0)
    assert (name,) not in execute(url, None, "SELECT datname FROM pg_database" if postgresql else "SHOW DATABASES")
    try:
        node.add([{"n": 1}])
        assert execute(url, name, "SELECT n FROM things") == [(1,)]
    finally:
        execute(url, None, f"DROP DATABASE IF EXISTS {name}" + " WITH (FORCE)" * postgresql)


@pytest.mark.filterwarnings("ignore:unclosed <socket")  # PyMySQL leaves one when it cannot connect
def test_a_server_that_is_down_gives_one_line_with_no_password(store, tmp_path, monkeypatch):
    backend = store["db_backend"]
    socket = {"postgresql": "host", "mysql": "unix_socket"}[backend]
    monkeypatch.setenv("DATAFLOW_CONNECTION_DOWN", f"{backend}://ann:hunter2@/db?{socket}={tmp_path}")
    with pytest.raises(ServerError, match=r'^data "things": cannot reach .*Check the URL.*$') as raised:
        DataNode.create("things", db_backend=backend, connection="down").all()
    assert "hunter2" not in str(raised.value)
    del raised
    gc.collect()
    monkeypatch.setenv("DATAFLOW_CONNECTION_DOWN", "ann:hunter2")
    with pytest.raises(UsageError, match="URL looks like"):
        DataNode.find_by(name="things").all()


def test_a_paused_writer_is_put_out_and_cannot_commit(store, monkeypatch):
    node = DataNode.create("things", **store)
    node.add([{"n": 1}])
    dataset, insert = open_dataset(current(), node._stored(current())), Changes.insert

    def insert_and_lose_the_lease(changes, batch):
        insert(changes, batch)
        assert dataset.settle("paused") is False

    monkeypatch.setattr(Changes, "insert", insert_and_lose_the_lease)
    with pytest.raises((DataChanged, ServerError)):
        dataset.append([[{"n": 2}]], "paused")
    assert node.all() == [{"n": 1}]


def test_a_table_that_is_written_all_the_time_can_be_mapped(store, sql):
    DataNode.create("things", **store).add({"n": n, "turn": 0} for n in range(300))
    node = MapNode.create("copy", dependency_ids=["things"], function=lambda record: record)
    done = threading.Event()

    def write():
        while not done.wait(0.02):
            sql("UPDATE things SET turn = turn + 1")

    (writer := threading.Thread(target=write)).start()
    try:
        node.compute()
    finally:
        done.set()
        writer.join()
    records = node.all()
    assert sorted(record["n"] for record in records) == list(range(300))
    assert len({record["turn"] for record in records}) == 1


def test_a_slow_reader_keeps_its_version_and_lets_a_publish_through(store, monkeypatch):
    monkeypatch.setattr(read_ahead, "PATIENCE_SECONDS", 0.1)
    node = DataNode.create("things", **store)
    node.add({"n": n} for n in range(40_000))
    stream = node.stream()
    assert next(stream) == {"n": 0}
    publish = threading.Thread(target=node.add, args=([{"n": -1}], True))
    publish.start()
    publish.join(20)
    assert (node.count(), sum(1 for _ in stream)) == (1, 39_999)


def test_a_sort_that_python_must_do_spills(store, monkeypatch):
    monkeypatch.setattr(sorting, "RUN_BATCHES", 1)
    records = [{"n": n, "a": {"b": n * 7 % 10}} for n in range(2000)]
    node = DataNode.create("things", **store)
    node.add(records)
    assert node.all(sort={"a.b": -1}) == sorted(records, key=lambda record: -record["a"]["b"])


def widening(record):
    return {"n": record["n"], "x": record["n"] if record["n"] < 2500 else "text"}


def test_workers_read_and_write_their_own_parts(store):
    source = DataNode.create("source", **store)
    source.add({"n": n} for n in range(3000))
    target = DataNode.create("mapped", **store)
    node = MapNode.create("map", dependency_ids=[source], data_node_id=target, function=widening)
    after = WhereNode.create("after", dependency_ids=[node], where={"n": 1})
    after.compute(jobs=2)
    assert target.all() == list(map(widening, source))
    node.compute(force=True, jobs=1)
    assert not after.is_stale()


def test_drivers_load_only_when_used(project):
    code = "import sys, dataflow; dataflow.DataNode.create('a').add([{}]); print(*sys.modules)"
    assert not {"sqlalchemy", "psycopg", "pymysql"} & set(python("-c", code).stdout.split())
