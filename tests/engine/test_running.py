import multiprocessing
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path

import pytest
from mongoengine import StringField

import dataflow
from dataflow import ComputeError, ComputeNode, DataNode, FunctionNode, GroupNode, MapNode, MapReduceNode
from dataflow.engine.schedule import Schedule
from dataflow.engine.workers.pool import Pool
from tests.support.processes import python, wait_for

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def numbers():
    node = DataNode.create("numbers")
    node.add({"n": n} for n in range(400))
    return node


def with_pid(record):
    return {**record, "pid": os.getpid()}


def inverse(record):
    return {"inverse": 1 / (record["n"] - 300)}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_failure_blocks_only_what_depends_on_it_and_shows_the_record(numbers, jobs):
    broken = MapNode.create("broken", dependency_ids=[numbers], function=inverse)
    after = MapNode.create("after", dependency_ids=[broken], function=with_pid)
    other = MapNode.create("other", dependency_ids=[numbers], function=with_pid)
    with pytest.raises(ComputeError, match=r"""(?s)^map "broken": ZeroDivisionError.*\{'n': 300\}""") as caught:
        dataflow.compute(after, other, jobs=jobs)
    error = caught.value
    assert [step.state for step in error.run.steps.values()] == ["failed", "blocked", "computed"]
    assert error.record == {"n": 300}
    assert "in inverse" in error.traceback
    assert "per_record" not in error.traceback
    assert (broken.count(), broken.plan().steps["broken"].reasons) == (0, ["its last run failed"])


def test_a_failed_rebuild_leaves_the_old_records_and_no_staging(numbers, mongo):
    target = DataNode.create("target", indexes=[{"key": "n", "unique": True}])
    copy = MapNode.create("copy", dependency_ids=[numbers], data_node_id=target, function=dict)
    copy.compute()
    numbers.add([{"n": 7}])
    with pytest.raises(ComputeError, match=r"\{'n': 7\}, which must be unique"):
        copy.compute()
    assert target.count() == 400
    assert not [name for name in mongo.main.list_collection_names() if "staging" in name]


def test_a_map_is_split_over_workers_and_keeps_every_record_in_order(numbers):
    node = MapNode.create("pids", dependency_ids=[numbers], function=with_pid)
    step = node.compute(jobs=2).steps["pids"]
    assert (step.rows_read, step.rows_written, step.mode) == (400, 400, "full")
    assert node.all(fields=["n"]) == numbers.all()
    pids = {record["pid"] for record in node}
    assert (len(pids), os.getpid() in pids) == (2, False)


@pytest.mark.parametrize(("options", "jobs"), [({"max_parallel_processes": 1}, 2), ({}, 1)])
def test_workers_can_be_limited(numbers, options, jobs):
    node = MapNode.create("pids", dependency_ids=[numbers], function=with_pid, **options)
    node.compute(jobs=jobs)
    assert {record["pid"] for record in node} == {os.getpid()}


def test_ids_of_mixed_types_are_split_without_loss():
    source = DataNode.create("mixed")
    source.add({"_id": kind(n)} for n in range(1, 100) for kind in (int, str, lambda n: {"n": n}, lambda n: n + 0.5))
    node = MapNode.create("pids", dependency_ids=[source], function=with_pid)
    node.compute(jobs=4)
    assert node.all(fields=["_id"]) == source.all()


def test_independent_nodes_run_at_the_same_time():
    def meeting(mine, other):
        def meet():
            Path(mine).touch()
            wait_for(Path(other).exists, 30)
            return [{"met": other}]

        return FunctionNode.create(mine, function=meet)

    nodes = meeting("a", "b"), meeting("b", "a")
    dataflow.compute(*nodes, jobs=2)
    assert [node.all() for node in nodes] == [[{"met": "b"}], [{"met": "a"}]]


def test_a_worker_that_dies_fails_its_node_alone(numbers):
    dying = MapNode.create("dying", dependency_ids=[numbers], function=lambda _: os._exit(1))
    other = MapNode.create("other", dependency_ids=[numbers], function=with_pid)
    with pytest.raises(ComputeError, match="a worker process died"):
        dataflow.compute(dying, other, jobs=2)
    assert other.count() == 400


