import time

import pytest
from pymongo import MongoClient, WriteConcern

import dataflow
from dataflow import ComputeError, DataNode, FunctionNode, MapNode, SqlQueryNode, UsageError
from dataflow.catalog.catalog import current
from tests.support.processes import python, write

pytestmark = pytest.mark.usefixtures("project")


def parity(record):
    return {"odd": record["n"] % 2}


def tally(records):
    return [{"odd": sum(record["odd"] for record in records)}]


def states(run):
    return {name: step.state for name, step in run.steps.items()}


def reasons(node):
    return node.plan().steps[node.name].reasons


@pytest.fixture(params=[3, 1000], ids=["few", "many"])
def chain(request, either_server):
    source = DataNode.create("source")
    source.add({"n": n} for n in range(request.param))
    odd = MapNode.create("odd", dependency_ids=[source], function=parity)
    total = FunctionNode.create("total", dependency_ids=[odd.data_node], function=tally)
    assert reasons(total) == ["it has never run", 'its ancestor "odd" is stale']
    assert states(total.compute()) == {"odd": "computed", "total": "computed"}
    assert states(total.compute()) == {"odd": "fresh", "total": "fresh"}
    with MongoClient(current().url, w=1) as other:
        yield source, odd, total, other.main


@pytest.mark.parametrize(
    "write",
    [
        lambda db: db.source.insert_one({"n": 7}),
        lambda db: db.source.update_one({"n": 0}, {"$set": {"n": 7}}),
        lambda db: db.source.delete_one({"n": 1}),
        lambda db: db.source.insert_many([{"n": 7}, {"n": 9}]),
        lambda db: db.source.aggregate([{"$match": {"n": 0}}, {"$out": "source"}]),
        lambda db: (db.source.rename("away"), db.away.delete_one({"n": 1}), db.away.rename("source")),
        lambda db: db.source.drop(),
    ],
    ids=["insert", "update", "delete", "batch", "out", "rename", "drop"],
)
def test_another_programs_write_makes_the_descendants_stale(chain, write):
    _, odd, total, db = chain
    write(db)
    assert reasons(odd) == ['its input "source" changed']
    total.compute()
    assert total.all() == [{"odd": sum(record["n"] % 2 for record in db.source.find())}]
    assert not total.is_stale()


def test_writes_elsewhere_and_new_indexes_change_nothing(chain):
    _, _, total, db = chain
    db.other.insert_many([{"n": 1}, {"n": 2}])
    db.source.create_index("n")
    assert not total.is_stale()


def test_a_rebuild_with_the_same_output_leaves_the_descendants_fresh(chain):
    source, _, total, _ = chain
    source.add([{"n": record["n"] + 2} for record in reversed(source.all())], replace=True)
    assert states(total.compute()) == {"odd": "computed", "total": "fresh"}
    source.add(source.all(), replace=True)
    assert not total.is_stale()


def test_a_dropped_or_edited_target_is_rebuilt(chain):
    _, odd, total, db = chain
    before = odd.all()
    db.odd.update_one({}, {"$set": {"odd": 50}})
    assert reasons(odd) == ["its target was changed by another writer"]
    total.compute()
    db.odd.drop()
    assert reasons(odd) == ["its target was dropped"]
    total.compute()
    assert (odd.all(), total.is_stale()) == (before, False)


def test_records_that_the_node_did_not_write_are_kept_until_adopt(chain):
    _, odd, _, db = chain
    with pytest.raises(UsageError, match='the target of "odd"'):
        odd.data_node.add([{"mine": True}])
    db.odd.delete_one({})
    db.odd.insert_one({"mine": True})
    with pytest.raises(ComputeError, match=r"did not write.*adopt=True"):
        odd.compute()
    assert odd.count({"mine": True}) == 1
    odd.compute(adopt=True)
    assert (odd.count({"mine": True}), odd.is_stale()) == (0, False)


def test_a_target_that_already_holds_records_is_kept_until_adopt():
    source, target = DataNode.create("source"), DataNode.create("target")
    target.add([{"precious": True}])
    odd = MapNode.create("odd", dependency_ids=[source], data_node_id=target, function=parity)
    with pytest.raises(ComputeError, match="did not write"):
        odd.compute(force=True)
    assert target.all() == [{"precious": True}]


