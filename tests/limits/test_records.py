"""Records at and past each limit of docs/limits.md, by every way in but files."""

from collections import OrderedDict
from functools import reduce

import pytest

import dataflow
from dataflow import DataError, DataflowError, DataNode, EventLogger, FileNode, FunctionNode, MapNode, UsageError
from dataflow.records.limits import MAX_VALUES
from dataflow.stores.formats.text import MAX_RECORD_CHARACTERS
from tests.support.capped import MEMORY_BYTES, capped

pytestmark = pytest.mark.usefixtures("project")


def nested(levels):
    return reduce(lambda inner, _: {"a": inner}, range(levels), 1)


def holding_itself(kind=dict):
    record = kind()
    record.update((f"field{number}", record) for number in range(100))
    return record


def doubling():
    """What a YAML library makes of an alias bomb."""
    return {"a": reduce(lambda inner, _: [inner] * 100, range(10), [])}


def wide(columns):
    return {f"c{number}": number for number in range(columns)}


ENDLESS = [
    (lambda: nested(201), "200 levels"),
    (lambda: nested(50_000), "200 levels"),
    (holding_itself, "contains itself"),
    (lambda: holding_itself(OrderedDict), "contains itself"),
    (doubling, '4,000,000 values in the field "a"'),
]


def refused(match, action, *arguments, kind=DataflowError):
    with pytest.raises(kind, match=match) as caught:
        action(*arguments)
    assert len(str(caught.value)) < 4000


@capped
def test_the_cap_holds():
    with pytest.raises(MemoryError):
        bytearray(2 * MEMORY_BYTES)


@capped
def test_add_stops_at_each_limit_of_the_store(store):
    deepest, columns, size, name = {
        "mongodb": (180, None, 16 * 2**20 - 1024, None),
        "postgresql": (200, 1600, None, 63),
        "mysql": (101, 1017, 64 * 2**20, 64),
    }[store["db_backend"]]
    node = DataNode.create("node", **store)
    for record in filter(None, [wide(300), name and {"n" * name: 1}, {"a": "x" * 16_700_000}, nested(deepest)]):
        node.add([record], replace=True)
        assert node.all() == [record]

    for make, match in ENDLESS:
        refused(match, node.add, [{"a": None}] * 100 + [make()], kind=DataError)
    refused("levels", node.add, [nested(deepest + 1)], kind=DataError)
    if columns:
        refused("columns", node.add, [wide(columns + 1)], True)
        refused("Rename it", node.add, [{"n" * (name + 1): 1}], True)
    if size:
        refused('largest field is "a"', node.add, [{"a": "x" * size}], True)
    assert node.all() == [nested(deepest)]


@capped
def test_a_name_stops_at_its_limit(store):
    longest = {"mongodb": 200, "postgresql": 63, "mysql": 64}[store["db_backend"]]
    node = DataNode.create("n" * longest, **store)
    node.add([{"a": 1}])
    assert node.all() == [{"a": 1}]
    refused(str(longest), lambda: DataNode.create("n" * (longest + 1), **store), kind=UsageError)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@capped
def test_a_function_writes_no_file_that_cannot_be_read(suffix):
    target = FileNode.create("file", path=f"out.{suffix}")

    def compute(make):
        FunctionNode.create("node", function=lambda: [make()], data_node_id=target).compute()

    deepest = 40 if suffix == "parquet" else 200
    compute(lambda: nested(deepest))
    for make, match in [*ENDLESS, (lambda: nested(deepest + 1), f"{deepest} levels")]:
        refused(match, compute, make)
    if suffix != "parquet":
        refused("record 1 is longer", compute, lambda: {"a": "x" * (MAX_RECORD_CHARACTERS + 1)})
    if suffix != "jsonl":
        refused("distinct fields", compute, lambda: wide(100_001 if suffix == "csv" else 10_001))
    assert target.count() == 1
    assert suffix == "csv" or target.all() == [nested(deepest)]


@pytest.mark.parametrize("batch_size", [None, 5])
@capped
def test_a_maps_output_is_held_to_the_limits(batch_size):
    source = DataNode.create("source")
    source.add([{"a": 1}])
    for make, match in ENDLESS:
        node = MapNode.create(
            "node", dependency_ids=[source], function=lambda _, make=make: [make()], batch_size=batch_size
        )
        refused(match, node.compute)


@capped
def test_the_limit_on_values_is_for_each_record():
    most = {"a": [0] * (MAX_VALUES - 1)}
    node = FunctionNode.create("node", function=lambda: [{"a": [0] * (MAX_VALUES - 1)}] * 2)
    assert node.preview() == [most, most]
    refused("4,000,000 values", DataNode.create("data").add, [{**most, "b": 1}])


@capped
def test_an_event_past_a_limit_holds_up_no_other():
    with EventLogger("events") as events:
        events.post("table", {"time": 1, **nested(180)})
        for make, match in [*ENDLESS, (lambda: {"a": "x" * 2**24}, "16 MB")]:
            refused(match, events.post, "table", make(), kind=DataError)
        events.post("table", nested(200))  # only the store knows its own limit
        events.post("table", {"time": 2})
        refused("180 levels", events.flush, kind=DataError)
    assert [event["time"] for event in dataflow.data_node("table").all()] == [1, 2]


@capped
def test_where_and_paths_stop_at_their_limits(store):
    node = DataNode.create("node", **store)
    node.add([nested(100)])
    assert node.count({"a": [nested(99), nested(198)]}) == 1
    assert node.count({".".join("a" * 100): range(100_000), ".".join("a" * 200): None}) == 1
    for make, _ in ENDLESS:
        refused("`where`", node.count, {"a": [make()]}, kind=UsageError)
    refused("4,000,000 values", node.count, {"a": range(10**30)}, kind=UsageError)
    refused("cannot take", node.count, {"a": {"~": "(" * 50_000}}, kind=UsageError)
    for steps in (201, 1_000_000):
        path = ".".join("a" * steps)
        for read in ({"where": {path: 1}}, {"fields": [path]}, {"sort": {path: 1}}):
            refused("steps", lambda read=read: node.all(**read), kind=UsageError)