@pytest.mark.parametrize("daemon", [False, True])
def test_a_child_process_can_compute_and_then_ends(numbers, daemon):
    node = MapNode.create("pids", dependency_ids=[numbers], function=with_pid)
    child = multiprocessing.get_context("spawn").Process(target=node.compute, kwargs={"jobs": 2}, daemon=daemon)
    child.start()
    child.join(60)
    assert (child.exitcode, node.count()) == (0, 400)


def test_reading_a_node_that_is_no_dependency_is_an_error(numbers):
    other = DataNode.create("other")

    @dataflow.node(numbers)
    def sneaky(numbers):
        return other.all()

    with pytest.raises(ComputeError, match='"other" is read by code that does not depend on it'):
        sneaky.compute()


def test_decorated_functions_stay_callable_and_chain(numbers):
    @dataflow.map(numbers)
    def doubled(record):
        return {"n": record["n"] * 2}

    @dataflow.node(doubled)
    def largest(records):
        yield doubled(records.find(sort={"n": -1}))

    assert doubled({"n": 4}) == {"n": 8}
    assert largest.compute(jobs=1).steps["largest"].rows_read == 1
    assert largest.all() == [{"n": 399 * 4}]


def test_a_function_that_forgets_to_return_does_not_empty_its_target(numbers):
    with pytest.raises(ComputeError, match="it returned nothing"):
        FunctionNode.create("forgetful", dependency_ids=[numbers], function=lambda _: None).compute()


def test_preview_gives_some_output_and_writes_nothing(numbers, mongo):
    node = MapNode.create("inverse", dependency_ids=[numbers], function=lambda record: {"m": -record["n"]})
    assert node.preview(2) == [{"m": 0}, {"m": -1}]
    assert (mongo.main.list_collection_names(), node.is_stale()) == (["numbers"], True)


def test_preview_does_not_run_the_code_on_many_more_records_than_it_shows(numbers):
    assert len(MapNode.create("inverse", dependency_ids=[numbers], function=inverse).preview()) == 20


def test_subclasses_made_in_a_function_run_in_workers_and_from_the_command(numbers, run):
    class Sum(GroupNode):
        field = StringField(required=True)

        def group_key(self, record):
            return record["n"] % 2 == 1

        def compute_group(self, key, records):
            yield {"odd": key, "sum": sum(record[self.field] for record in records)}

    class Count(ComputeNode):
        def compute_all(self, groups):
            return [{"groups": groups.count()}]

    sums = Sum.create("sums", dependency_ids=[numbers], field="n")
    count = Count.create("count", dependency_ids=[sums])
    run("compute", "count", "-j", "2")
    assert sums.all(sort={"odd": 1}) == [{"odd": False, "sum": 39800}, {"odd": True, "sum": 40000}]
    assert (count.all(), count.is_stale()) == ([{"groups": 2}], False)


def test_handlers_hear_each_event():
    def slowly():
        time.sleep(0.6)
        return []

    heard = []
    removers = [dataflow.on(name, heard.append) for name in ("started", "progressed", "finished", "failed")]
    slow = FunctionNode.create("slow", function=slowly)
    bad = FunctionNode.create("bad", dependency_ids=[slow], function=lambda _: 1 / 0)
    with pytest.raises(ComputeError):
        bad.compute()
    for remove in removers:
        remove()
    events = [pair for pair in dict.fromkeys((e.event, e.node) for e in heard) if pair != ("progressed", "bad")]
    assert events == [
        ("started", "slow"),
        ("progressed", "slow"),
        ("finished", "slow"),
        ("started", "bad"),
        ("failed", "bad"),
    ]


def test_a_step_is_ready_once_all_its_parents_succeed_and_blocked_once_one_fails():
    schedule = Schedule({"a": [], "b": ["outside"], "c": ["a", "b"], "d": ["c", "a"], "e": ["b"]})
    assert list(schedule.ready) == ["a", "b"]
    assert sorted(schedule.fail("a")) == ["c", "d"]
    schedule.succeed("b")
    assert list(schedule.ready) == ["a", "b", "e"]


def test_a_thread_can_start_a_worker_while_another_is_still_importing_joblib():
    program = """
import os, sys, threading, time
from dataflow.engine.workers.pool import Pool

def late():
    while not hasattr(sys.modules.get("joblib.externals.loky"), "ProcessPoolExecutor"):
        time.sleep(0.0002)
    pids.extend(Pool(1, idle=[]).map(os.getpid, [()], None))

pids, thread = [], threading.Thread(target=late)
sys.setswitchinterval(1e-5)
thread.start()
try:
    pids.extend(Pool(1, idle=[]).map(os.getpid, [()], None))
finally:
    thread.join(30)
    print(len(set(pids)), flush=True)
    os._exit(0)
"""
    assert subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, timeout=60).stdout == b"2\n"


