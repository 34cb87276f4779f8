"""The graph that format 1's fixtures hold. They import this module as `definitions`, so keep its names."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

from bson import ObjectId
from mongoengine import IntField

import dataflow as df
from dataflow import checks

VALUES = {
    "flag": True,
    "large": 2**62,
    "ratio": 0.5,
    "price": Decimal("1.10"),
    "bytes": b"\0\xff",
    "time": datetime(2016, 5, 2, 7, tzinfo=UTC),
    "uuid": UUID(int=1),
    "objectid": ObjectId("0" * 24),
    "nested": {"list": [1, None, "é"]},
}
ORDERS = [
    {"id": 1, "customer": 1, "cents": 100, "day": "2016-05-01"},
    {"id": 2, "customer": 2, "cents": 250, "day": "2016-05-02"},
    {"id": 3, "customer": 1, "cents": 300, "day": "2016-05-03"},
]


class Rates(df.RuntimeQueryNode):
    def records(self):
        return [{"rate": 2}]


class Scaled(df.RecordNode):
    factor = IntField(required=True)

    def compute_record(self, record):
        return {"cents": record["cents"] * self.factor}


class Counted(df.GroupNode):
    def group_key(self, record):
        return record["customer"]

    def compute_group(self, key, records):
        return {"customer": key, "orders": len(records)}


class Sizes(df.ComputeNode):
    def compute_all(self, *dependencies):
        return [{"size": each.count()} for each in dependencies]


def in_euros(order):
    return {"euros": order["cents"] / 100}


def new_orders(orders, state):
    new = orders.all(where={"id": {">": state.get("last", 0)}}, fields=["id"])
    state["last"] = max(order["id"] for order in orders)
    return new


def cents_by_customer(order):
    yield order["customer"], order["cents"]


def total(_, values):
    return sum(values)


def is_positive(record):
    return record["id"] > 0


def define():
    """Needs the collection `other.theirs` and the file `cities.csv`."""
    orders = df.DataNode.create(
        "orders", schema={"id": "integer"}, indexes=[{"key": "id", "unique": True}], update_expected_within=3600
    )
    orders.add(ORDERS)
    df.DataNode.create("values", db_name="other", dataset_name="kinds").add([{"_id": "own", **VALUES}])
    customers = df.UpsertNode.create("customers", index_key="customer")
    customers.add([{"customer": 1, "name": "a"}, {"customer": 2, "name": "b"}])
    df.SnapshotNode.create("prices", index_key="sku", updated_at_key="at").add([{"sku": 1, "at": 1, "cents": 5}])
    theirs = df.ReadOnlyDataNode.create("theirs", db_name="other")
    cities = df.FileNode.create("cities", path="cities.csv", types={"zip": "string"})
    rules = df.DataNode.create("rules")
    rules.add([{"key": "name", "values": {"a": "first"}, "default": "other"}])
    with df.EventLogger("events") as events:
        events.post("login", {"uid": "1", "time": 1})

    one = {"dependency_ids": [orders]}
    tested = [checks.Unique("id"), checks.NotNull("id"), checks.OneOf("name", ["a", "b"]), checks.MinCount(1)]
    tested += [checks.References("customer", customers, "customer"), is_positive]
    df.JoinNode.create(
        "join", dependency_ids=[orders, customers], key1="customer", key2="customer", select_keys1=["id", "customer"],
        checks=tested, retries=1, timeout=600,
    )  # fmt: skip
    df.MapNode.create("map", **one, function=in_euros)
    df.MapNode.create("table_map", dependency_ids=[customers, rules])
    df.SqlQueryNode.create(
        "sql",
        query="SELECT sum(cents) AS cents FROM orders WHERE day::date >= :day",
        params={"day": df.Param(date, default="2016-05-02")},
    )
    df.FunctionNode.create("function", **one, function=new_orders, write="append")
    df.WhereNode.create("where", **one, where={"cents": {">": 250}}, recompute_interval=10**10)
    df.SelectKeysNode.create("select", **one, keys=["day"])
    df.MergeNode.create("merge", dependency_ids=[cities, Rates.create("rates")], merge_key="from")
    df.NewestNode.create("newest", **one, id_key="customer", date_key="day")
    df.DropWhileNode.create("drop", **one, id_key="customer", sort_by="day", field="cents", op="lt", value=300)
    df.ToTimeNode.create("to_time", dependency_ids=["select"], keys="day", timezone="Asia/Tokyo")
    df.MapReduceNode.create("map_reduce", **one, map=cents_by_customer, reduce=total)
    copy = df.FileNode.create("copy", path="copy.csv")
    df.CommandNode.create("command", dependency_ids=[cities], command=["cp", "{input}", "{output}"], data_node_id=copy)
    Scaled.create("record", **one, factor=2)
    Counted.create("group", **one)
    Sizes.create("whole", dependency_ids=["join", "map", "sql", "command", "values", "prices", "record", theirs])
