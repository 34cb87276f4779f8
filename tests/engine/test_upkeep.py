"""`verify`, `gc`, and the tidying that runs do by themselves."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import dataflow
from dataflow import DataNode, FileNode, MapNode, UsageError, WhereNode, settings
from dataflow.catalog.catalog import current
from dataflow.engine import caches, tidying
from tests.support.nodes import holding

pytestmark = pytest.mark.usefixtures("project")


def with_rate(record):
    return {**record, "rate": int(Path("rate").read_text()) if record["n"] == 1 else 0}


def rated(**options):
    Path("rate").write_text("1")
    source = holding("source", [{"n": n} for n in range(5)])
    node = MapNode.create("rated", dependency_ids=[source], function=with_rate, **options)
    node.compute()
    return node


def assert_verify_sees_a_hidden_input(node):
    assert node.verify()
    Path("rate").write_text("2")
    verdict = node.verify()
    assert (bool(verdict), verdict.missing, verdict.extra) == (False, [{"n": 1, "rate": 2}], [{"n": 1, "rate": 1}])
    assert node.find({"n": 1})["rate"] == 1
    step = node.compute().steps["rated"]
    assert (step.mode, step.reasons) == ("full", ["verify found that it differs from a rebuild"])
    assert node.verify()


def test_verify_shows_what_differs_and_makes_the_node_stale(store):
    assert_verify_sees_a_hidden_input(rated(data_node_id=DataNode.create("target", **store)))


def test_verify_reads_a_file_back():
    assert_verify_sees_a_hidden_input(rated(data_node_id=FileNode.create("target", path="out.csv")))
    assert sorted(os.listdir()) == ["dataflow.toml", "out.csv", "rate"]


def test_verify_as_a_command(run, mongo):
    rated()
    assert "5 records are those of a rebuild" in run("verify", "rated").stdout
    mongo.main.rated.delete_one({"n": 3})
    assert "- {'n': 3, 'rate': 0}" in run("verify", "rated", status=1).stdout
    assert [name for name in mongo.main.list_collection_names() if "staging" in name] == []


def test_verify_stores_a_rebuild_only_to_show_how_it_differs(mongo):
    def inserted():
        return mongo.admin.command("serverStatus")["metrics"]["document"]["inserted"]

    Path("rate").write_text("1")
    source = holding("source", [{"n": n} for n in range(30_000)])
    node = MapNode.create("rated", dependency_ids=[source], function=with_rate)
    node.compute()
    before = inserted()
    assert node.verify()
    assert inserted() - before < 100
    assert_verify_sees_a_hidden_input(node)
    assert list(settings.project().spill.glob("verify-*")) == []


def test_verify_refuses_a_target_that_accumulates():
    with pytest.raises(UsageError, match="nothing to compare"):
        rated(write="append").verify()


def test_gc_removes_old_runs_and_leftovers_but_no_living_lineage(run, mongo):
    node, history = rated(), current().collection("runs")
    gone = WhereNode.create("gone", dependency_ids=["source"], where={"n": 1})
    gone.compute()
    gone.delete()
    dataflow.data_node("gone").delete()
    history.update_one({"nodes": "gone"}, {"$set": {"time": datetime.now(UTC) - timedelta(31)}})
    dataset = dataflow.catalog.datasets.open_dataset(current(), node.data_node._document)
    dataset.staging().write([[{"n": 1}] * 1000])
    current().collection("states").update_one(
        {"_id": node.data_node.id}, {"$set": {"lease.until": None, "lease.token": None}}
    )
    assert "1 runs" in run("gc").stdout
    assert [each["nodes"] for each in history.find()] == [["rated"]]
    assert len(current().collection("logs").distinct("run")) == 1
    assert [each.name for each in caches.lineages(current()).iterdir() if each.is_dir()] == [str(node.data_node.id)]
    assert [name for name in mongo.main.list_collection_names() if "staging" in name] == []
    dataflow.data_node("source").add([{"n": 9}])
    assert node.compute().steps["rated"].mode == "incremental"


def test_runs_bound_the_history_by_themselves(monkeypatch):
    node = rated()
    for _ in range(4):
        node.compute()
    monkeypatch.setattr(tidying, "MOST_RUNS", 2)
    os.utime(caches.lineages(current()) / "tidied", (0, 0))
    node.compute(force=True)
    assert current().collection("runs").count_documents({}) == 2