@pytest.mark.parametrize(
    ("kind", "options", "shared"),
    [
        (MapNode, {"function": lambda record: {"n": record["n"] + 1}}, False),
        (MapNode, {"function": lambda record: {"n": os.getpid()}}, True),
        (MapReduceNode, {"map": lambda record: [(1, record["n"])], "reduce": lambda key, values: sum(values)}, False),
        (MapReduceNode, {"map": lambda record: [(1, record["n"])], "reduce": lambda key, values: os.getpid()}, True),
    ],
)
def test_a_first_run_starts_workers_only_for_code_that_may_be_slow(numbers, monkeypatch, kind, options, shared):
    calls, real = [], Pool.map
    monkeypatch.setattr(Pool, "map", lambda *arguments: calls.append(1) or real(*arguments))
    kind.create("node", dependency_ids=[numbers], **options).compute(jobs=2)
    assert bool(calls) == shared


def test_a_time_in_the_state_keeps_its_microseconds():
    def pull(state):
        moment = datetime(2024, 1, 1, 0, 0, 1, 123_456, UTC)
        new = [{"n": 1}] if moment > state.get("since", [{"at": datetime.min.replace(tzinfo=UTC)}])[0]["at"] else []
        state["since"] = [{"at": moment}]
        return new

    node = FunctionNode.create("pull", function=pull, write="append")
    for _ in range(3):
        node.compute()
    assert node.count() == 1


def test_a_generator_may_change_what_is_nested_in_a_record_that_it_gave():
    def exploded(record):
        for tag in record["tags"]:
            record["item"]["tag"] = tag
            yield record

    source = DataNode.create("source")
    source.add([{"item": {}, "tags": ["a", "b"]}])
    node = MapNode.create("tags", dependency_ids=[source], function=exploded)
    node.compute()
    assert [record["item"]["tag"] for record in node] == ["a", "b"]


def test_nodes_that_run_side_by_side_round_decimals_as_the_caller_does(numbers):
    def rounded(record):
        return {"n": Decimal("0.125").quantize(Decimal("0.01"))}

    nodes = [MapNode.create(name, dependency_ids=[numbers], function=rounded) for name in "ab"]
    with localcontext(rounding=ROUND_HALF_UP):
        dataflow.compute(*nodes, jobs=2)
    assert [node.find() for node in nodes] == [{"n": Decimal("0.13")}] * 2


def test_the_history_keeps_no_token_from_the_environment(numbers, monkeypatch, run):
    monkeypatch.setenv("SERVICE_TOKEN", "tok_4f9a77c1")
    node = MapNode.create("call", dependency_ids=[numbers], function=lambda _: int(os.environ["SERVICE_TOKEN"]))
    with pytest.raises(ComputeError, match=r"base 10: '\*\*\*'") as caught:
        node.compute(jobs=1)
    monkeypatch.delenv("SERVICE_TOKEN")
    assert "'***'" in run("logs", caught.value.run.id).stdout


@pytest.mark.parametrize("indent", ["", "    "], ids=["globals", "in a function"])
def test_each_node_of_a_scripts_loop_keeps_its_own_value(numbers, run, indent):
    lines = [
        "wanted = {}",
        "for n in (1, 2):",
        "    dataflow.map('numbers', name=f'is_{n}')(lambda record: record if record['n'] == wanted[n] else None)",
        "wanted.update({1: 1, 2: 2})",
        "limit = 0",
        "dataflow.map('numbers', name='late')(lambda record: record if record['n'] == limit else None)",
        "limit = 3",
        "dataflow.map('numbers', name='later')(lambda record: {'limit': limit})",
    ]
    body = "\n".join(indent + line for line in lines)
    Path("loop.py").write_text(
        f"import dataflow\ndef main():\n{body}\nmain()" if indent else f"import dataflow\n{body}"
    )
    python("loop.py")
    run("compute", "--all")
    assert [dataflow.compute_node(name).all() for name in ("is_1", "is_2", "late")] == [[{"n": n}] for n in (1, 2, 3)]
