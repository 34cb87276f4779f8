"""Nothing grows faster than its job. These count records and calls, never seconds."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest.mock import Mock
from uuid import UUID

import pytest

import dataflow
from dataflow import DataNode
from dataflow.catalog import versions
from dataflow.catalog.definitions import COMPUTE
from dataflow.engine.graph import Graph
from dataflow.engine.plan import chosen
from dataflow.engine.schedule import Schedule
from dataflow.nodes import listing
from dataflow.records import extended_json, schema

ROWS = 3000


@pytest.fixture
def orders(project):
    node = DataNode.create("orders")
    node.add({"id": number, "status": "paid" if number % 2 else "open"} for number in range(ROWS))
    return node


@pytest.fixture
def sent(mongo):
    """Runs a function. Gives its result, and how many documents the server sent meanwhile."""

    def total():
        return mongo.admin.command("serverStatus")["metrics"]["document"]["returned"]

    def sent(function):
        before = total()
        return function(), total() - before

    return sent


def test_a_count_leaves_the_records_on_the_server(orders, sent):
    count, documents = sent(lambda: orders.count({"status": "paid", "id": {">=": 1000, "!=": 1001}}))
    assert count == 999 and documents < 500


def test_a_count_agrees_with_a_read_where_the_server_would_not(project):
    moment = datetime(2024, 1, 1, tzinfo=UTC)
    values = [1, 1.0, True, "1", None, [1], [None], [], {"a": 1}, float("nan"), 0.1, moment, date(2024, 1, 1)]
    values += [Decimal("0.1"), Decimal("0.1000000000000000055511151231257827"), b"1", 2**53 + 1, float(2**53)]
    node = DataNode.create("mixed")
    node.add([{}, *({"v": value} for value in values)])
    for operand in (1, True, "1", 0.1, float(2**53), moment, moment.replace(microsecond=1), None, float("nan")):
        ordered = ("<", "<=", ">", ">=") if operand is not None and operand == operand else ()
        for wanted in (operand, [operand, 2], *({name: operand} for name in ("!=", *ordered))):
            assert node.count({"v": wanted}) == len(node.all({"v": wanted})), wanted


def test_show_reads_only_the_first_records(orders, sent, monkeypatch):
    monkeypatch.setattr(listing, "SCHEMA_RECORDS", 10)
    shown, documents = sent(lambda: listing.description("orders"))
    assert (shown["count"], shown["schema_of"], list(shown["schema"])) == (ROWS, 10, ["id", "status"])
    assert documents < 500


def test_a_csv_export_reads_the_records_once(orders, sent):
    count, documents = sent(lambda: orders.export_file("orders.csv"))
    assert count == ROWS <= documents < 2 * ROWS


def test_a_schema_does_not_look_for_every_field_in_every_record():
    class Counted(dict):
        get = Mock(return_value=None)

    found = schema.infer([[Counted({f"field_{number}": number}) for number in range(100)]])
    assert found["field_7"] == {"types": ["integer"], "null_share": 0.99} and not Counted.get.called


@pytest.mark.parametrize(
    "odd",
    [
        0,
        2**70,
        ["\ud800"],
        UUID(int=1),
        [float("nan")],
        float("inf"),
        {"$oid": "x"},
        (1, 2),
        '","',
        {"a": [{"b": date(2024, 1, 1)}, {}]},
    ],
)
def test_a_batch_is_spelt_in_json_as_its_records_are(odd):
    records = [{"at": datetime(2024, 1, 1), "price": Decimal("1.5"), "text": "},{"}, {}, {"odd": odd}]
    assert extended_json.to_json_lines(records) == list(map(extended_json.to_json, records))


def test_ordinary_records_skip_the_slow_json_encoder(monkeypatch):
    monkeypatch.setattr(extended_json, "_encode", encode := Mock(wraps=extended_json._encode))
    records = [{"id": number, "tags": [{"name": "a"}]} for number in range(50)]
    assert list(map(json.loads, extended_json.to_json_lines(records))) == records and not encode.called


def test_a_restore_looks_at_a_database_once(project, monkeypatch):
    sources = [DataNode.create(f"source_{number}") for number in range(4)]
    for source in sources:
        source.add([{"id": 1}])
    merged = dataflow.MergeNode.create("merged", dependency_ids=sources)
    dataflow.dump(merged, "all.zip")
    for node in (merged, dataflow.data_node("merged"), *sources):
        node.delete(drop_data=True)
    monkeypatch.setattr(versions, "observe", observe := Mock(wraps=versions.observe))
    assert len(dataflow.restore("all.zip")) == 6 and observe.call_count == 1


def test_stacked_diamonds_are_walked_once_and_without_recursion():
    def node(name, *needs):
        return {"_id": name, "name": name, "_kind": COMPUTE, "data_node_id": None, "_needs": needs}

    nodes = [node("top 0")]
    for n in range(2000):
        nodes += [node(f"left {n}", f"top {n}"), node(f"right {n}", f"top {n}")]
        nodes += [node(f"top {n + 1}", f"left {n}", f"right {n}")]
    graph = Graph(nodes)
    graph.parents = Mock(wraps=graph.parents)
    assert chosen(graph, nodes[-1:], only=False) == nodes and graph.parents.call_count == len(nodes)
    assert len(Schedule({each["name"]: each["_needs"] for each in nodes}).fail("top 0")) == len(nodes) - 1
