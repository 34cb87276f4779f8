"""Real processes that overlap, are killed, or are paused."""

import os
import random
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from pymongo import MongoClient

import dataflow
from dataflow import DataNode
from dataflow.catalog.catalog import current
from tests.support.processes import COMMAND, is_alive, python, wait_for, write

pytestmark = pytest.mark.usefixtures("project")

JOB = """
import os, time, dataflow

@dataflow.map("source")
def copy(record):
    return record

@dataflow.node(copy)
def total(records):
    with open("calls", "a") as calls:
        print(os.getpid(), file=calls)
    while os.path.exists(f"hold-{os.getpid()}") or os.path.exists("hold"):
        time.sleep(0.01)
    return [{"sum": sum(record["n"] for record in records), "by": os.getpid()}]
"""

# For each N that it reads, forks a process that runs some code, and dies by SIGKILL just before its Nth write.
DYING = """
import os, sys, itertools, pymongo.monitoring as monitoring, dataflow
from dataflow.stores.mongodb import dataset, pending

WRITES = "insert update delete findAndModify create renameCollection drop commitTransaction".split()

class Killer(monitoring.CommandListener):
    commands = itertools.count()
    def started(self, event):
        if event.command_name in WRITES and next(self.commands) == int(number):
            os.kill(os.getpid(), 9)
    succeeded = failed = lambda self, event: None

monitoring.register(Killer())
for number in sys.stdin:
    if not os.fork():
        exec(sys.argv[1])
        sys.exit()
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def numbers(count, value=1):
    return [{"n": value, "at": at} for at in range(count)]


def define(count=10):
    source = DataNode.create("source")
    source.add(numbers(count))
    write("job.py", JOB)
    python("-c", "import job")
    return source, dataflow.compute_node("copy"), dataflow.compute_node("total")


@contextmanager
def started(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def calls():
    return list(map(int, Path("calls").read_text().split())) if Path("calls").exists() else []


def staging():
    with MongoClient(current().url) as client:
        return [name for name in client.main.list_collection_names() if "staging" in name]


def each_death(code):
    """Runs `code` again and again, killed one write later each time, and yields after each death."""
    write("dying.py", DYING)
    command = [sys.executable, "dying.py", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as forker:
        for number in range(200):
            print(number, file=forker.stdin, flush=True)
            if not (status := int(forker.stdout.readline())):
                assert number > 8
                return
            assert status == -signal.SIGKILL
            yield number


def test_two_runs_together_compute_each_node_once():
    _, _, total = define()
    Path("hold").touch()
    with started(*COMMAND, "compute", "total") as first, started(*COMMAND, "compute", "total") as second:
        wait_for(calls)
        wait_for(lambda: current().collection("runs").count_documents({}) == 2)
        time.sleep(0.5)
        Path("hold").unlink()
        tables = [process.communicate(timeout=60)[0] for process in (first, second)]
    assert (first.returncode, second.returncode, len(calls())) == (0, 0, 1)
    assert "".join(tables).count("computed") == 2
    assert total.find()["sum"] == 10


@pytest.mark.parametrize("count", [10, 1000], ids=["in place", "by rename"])
def test_a_run_killed_at_any_step_leaves_a_whole_result_and_the_next_run_repairs_it(count):
    source, copy, _ = define(count)
    copy.compute(jobs=1)
    source.add(numbers(count, 0), replace=True)
    for number in each_death("dataflow.compute('copy', jobs=1)"):
        old, new = numbers(count, number - 1 if number else 1), numbers(count, number)
        assert copy.all() in (old, new)
        assert copy.is_stale() or copy.all() == new
        copy.compute(jobs=1)
        assert (copy.all(), copy.is_stale(), staging()) == (new, False, [])
        source.add(numbers(count, number + 1), replace=True)


def test_a_refresh_killed_at_any_step_is_whole_and_the_next_run_repairs_it(mongo):
    source, copy, _ = define(20)
    copy.compute(jobs=1)

    def change():
        mongo.main.source.update_many({"at": {"$lt": 2}}, {"$inc": {"n": 1}})
        source.add(numbers(1))
        assert copy.plan().steps["copy"].mode == "incremental"
        return copy.all(), source.all()

    old, new = change()
    for _ in each_death("dataflow.compute('copy', jobs=1)"):
        assert copy.all() in (old, new)
        assert copy.is_stale() or copy.all() == new
        copy.compute(jobs=1)
        assert (copy.all(), copy.is_stale(), staging()) == (new, False, [])
        old, new = change()


def test_a_large_append_killed_at_any_step_is_whole_and_happens_once():
    write("job.py", "def pull(state):\n    n = state['n'] = state.get('n', 0) + 1\n    return [{'n': n}] * 4")
    python("-c", "import dataflow, job; dataflow.node(write='append')(job.pull).compute()")
    pull = dataflow.compute_node("pull")
    for _ in each_death("dataset.TRANSACTION_BYTES, pending._AT_ONCE = 0, 2; dataflow.compute('pull')"):
        assert pull.count() % 4 == 0
        pull.compute()
        found = [record["n"] for record in pull]
        assert found == [n for n in range(1, len(found) // 4 + 1) for _ in range(4)]
        assert staging() == []


def test_a_parallel_run_killed_at_a_random_moment_leaves_no_worker_or_staging():
    source, copy, _ = define(60_000)
    copy.compute()
    draw = random.Random(1)
    for value in (2, 3):
        source.add(numbers(60_000, value), replace=True)
        current().collection("states").update_many({}, {"$set": {"pace": 1}})
        with started(*COMMAND, "compute", "copy", "-j", "2") as process:
            wait_for(staging)
            time.sleep(draw.random() * 0.05)
            workers = psutil.Process(process.pid).children(recursive=True)
        assert len(workers) >= 2
        assert copy.count() == 60_000 == copy.count({"n": copy.find()["n"]})
        copy.compute()
        wait_for(lambda: not any(map(is_alive, workers)))  # noqa: B023
        assert (copy.count({"n": value}), staging()) == (60_000, [])


def test_a_dead_holder_whose_process_id_is_reused_is_outwaited():
    _, _, total = define()
    Path("hold").touch()
    short_lease = "import dataflow; dataflow.catalog.leases.LEASE_SECONDS = 1; dataflow.compute('total')"
    with started(sys.executable, "-c", short_lease):
        wait_for(calls)
    Path("hold").unlink()
    current().collection("states").update_many({"lease": {"$exists": True}}, {"$set": {"lease.pid": os.getpid()}})
    assert total.compute().steps["total"].state == "computed"


def test_a_holder_paused_past_its_lease_neither_publishes_nor_unlocks(run):
    _, _, total = define()
    Path("hold").touch()
    short_lease = "import dataflow; dataflow.catalog.leases.LEASE_SECONDS = 1; dataflow.compute('total')"
    with started(sys.executable, "-c", short_lease) as paused:
        wait_for(calls)
        paused.send_signal(signal.SIGSTOP)
        with started(*COMMAND, "compute", "total") as second:
            wait_for(lambda: len(calls()) == 2)
            Path(f"hold-{second.pid}").touch()
            Path("hold").unlink()
            paused.send_signal(signal.SIGCONT)
            assert "another run took over" in paused.communicate(timeout=60)[1]
            assert total.all() == []
            assert "running" in run("ls").stdout
            Path(f"hold-{second.pid}").unlink()
            assert second.wait(60) == 0
    assert (total.all(), total.is_stale()) == ([{"sum": 10, "by": second.pid}], False)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_shows_as_such_and_blocks_nobody(run, number):
    _, _, total = define()
    Path("hold").touch()
    with started(*COMMAND, "compute", "total") as process:
        wait_for(calls)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert ("killed" if number == signal.SIGKILL else "interrupted") in run("runs").stdout
    Path("hold").unlink()
    assert total.compute().steps["total"].state == "computed"
