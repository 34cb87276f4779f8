"""Tables that another program made, with what such tables have."""

from decimal import Decimal

import pytest

import dataflow
from dataflow import DataError, DataNode, SqlQueryNode, UpsertNode, UsageError, WhereNode

PEOPLE = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
mysql, postgresql = (pytest.mark.parametrize("store", [each], indirect=True) for each in ("mysql", "postgresql"))


@pytest.mark.parametrize("rule", ["CASCADE", "SET NULL"])
def test_a_replace_does_not_reach_into_another_table(store, sql, rule):
    sql("CREATE TABLE people (id int PRIMARY KEY, name text)")
    sql(f"CREATE TABLE orders (person int, FOREIGN KEY (person) REFERENCES people (id) ON DELETE {rule})")
    people = DataNode.create("people", **store)
    people.add(PEOPLE)
    people.add(PEOPLE[::-1], replace=True)
    sql("INSERT INTO orders VALUES (1)")
    with pytest.raises(DataError, match='those of "orders", whose foreign key cascades'):
        people.add([*PEOPLE, {"id": 3}], replace=True)
    assert (people.all(), sql("SELECT person FROM orders")) == (PEOPLE, [(1,)])


@mysql
def test_a_table_with_no_transactions_is_only_read(store, sql):
    sql("CREATE TABLE people (id int PRIMARY KEY, name varchar(3)) ENGINE MyISAM")
    sql("INSERT INTO people VALUES (1, 'a'), (2, 'b')")
    people = DataNode.create("people", **store)
    for replace in (False, True):
        with pytest.raises(UsageError, match="ENGINE InnoDB"):
            people.add([{"id": 3, "name": "too long"}], replace=replace)
    assert people.all() == PEOPLE


@pytest.mark.parametrize("key", ["int", "bigint"])
def test_a_null_is_not_replaced_by_the_columns_default(store, sql, key):
    sql(f"CREATE TABLE t (id {key} PRIMARY KEY, status varchar(9) DEFAULT 'new', n int DEFAULT 7, other int DEFAULT 8)")
    node = DataNode.create("t", **store)
    node.add([{"id": 1, "status": None, "n": None}], replace=True)
    assert node.all() == [{"id": 1, "status": None, "n": None, "other": 8}]


def test_a_column_that_holds_no_null_is_left_to_the_server(store, sql):
    sql("CREATE TABLE t (id serial PRIMARY KEY, n int NOT NULL DEFAULT 7, name text)")
    node = DataNode.create("t", **store)
    node.add([{"id": None, "n": None, "name": "a"}], replace=True)
    assert node.all() == [{"id": 1, "n": 7, "name": "a"}]


def test_an_upsert_leaves_a_generated_column_to_the_server_and_takes_a_float_for_a_decimal(store, sql):
    gross = "gross decimal(9,2) GENERATED ALWAYS AS (net * 2) STORED"
    sql(f"CREATE TABLE t (id int PRIMARY KEY, net decimal(9,2), {gross})")
    node = UpsertNode.create("t", index_key="id", **store)
    node.add([{"id": 1, "net": 1.5}])
    node.add([{"id": 1, "net": 19.99}])
    assert node.all() == [{"id": 1, "net": Decimal("19.99"), "gross": Decimal("39.98")}]
    with pytest.raises(DataError, match=r"would change 0\.125"):
        node.add([{"id": 1, "net": 0.125}])


@mysql
def test_mysqls_own_types_keep_their_values(store, sql):
    sql("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, f float, big bigint unsigned)")
    node = DataNode.create("t", **store)
    node.add(records := [{"id": 0, "f": 1234567.0, "big": 2**64 - 1}])
    assert node.all() == dataflow.query("FROM t") == records
    native = SqlQueryNode.create("native", engine="native", query="SELECT f FROM t USE INDEX (PRIMARY) ORDER BY f DESC")
    node.add([{"f": 2.0}, {"f": 2e6}])
    native.compute()
    assert native.all() == [{"f": 2e6}, {"f": 1234567.0}, {"f": 2.0}]


@mysql
def test_a_key_of_fixed_bytes_finds_its_row(store, sql):
    sql("CREATE TABLE t (id binary(2) PRIMARY KEY, n int)")
    node = UpsertNode.create("t", index_key="id", **store)
    node.add([{"id": b"\xff\0", "n": 1}, {"id": b"ab", "n": 2}])
    node.add([{"id": b"\xff\0", "n": 3}])
    assert node.clear({"n": 2}) == 1
    assert node.all() == [{"id": b"\xff\0", "n": 3}]


@postgresql
@pytest.mark.parametrize(
    "change",
    [
        "ALTER TYPE state RENAME VALUE 'new' TO 'open'",
        "ALTER TABLE t ALTER twice SET EXPRESSION AS (n * 3)",
        "ALTER TABLE t DROP last, ADD last int DEFAULT 7",
    ],
)
def test_a_change_that_writes_no_row_is_noticed(store, sql, change):
    sql("CREATE TYPE state AS ENUM ('new')")
    sql("CREATE TABLE t (n int, s state, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL, last int)")
    sql("INSERT INTO t (n, s, last) VALUES (1, 'new', 1)")
    source = DataNode.create("t", **store)
    node = WhereNode.create("copy", dependency_ids=[source], where={"n": 1})
    node.compute()
    before = node.all()
    assert not node.is_stale()
    sql(change)
    node.compute()
    assert node.all() == source.all() != before
