import copy
import math
import re
import threading
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from bson import ObjectId

from dataflow import DataChanged, DataError, DataNode, ReadOnlyDataNode, UsageError
from dataflow.stores import read_ahead
from dataflow.stores.mongodb import dataset, snapshot

pytestmark = pytest.mark.usefixtures("project")

EVERY_VALUE = {
    "none": None,
    "bool": True,
    "int": 2**53 + 1,
    "float": 1.0,
    "infinity": math.inf,
    "str": "naïve 🙂 \0",
    "bytes": b"\0\xff",
    "decimal": Decimal("0.10000000000001"),
    "uuid": uuid.UUID(int=7),
    "objectid": ObjectId("0" * 24),
    "datetime": datetime(1960, 5, 2, 23, 59, 59, 750000, UTC),
    "list": [{}, [], [1, "1"]],
    "dict": {"$ref": "other", "$id": 2**40},
    "No. of items": 3,
    "$dollar": 4,
}


def numbered(start, stop):
    return [{"n": n} for n in range(start, stop)]


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch, either_server):
    if request.param == "large":
        monkeypatch.setattr(dataset, "TRANSACTION_BYTES", 0)
        monkeypatch.setattr(dataset, "TRANSACTION_DELETES", 0)


def test_values_read_back_as_written(either_server):
    node = DataNode.create("values")
    given = [copy.deepcopy(EVERY_VALUE)]
    node.add(given)
    node.add(given)
    assert given == [EVERY_VALUE]
    assert repr(node.all()) == repr([EVERY_VALUE] * 2)


def test_times_become_utc_and_numpy_values_become_pythons():
    node = DataNode.create("values")
    tokyo = datetime(2024, 1, 1, 9, tzinfo=timezone(timedelta(hours=9)))
    times = [datetime(2024, 1, 1), tokyo, date(2024, 1, 1), np.datetime64("2024-01-01T00:00", "ns")]
    node.add([{"times": times, "numbers": [np.int64(1), np.float32(0.5), np.bool_(True), np.arange(2)]}])
    midnight = datetime(2024, 1, 1, tzinfo=UTC)
    assert repr(node.find()) == repr({"times": [midnight] * 4, "numbers": [1, 0.5, True, [0, 1]]})


@pytest.mark.parametrize(
    "bad", [2**64, Decimal("1." + "1" * 40), {1, 2}, {1: "a"}, "\ud800", "x" * 17_000_000], ids=type
)
def test_a_value_that_cannot_be_stored_is_named_and_nothing_is_added(bad):
    node = DataNode.create("values")
    node.add(numbered(0, 1))
    with pytest.raises(DataError, match=r"""(?s)data "values"(?=.*"odd)(?=.*'n': 7)"""):
        node.add([*numbered(1, 7), {"n": 7, "odd": bad}])
    assert node.all() == numbered(0, 1)


def test_add_keeps_order_and_is_all_or_nothing(any_size, mongo):
    node = DataNode.create("numbers", indexes=[{"key": "n", "unique": True}])
    assert [node.add(numbered(0, 3)), node.add(iter(numbered(3, 6))), node.add([])] == [3, 3, 0]
    with pytest.raises(DataError, match=r"\{'n': 2\}.* unique"):
        node.add([*numbered(6, 9), {"n": 2}])

    def failing():
        yield from numbered(6, 5000)
        raise OSError

    with pytest.raises(OSError):
        node.add(failing())
    with pytest.raises(DataError, match="unique"):
        node.add([{"n": 1}, {"n": 1}], replace=True)
    assert node.all() == numbered(0, 6)
    assert node.clear(where={"n": [1, 4]}) == 2
    assert [record["n"] for record in node] == [0, 2, 3, 5]
    assert (node.clear(), node.all()) == (4, [])
    assert node.info()["indexes"] == [{"key": "n", "unique": True}]


def test_a_generator_may_yield_the_same_dict_again():
    def reusing():
        record = {}
        for record["n"] in range(3):
            yield record

    node = DataNode.create("numbers")
    node.add(reusing())
    assert node.all() == numbered(0, 3)


def test_one_record_instead_of_a_list_is_refused():
    with pytest.raises(DataError, match="Put one record in a list"):
        DataNode.create("numbers").add({"n": 1})


