"""The main job on public data sets, which are read where they lie beside the checkout."""

import os
from datetime import UTC

import pytest
from bson import json_util

import dataflow
from dataflow import DataNode, JoinNode, MapNode, SqlQueryNode

pytestmark = pytest.mark.usefixtures("project")


def to_dollars(payment):
    return {**payment, "amount": payment["amount"] / 100}


def noting_worker(record):
    open(f"worker-{os.getpid()}", "w").close()
    return record


def computed(run):
    return [name for name, step in run.steps.items() if step.state == "computed"]


def test_jaffle_shop_revenue(public_data):
    for name in ("customers", "orders", "payments"):
        DataNode.create(name).import_file(public_data / "jaffle_shop" / f"raw_{name}.csv")
    JoinNode.create("paid", dependency_ids=["payments", "orders"], key1="order_id", key2="id")
    JoinNode.create("by_customer", dependency_ids=["paid", "customers"], key1="user_id", key2="id")
    MapNode.create("dollars", dependency_ids=["by_customer"], function=to_dollars)
    revenue = SqlQueryNode.create(
        "revenue", query="SELECT user_id, sum(amount) AS total FROM dollars GROUP BY user_id ORDER BY total DESC"
    )
    statuses = SqlQueryNode.create("statuses", query="SELECT status, count(*) AS orders FROM orders GROUP BY status")
    dataflow.compute(revenue, statuses)
    rows = revenue.all()
    assert (len(rows), sum(row["total"] for row in rows), rows[0]) == (62, 1672, {"user_id": 51, "total": 99})
    assert computed(dataflow.compute(revenue, statuses)) == []
    dataflow.data_node("payments").add([{"id": 114, "order_id": 1, "payment_method": "coupon", "amount": 10_000}])
    assert computed(dataflow.compute(revenue, statuses)) == ["paid", "by_customer", "dollars", "revenue"]
    assert revenue.find() == {"user_id": 1, "total": 133}


@pytest.mark.parametrize("name", ["books", "products", "restaurant"])
def test_mongodb_exports_survive_import_a_parallel_map_and_export(public_data, project, monkeypatch, name):
    def read(path):
        options = json_util.JSONOptions(tz_aware=True, tzinfo=UTC)
        records = (json_util.loads(line, json_options=options) for line in path.read_text().splitlines() if line)
        return sorted(repr(sorted(record.items())) for record in records)

    monkeypatch.setattr("dataflow.engine.workers.pace.UNKNOWN", 1)
    original = public_data / "mongodb" / f"{name}.json"
    source = DataNode.create("source")
    source.import_file(original)
    copy = MapNode.create("copy", dependency_ids=[source], function=noting_worker)
    copy.compute(jobs=2)
    copy.export_file("copy.jsonl")
    assert read(project / "copy.jsonl") == read(original)
    assert not (project / f"worker-{os.getpid()}").exists()
