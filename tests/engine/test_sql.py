import math
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from bson import ObjectId

import dataflow
from dataflow import ComputeError, DataError, DataNode, SqlQueryNode, UsageError, query
from dataflow.engine.sql import execution

pytestmark = pytest.mark.usefixtures("project")


def table(records, name="t", **options):
    node = DataNode.create(name, **options)
    node.add(records)
    return node


def test_dependencies_are_read_from_the_query_and_follow_its_edits():
    table([{"id": 1}], "orders", db_name="shop")
    table([{"id": 1, "name": "a"}], "people")
    node = SqlQueryNode.create("q", query="WITH o AS (FROM shop.orders) SELECT name FROM o JOIN people USING (id)")
    node.compute()
    assert (node.all(), [each.name for each in node.dependencies]) == ([{"name": "a"}], ["orders", "people"])
    node.query = "SELECT id FROM people"
    assert [each.name for each in node.save().dependencies] == ["people"]


def test_values_pass_through_intact():
    record = {
        "big": 2**53 + 1,
        "at": datetime(2024, 1, 1, 23, 59, 59, 750000, UTC),
        "uuid": uuid.UUID(int=7),
        "bytes": b"\0",
        "infinity": math.inf,
        "one_empty_dict": [{}],
        "empty": [],
        "nested": {"a": [{"b": Decimal("1.5")}], "at": datetime(2024, 1, 1, tzinfo=UTC)},
        "mixed": [1, "a", ObjectId("0" * 24)],
        "mass (kg)": 1,
        "tax %": 2,
        "order": 3,
    }
    table([record, dict.fromkeys(record)])
    assert query("SELECT * FROM t") == [record, dict.fromkeys(record)]
    assert query('SELECT nested.a[1].b AS b, "tax %" FROM t LIMIT 1') == [{"b": Decimal("1.5"), "tax %": 2}]


def test_numbers_widen_exactly_and_a_sum_of_integers_is_an_integer():
    decimals = [5, *[Decimal("0.125")] * 20_000, Decimal("0.12345678901234")]
    table({"d": value, "n": 1, "_id": ObjectId(b"%012d" % at)} for at, value in enumerate(decimals))
    [row] = query("SELECT sum(d) AS d, sum(n) AS n, min(_id) AS id FROM t")
    assert (row, type(row["n"])) == ({"d": sum(decimals), "n": 20_002, "id": "30" * 12}, int)


def test_a_field_of_mixed_types_is_an_error_only_when_it_is_read():
    table({"size": value, "n": 1} for value in (7, "7", 2.5, True))
    assert query("SELECT sum(n) AS size FROM t") == [{"size": 4}]
    with pytest.raises(DataError, match='in "t", the field "size" holds'):
        query("SELECT size FROM t")


def test_a_late_field_and_an_always_null_one_are_columns():
    table([*({"fax": None} for _ in range(20_000)), {"Coupon": "x"}])
    assert query("SELECT count(coupon) AS n, max(upper(fax)) AS fax FROM t") == [{"n": 1, "fax": None}]
    assert query("SELECT * FROM t LIMIT 1") == [{"fax": None, "Coupon": None}]


def test_names_that_sql_cannot_tell_apart_are_an_error():
    table([{"sku": 1, "SKU": 2}])
    assert query('SELECT "SKU" FROM t') == [{"SKU": 2}]
    with pytest.raises(DataError, match='cannot tell the fields "sku" and "SKU" apart'):
        query("SELECT * FROM t")
    with pytest.raises(DataError, match='two columns are named "id"'):
        query("SELECT sku AS id, 2 AS id FROM t")


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT amount FROM t", []),
        ("SELECT * FROM t", []),
        ("SELECT count(*) AS n, sum(amount) AS amount FROM t WHERE status = 'paid'", [{"n": 0, "amount": None}]),
        ("SELECT upper(name) AS who, max(address.city) FROM t GROUP BY who", []),
        ("SELECT date_trunc('day', at_time) AS day, amount / 100 FROM t WHERE name LIKE 'a%'", []),
        ("SELECT name, amount FROM people LEFT JOIN t USING (id)", [{"name": "a", "amount": None}]),
        ("SELECT p.id, t.name FROM people p LEFT JOIN t ON t.who = p.name", [{"id": 1, "name": None}]),
    ],
)
def test_an_empty_input_has_whatever_columns_are_asked_for(sql, expected):
    table([])
    table([{"id": 1, "name": "a"}], "people")
    assert query(sql) == expected


def test_days_are_those_of_utc_on_any_host(run, monkeypatch):
    table([{"seen": datetime(2024, 1, 1, 23, 30, tzinfo=UTC)}])
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert run("query", "SELECT seen::DATE AS day FROM t", "--format", "csv").stdout.split() == ["day", "2024-01-01"]


def test_a_misspelt_column_offers_the_real_one():
    table([{"amount": 1}])
    with pytest.raises(ComputeError, match=r'(?s)sqlquery "q".*"amuont".*"amount"'):
        SqlQueryNode.create("q", query="SELECT amuont FROM t").compute()


@pytest.mark.parametrize(
    "sql", ["DROP TABLE t", "SELECT 1; SELECT 2", "SELEC 1 FROM", "SELECT * FROM read_csv('a.csv')", "FROM 'a.csv'"]
)
def test_only_one_select_over_nodes_is_taken(sql):
    with pytest.raises(UsageError):
        SqlQueryNode.create("q", query=sql)


def test_a_bare_name_is_looked_for_in_the_given_database_first():
    table([{"n": 1}], db_name="a")
    table([{"n": 2}], db_name="b")
    assert dataflow.query("SELECT t.n, o.n AS m FROM t, a.t AS o", db_name="b") == [{"n": 2, "m": 1}]


def test_a_table_larger_than_the_memory_limit_spills(monkeypatch):
    monkeypatch.setattr(execution, "MEMORY_LIMIT", "48MB")
    table({"text": f"{n:0500}"} for n in range(160_000))
    assert query("SELECT count(*) AS n, sum(length(text)) AS size FROM t") == [{"n": 160_000, "size": 80_000_000}]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [("current_user", "ada"), ("range[1]", 5), ("json['a']", 6), ("date_diff(period, day, day)", 0)],
)
def test_a_field_that_is_named_like_a_function_or_a_type_is_read(project, expression, expected):
    record = {"current_user": "ada", "range": [5], "json": {"a": 6}, "period": "day", "day": datetime(2024, 1, 1)}
    DataNode.create("t").add([record])
    assert dataflow.query(f"SELECT {expression} AS v FROM t") == [{"v": expected}]


def test_describe_sees_every_field(project):
    DataNode.create("t").add([{"a": 1, "b": 2}])
    assert dataflow.query("SELECT column_name AS v FROM (DESCRIBE t)") == [{"v": "a"}, {"v": "b"}]


@pytest.mark.parametrize("moment", ["ago(INTERVAL 1 DAY)", '"now"()'])
def test_every_way_to_read_the_clock_keeps_a_node_stale(project, moment):
    DataNode.create("t").add([{"day": datetime(2024, 1, 1)}])
    node = SqlQueryNode.create("recent", query=f"SELECT count(*) AS n FROM t WHERE day > {moment}")
    node.compute()
    assert node.is_stale()


@pytest.mark.parametrize("count", [2, 2000])
def test_a_made_id_can_be_selected_at_any_size(project, count):
    DataNode.create("t").add({"n": n} for n in range(count))
    assert dataflow.query("SELECT count(DISTINCT _id) AS ids, max(n) AS n FROM t") == [{"ids": count, "n": count - 1}]