def test_writers_at_once_lose_nothing():
    node = DataNode.create("numbers")
    writers = [threading.Thread(target=node.add, args=[numbered(at, at + 50)]) for at in range(0, 300, 50)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert node.all(sort={"n": 1}) == numbered(0, 300)


def test_data_is_an_ordinary_collection_with_no_field_but_an_id(mongo):
    DataNode.create("numbers", db_name="shop", dataset_name="stored").add(numbered(0, 2))
    assert [set(document) for document in mongo.shop.stored.find()] == [{"_id", "n"}] * 2


def test_made_ids_are_hidden_unless_named():
    node = DataNode.create("numbers")
    node.add(numbered(0, 2))
    [_, second] = node.all(fields=["_id", "n"])
    assert node.all(where={"_id": second["_id"]}) == [{"n": 1}]
    with pytest.raises(DataError, match="either every record has an `_id` or none"):
        node.add([{"_id": 5}])


def test_given_ids_are_data_and_set_the_order(any_size):
    node = DataNode.create("things")
    node.add([{"_id": "b"}, {"_id": 2}])
    node.add([{"_id": "a"}])
    for bad, message in (([{"_id": "c"}, {"_id": 2}], "unique"), ([{"n": 1}], "has no `_id`")):
        with pytest.raises(DataError, match=message):
            node.add(bad)
    assert node.all() == [{"_id": 2}, {"_id": "a"}, {"_id": "b"}]


def test_fields_follow_paths_and_a_name_with_a_dot_wins():
    node = DataNode.create("orders")
    node.add([{"a": {"b": 1, "c": 2}, "items": [{"sku": "x", "n": 1}]}, {"a.b": 0, "a": {"b": 5}}])
    assert node.all(fields=["a.b", "items.0.sku"]) == [{"a": {"b": 1}, "items": [{"sku": "x"}]}, {"a.b": 0}]
    assert node.all(fields=["a.b"], sort={"a.b": 1}) == [{"a.b": 0}, {"a": {"b": 1}}]
    assert (node.count({"a.b": 5}), node.find({"items.0.sku": "y"})) == (0, None)


@pytest.mark.parametrize("sort", [None, {"n": -1}])
def test_pages_give_each_record_once_and_notice_a_swap(sort):
    node = DataNode.create("numbers")
    node.add(numbered(0, 500))
    pages, cursor = [], None
    while cursor or not pages:
        records, cursor = node.page(where={"n": {">=": 10}}, sort=sort, size=70, cursor=cursor)
        pages.append(records)
    assert len(pages) == 7
    assert [record for page in pages for record in page] == numbered(10, 500)[:: -1 if sort else 1]
    cursor = node.page(size=1).cursor
    node.add(numbered(0, 600), replace=True)
    with pytest.raises(DataChanged):
        node.page(cursor=cursor)


@pytest.mark.parametrize("change", ["add", "replace", "clear"])
def test_a_stream_gives_one_version_or_says_that_it_changed(either_server, monkeypatch, change):
    monkeypatch.setattr(snapshot, "_BATCH_RECORDS", 10)
    node = DataNode.create("numbers")
    node.add(numbered(0, 500))
    stream = node.stream()
    first = next(stream)
    node.clear({"n": {">": 400}}) if change == "clear" else node.add(numbered(500, 900), replace=change == "replace")
    if either_server == "standalone":
        with pytest.raises(DataChanged):
            list(stream)
    else:
        assert [first, *stream] == numbered(0, 500)


def test_a_slow_reader_outlasts_its_cursor(monkeypatch, mongo):
    monkeypatch.setattr(snapshot, "_BATCH_RECORDS", 10)
    monkeypatch.setattr(read_ahead, "PATIENCE_SECONDS", 0.05)
    node = DataNode.create("numbers")
    node.add(numbered(0, 500))
    stream = node.stream()
    first = next(stream)
    for thread in threading.enumerate():
        if thread.name == "dataflow-read":
            thread.join(30)
    idle = [{"$currentOp": {"idleCursors": True}}, {"$match": {"ns": "main.numbers"}}]
    assert list(mongo.admin.aggregate(idle)) == []
    assert [first, *stream] == numbered(0, 500)


def test_tables_keep_exact_integers_and_late_or_empty_columns():
    node = DataNode.create("orders")
    node.add([*({"n": None, "fax": None} for _ in range(20_000)), {"n": 2**53 + 1, "coupon": [{}]}])
    assert node.to_arrow().column_names == ["n", "fax", "coupon"]
    assert node.to_polars()["n"][-1] == 2**53 + 1
    frame = node.to_pandas()
    assert (frame["n"].iloc[-1], frame["coupon"].iloc[-1]) == (2**53 + 1, [{}])


def test_a_table_of_a_mixed_field_is_an_error_that_names_it():
    node = DataNode.create("orders")
    node.add([{"size": value, "n": 1} for value in (7, "7", 2.5, True)])
    with pytest.raises(DataError, match='the field "size" holds'):
        node.to_arrow()
    assert node.to_arrow(fields=["n"]).num_rows == 4


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame, pl.LazyFrame, pd.DataFrame])
def test_add_takes_tables(table):
    node = DataNode.create("orders")
    node.add(table({"n": [1, 2], "name": ["a", None], "tags": [["x"], []], "at": [datetime(2024, 1, 1), None]}))
    first = {"n": 1, "name": "a", "tags": ["x"], "at": datetime(2024, 1, 1, tzinfo=UTC)}
    assert node.all() == [first, {"n": 2, "name": None, "tags": [], "at": None}]