def test_force_rebuilds_only_the_named_node_and_only_leaves_ancestors_alone(chain):
    source, _, total, _ = chain
    assert states(total.compute(force=True)) == {"odd": "fresh", "total": "computed"}
    source.add([{"n": 1}])
    assert states(total.compute(only=True)) == {"total": "fresh"}
    assert states(total.data_node.compute()) == {"odd": "computed", "total": "computed"}


def test_a_write_during_the_run_leaves_the_node_stale(either_server):
    source = DataNode.create("source")
    source.add([{"n": 1}])

    @dataflow.node(source)
    def meddling(source):
        records = source.all()
        source.add([{"n": 2}])
        return records

    meddling.compute()
    assert reasons(meddling) == ['its input "source" changed']


def test_a_write_that_is_not_yet_journalled_is_seen(mongo):
    source = DataNode.create("source")
    odd = MapNode.create("odd", dependency_ids=[source], function=parity)
    source.add([{"n": 0}])
    hasty = mongo.main.source.with_options(write_concern=WriteConcern(w=1, j=False))
    for count in range(2, 20):
        odd.compute()
        hasty.insert_one({"n": 1})
        assert (odd.is_stale(), source.count()) == (True, count)


def test_lost_history_costs_a_recompute(mongo):
    source = DataNode.create("source")
    source.add([{"n": 1}])
    odd = MapNode.create("odd", dependency_ids=[source], function=parity)
    odd.compute()
    long_ago = type(mongo.admin.command("ping")["operationTime"])(1, 1)
    mongo.dataflow["dataflow.watches"].update_many({}, {"$set": {"memory.until": long_ago}})
    assert (odd.compute().steps["odd"].state, odd.is_stale()) == ("computed", False)


def test_some_nodes_always_run():
    source = DataNode.create("source")
    always = {
        "it has no target": FunctionNode.create("mail", dependency_ids=[source], data_node_id=None, function=len),
        "it has no inputs": FunctionNode.create("pull", function=list),
        "its SQL reads the clock": SqlQueryNode.create("age", query="SELECT count(*) AS n, now() AS t FROM source"),
    }
    FunctionNode.create("mail", dependency_ids=[source], data_node_id=None, function=lambda _: None)
    for why, node in always.items():
        node.compute()
        assert reasons(node) == [f"{why}, so it always runs"]
    literal = SqlQueryNode.create("text", query="SELECT count(*) AS n, 'now()' AS t FROM source")
    literal.compute()
    assert not literal.is_stale()


def test_an_interval_is_counted_from_the_epoch(monkeypatch):
    pull = FunctionNode.create("pull", function=list, recompute_interval=3600)
    hour = time.time() // 3600 * 3600
    for second, state in ((3599, "computed"), (3599.9, "fresh"), (3600, "computed"), (7199, "fresh")):
        monkeypatch.setattr("dataflow.engine.survey.time.time", lambda: hour + second)  # noqa: B023
        assert pull.compute().steps["pull"].state == state


def test_a_new_order_is_a_change_only_where_order_is_promised():
    source = DataNode.create("source")
    source.add([{"n": 1}, {"n": 2}])
    ordered = SqlQueryNode.create("ordered", query="SELECT n FROM source ORDER BY n")
    odd = MapNode.create("odd", dependency_ids=[ordered], function=parity)
    odd.compute()
    SqlQueryNode.create("ordered", query="SELECT n FROM source ORDER BY n DESC")
    assert states(odd.compute()) == {"ordered": "computed", "odd": "computed"}
    assert ordered.all() == [{"n": 2}, {"n": 1}]


def test_accept_takes_an_edit_but_never_a_changed_input(project, run):
    source = DataNode.create("source")
    source.add([{"n": 1}])
    module = "import dataflow\n@dataflow.map('source')\ndef scaled(record):\n    return {{'n': {}}}\n"
    write("job.py", module.format("record['n'] * 2"))
    python("-c", "import job; job.scaled.compute()")
    write("job.py", module.format("2 * record['n']"))
    node = dataflow.compute_node("scaled")
    assert reasons(node) == ["its code changed"]
    run("accept", "scaled")
    assert not node.is_stale()
    source.add([{"n": 2}])
    assert "still stale" in run("accept", "scaled").stderr
