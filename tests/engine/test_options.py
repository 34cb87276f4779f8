"""Appending, `state`, checks, retries and timeouts."""

import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pymongo.errors import AutoReconnect

import dataflow
from dataflow import ComputeError, DataNode, FunctionNode, MapNode, UpsertNode, UsageError
from dataflow.checks import MinCount, NotNull, OneOf, References, Unique
from dataflow.stores.mongodb.dataset import MongoDataset
from tests.support.nodes import holding

pytestmark = pytest.mark.usefixtures("project")


def next_page(state):
    state["page"] = state.get("page", 0) + 1
    yield {"page": state["page"]}
    if Path("broken").exists():
        raise OSError("the API is down")


def positive(record):
    return record["n"] > 0


def pages(node):
    return [record["page"] for record in node]


def test_state_is_saved_only_with_the_output_and_goes_with_it(either_server):
    pull = FunctionNode.create("pull", function=next_page, write="append")
    pull.compute()
    Path("broken").touch()
    with pytest.raises(ComputeError):
        pull.compute()
    Path("broken").unlink()
    assert pull.preview() == [{"page": 2}]
    pull.compute()
    assert pages(pull) == [1, 2]
    pull.data_node.clear()
    pull.compute()
    assert pages(pull) == [1]


def test_each_computation_appends_once_and_cannot_turn_into_a_replace():
    source = DataNode.create("source")
    source.add([{"page": 1}])
    log = MapNode.create("log", dependency_ids=[source], function=dict, write="append")
    log.compute()
    log.compute()
    source.add([{"page": 2}], replace=True)
    log.compute()
    assert pages(log) == [1, 2]
    with pytest.raises(UsageError, match="would lose what it has appended"):
        MapNode.create("log", dependency_ids=[source], function=dict)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_retry_never_appends_twice(either_server, monkeypatch, lost):
    append = MongoDataset.append

    def cut_off(*arguments):
        monkeypatch.setattr(MongoDataset, "append", append)
        if lost == "reply":
            append(*arguments)
        raise AutoReconnect("connection closed")

    pull = FunctionNode.create("pull", function=next_page, write="append", retries=1)
    monkeypatch.setattr(MongoDataset, "append", cut_off)
    assert pull.compute(force=True).steps["pull"].state == "computed"
    assert pages(pull) == [1]
    pull.compute()
    assert pages(pull) == [1, 2]


@pytest.mark.parametrize(
    ("check", "bad"),
    [
        (Unique("n"), {"n": 1.0, "kind": "b"}),
        (Unique(["n", "kind"]), {"n": 1, "kind": "a"}),
        (NotNull("kind"), {"n": 2}),
        (OneOf("kind", ["a", "b"]), {"n": 2, "kind": "A"}),
        (References("kind", "kinds", "name"), {"n": 2, "kind": "z"}),
        (References("parent", "checked", "n"), {"n": 2, "parent": 9}),
        (positive, {"n": -1}),
    ],
    ids=lambda each: getattr(each, "__name__", repr(each)),
)
def test_a_failed_check_shows_the_record_and_keeps_the_old_data(check, bad, run):
    DataNode.create("kinds").add([{"name": "a"}])
    source, good = DataNode.create("source"), [{"n": 1, "kind": "a", "parent": 1}]
    source.add(good)
    node = MapNode.create("checked", dependency_ids=[source], function=dict, checks=[check])
    run("compute", "checked")
    assert not dataflow.compute_node("checked").save().is_stale()
    source.add([bad])
    with pytest.raises(ComputeError, match="1 record fails the check") as caught:
        node.compute()
    assert (caught.value.record, node.all()) == (bad, good)


def test_a_referenced_node_is_computed_first_and_watched():
    names, source = DataNode.create("names"), DataNode.create("source")
    names.add([{"name": "a"}])
    source.add([{"kind": "a"}])
    kinds = MapNode.create("kinds", dependency_ids=[names], function=dict)
    node = MapNode.create("checked", dependency_ids=[source], function=dict, checks=[References("kind", kinds, "name")])
    assert list(node.compute().steps) == ["kinds", "checked"]
    names.clear()
    with pytest.raises(ComputeError, match="References"):
        node.compute()


def test_checks_on_an_accumulating_target_see_what_it_will_hold():
    source = DataNode.create("source")
    source.add([{"id": 1, "mail": "a"}, {"id": 2, "mail": "b"}])
    options = {"dependency_ids": [source], "function": dict, "checks": [Unique("mail"), MinCount(2)]}
    upserted = MapNode.create("upserted", data_node_id=UpsertNode.create("people", index_key="id"), **options)
    appended = MapNode.create("appended", write="append", **options)
    dataflow.compute(upserted, appended)
    source.add([{"id": 1, "mail": "a", "new": True}], replace=True)
    with pytest.raises(ComputeError) as caught:
        dataflow.compute(upserted, appended)
    assert [step.state for step in caught.value.run.steps.values()] == ["computed", "failed"]
    assert (upserted.count({"new": True}), appended.count()) == (1, 2)


def test_too_few_records_fail():
    with pytest.raises(ComputeError, match=r"0 records fail the check MinCount\(1\)"):
        FunctionNode.create("nothing", function=list, checks=[MinCount(1)]).compute()


@pytest.mark.parametrize(("retries", "state"), [(1, "failed"), (2, "computed")])
def test_retries_give_that_many_more_attempts(retries, state):
    def flaky():
        with open("attempts", "a") as attempts:
            attempts.write("x")
        assert len(Path("attempts").read_text()) == 3
        return []

    try:
        run = FunctionNode.create("flaky", function=flaky, retries=retries).compute()
    except ComputeError as error:
        run = error.run
    assert (run.steps["flaky"].state, len(Path("attempts").read_text())) == (state, retries + 1)


def test_a_timeout_stops_code_that_hangs():
    hanging = FunctionNode.create("hanging", function=lambda: time.sleep(600), timeout=timedelta(seconds=0.3))
    with pytest.raises(ComputeError, match=r"past its timeout of 0\.3 seconds"):
        hanging.compute()
    assert FunctionNode.create("quick", function=list, timeout=60).compute().steps["quick"].state == "computed"


def test_a_source_that_has_not_changed_in_time_is_overdue(run, mongo):
    DataNode.create("feed", update_expected_within=timedelta(hours=1)).add([{"n": 1}])
    assert "overdue" not in run("ls").stdout
    yesterday = datetime.now(UTC) - timedelta(days=1)
    mongo.dataflow["dataflow.states"].update_many({}, {"$set": {"changed": yesterday}})
    assert "overdue" in run("ls").stdout
    mongo.main.feed.insert_one({"n": 2})
    assert "overdue" not in run("ls").stdout


@pytest.mark.parametrize("check", [Unique("idd"), OneOf("idd", [1]), References("idd", "copy", "id")])
def test_a_check_on_a_field_that_no_record_has_fails(check):
    node = dataflow.WhereNode.create(
        "copy", dependency_ids=[holding("a", [{"id": 1}])], where={"id": 1}, checks=[check]
    )
    with pytest.raises(ComputeError, match='Did you mean "id"'):
        node.compute()


def test_a_new_schema_on_the_target_makes_its_producer_stale():
    node = dataflow.WhereNode.create("copy", dependency_ids=[holding("a", [{"id": 1}])], where={"id": 1})
    node.compute()
    DataNode.create("copy", schema={"id": "integer"})
    assert node.plan().steps["copy"].reasons == ["its target's schema changed"]