def test_a_named_pandas_index_is_data():
    node = DataNode.create("totals")
    node.add(pd.DataFrame({"shop": ["a", "a"], "n": [1, 2]}).groupby("shop").sum())
    assert node.all() == [{"shop": "a", "n": 3}]


def test_infer_schema_sees_every_record():
    node = DataNode.create("orders")
    node.add([{"n": 1}, {"n": 2}, {"n": "3"}, {"n": None, "fax": None}])
    assert node.infer_schema() == {
        "n": {"types": ["integer", "string"], "null_share": 0.25},
        "fax": {"types": [], "null_share": 1.0},
    }


def test_a_declared_schema_refuses_what_does_not_fit_and_types_a_csv(project):
    node = DataNode.create("prices", schema={"code": "string", "price": "decimal", "absent": "integer"})
    with pytest.raises(DataError, match='"price" is declared decimal'):
        node.add([{"price": "free"}])
    (project / "prices.csv").write_text("code,price\n12,0.10\n")
    node.import_file("prices.csv")
    assert node.all() == [{"code": "12", "price": Decimal("0.10")}]


def test_an_export_names_a_column_by_its_whole_path(project):
    node = DataNode.create("people")
    node.add([{"n": 1, "address": {"city": "Oslo"}}, {"n": 2}])
    assert node.export_file("out.csv", where={"n": 1}, fields=["address.city", "n"]) == 1
    assert (project / "out.csv").read_text().split() == ["address.city,n", "Oslo,1"]


def test_editing_the_indexes_keeps_those_of_other_programs(mongo):
    DataNode.create("orders", indexes=[{"key": "a"}]).add([{"a": 1}] * 300)
    mongo.main.orders.create_index("theirs")
    with pytest.raises(DataError, match="unique"):
        DataNode.create("orders", indexes=[{"key": "a", "unique": True}])
    node = DataNode.create("orders", indexes=[{"key": ["a", "b"]}])
    node.add([{"a": 2}], replace=True)
    assert [index["key"] for index in node.info()["indexes"]] == ["theirs", ["a", "b"]]


def test_a_read_only_node_reads_collections_and_views_and_writes_nothing(mongo):
    node = ReadOnlyDataNode.create("users", db_name="app")
    with pytest.raises(DataError, match="does not exist"):
        node.all()
    assert "app" not in mongo.list_database_names()
    mongo.app.users.insert_many([{"_id": 2, "on": True}, {"_id": 1, "on": False}])
    mongo.app.create_collection("active", viewOn="users", pipeline=[{"$match": {"on": True}}])
    assert ReadOnlyDataNode.create("active", db_name="app").all() == [{"_id": 2, "on": True}]
    for write in (lambda: node.add([{"_id": 3}]), node.clear, lambda: node.delete(drop_data=True)):
        with pytest.raises(UsageError):
            write()
    assert [record["_id"] for record in node.all()] == [1, 2]


def test_a_pandas_index_of_labels_is_data_even_with_no_name():
    frame, node = pd.DataFrame({"n": [3, 1, 2]}), DataNode.create("summary")
    node.add(frame.agg(["min", "max"]))
    node.add(frame[frame.n == 2])
    assert node.all() == [{"index": "min", "n": 1}, {"index": "max", "n": 3}, {"n": 2}]
    with pytest.raises(DataError, match="Call its `reset_index"):
        node.add(frame.n)


def test_a_compiled_pattern_in_where_points_to_the_operator():
    with pytest.raises(UsageError, match="a compiled pattern equals no value"):
        DataNode.create("a").all({"name": re.compile("x")})
