"""Three members with a password: URL options, step-downs, and a killed primary whose last writes are rolled back."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from pymongo import WriteConcern

import dataflow
from dataflow import ComputeError, MapNode, ServerError
from dataflow.stores.dataset import process_name
from tests.support.nodes import holding
from tests.support.processes import COMMAND, wait_for, write
from tests.support.scenario import live_through_changes, made_fresh

ROWS, MIDDLE, LAST = 64, 24, 63  # of records so wide that some sixteen fill a write
JOB = """
import os, time, dataflow

@dataflow.node("source")
def copy(source):
    for record in source.all():
        if record["n"] in (24, 63) and os.path.exists(hold := f"hold-{record['n']}"):
            open(f"at-{record['n']}", "w").close()
            while os.path.exists(hold):
                time.sleep(0.01)
        yield record
"""


@contextmanager
def lagging(servers, members):
    def stop_copying(mode):
        for member in members:
            member.command("configureFailPoint", "stopReplProducer", mode=mode, login=servers.login)

    stop_copying("alwaysOn")
    try:
        yield
    finally:
        stop_copying("off")


def staged(other):
    names = other.main.list_collection_names(filter={"name": {"$regex": r"^dataflow\.staging"}})
    return {name: other.main[name].count_documents({}) for name in names}


def test_a_graph_is_refreshed_whatever_the_url_prefers(on, monkeypatch):
    servers, other = on("replica-set")
    options = "readPreference=secondary&maxStalenessSeconds=90&w=1&journal=false&retryWrites=false&retryReads=false"
    monkeypatch.setenv("DATAFLOW_URL", f"{servers.url}&{options}&readConcernLevel=available&compressors=zlib")
    with lagging(servers, servers.secondaries()[:1]):
        live_through_changes(other, "incremental")


def test_a_direct_connection_to_a_secondary_is_refused(on, monkeypatch):
    servers, other = on("replica-set")
    other.shop.get_collection("live", write_concern=WriteConcern(3)).insert_one({})
    for user, role in [("writer", "readWrite"), ("reader", "read")]:
        other.shop.command("createUser", user, pwd="word", roles=[role], writeConcern={"w": 3})
        url = f"mongodb://{user}:word@{servers.secondaries()[0].host}/shop?directConnection=true"
        monkeypatch.setenv("DATAFLOW_CONNECTION_LAGGING", url)
        with pytest.raises(ServerError, match=r"is not the primary .* directConnection"):
            dataflow.ReadOnlyDataNode.create("live", db_name="shop", connection="lagging").all()


def leave_unconfirmed(other, command):
    doubt = {"code": 189, "errmsg": "the primary stepped down"}
    fault = {"failCommands": [command], "appName": process_name(), "writeConcernError": doubt}
    other.admin.command("configureFailPoint", "failCommand", mode={"times": 1}, data=fault)


def test_an_unconfirmed_lease_is_taken_again_and_an_unconfirmed_swap_is_not_acknowledged(on):
    _, other = on("replica-set")
    leave_unconfirmed(other, "findAndModify")
    assert holding("other", [{"n": 1}]).all() == [{"n": 1}]
    leave_unconfirmed(other, "renameCollection")
    with pytest.raises(ServerError, match=r"stepped down.* whole or not at all"):
        holding("source", [{"n": 1}])


@pytest.mark.parametrize("fault", ["step-down", "kill"])
def test_a_run_carries_on_through_a_failover(on, monkeypatch, fault):
    servers, other = on("replica-set")
    monkeypatch.setenv("DATAFLOW_URL", f"{servers.url}&w=1")
    source = holding("source", ({"n": n, "text": "a" * 130_000} for n in range(ROWS)))
    write("job.py", JOB)
    for place in (MIDDLE, LAST):
        Path(f"hold-{place}").touch()
    primary, secondaries = servers.primary(), servers.secondaries()
    with subprocess.Popen([*COMMAND, "compute", "-f", "job.py", "copy"], stderr=subprocess.PIPE, text=True) as run:
        try:
            wait_for(lambda: os.path.exists(f"at-{MIDDLE}") and sum(staged(other).values()))
            other.main.get_collection("barrier", write_concern=WriteConcern(3)).insert_one({})
            copied = sum(staged(other).values())
            with lagging(servers, secondaries):
                os.remove(f"hold-{MIDDLE}")
                # What has been staged since is on the primary alone.
                wait_for(lambda: os.path.exists(f"at-{LAST}") and sum(staged(other).values()) > copied)
                other.main.get_collection("source", write_concern=WriteConcern(1)).delete_one({"n": 0})
                if fault == "kill":
                    primary.kill()
                else:
                    primary.command("replSetStepDown", 1, secondaryCatchUpPeriodSecs=0, force=True, login=servers.login)
            servers.elect(secondaries)
            os.remove(f"hold-{LAST}")
            said = run.communicate(timeout=120)[1]
        finally:
            run.kill()
            if fault == "kill":
                primary.kill()
                primary.start()
    assert run.returncode == 0, said
    copy = dataflow.compute_node("copy")
    assert copy.count() in (ROWS, source.count())
    assert copy.is_stale() or copy.all() == source.all()
    copy.compute()
    assert (copy.all(), staged(other)) == (source.all(), {})
    assert fault != "kill" or source.count() == ROWS  # the other program's delete was rolled back


def test_no_acknowledged_record_is_lost_or_doubled_in_a_series_of_failovers(on, request):
    if request.config.getoption("server") != "replica-set":
        pytest.skip("it waits for elections, which takes minutes: run it with --server replica-set")
    servers, other = on("replica-set")
    source, draw = holding("source", [{"batch": -1, "n": 0}]), random.Random(1)
    copy = MapNode.create("copy", dependency_ids=[source], function=dict)
    acknowledged, tried, runs, going = {-1: 1}, {-1: 1}, [], True

    def add():
        for batch in count():
            tried[batch] = 1000 if batch % 20 == 19 else 3
            with suppress(ServerError):
                acknowledged[batch] = source.add({"batch": batch, "n": n} for n in range(tried[batch]))
            if not going:
                return

    def compute():
        while going:
            before = dict(acknowledged)
            try:
                copy.compute(jobs=1, force=len(runs) % 3 == 0)
            except (ComputeError, ServerError) as error:
                runs.append(error)
                continue
            runs.append(None)
            with suppress(ServerError, dataflow.DataChanged):
                assert before.items() <= sizes(copy).items() <= tried.items()

    def has_gone_on(adds, successes):
        return any(each.done() for each in working) or (len(acknowledged) > adds and runs.count(None) > successes)

    def sizes(node):
        found = {}
        for record in node.all():
            found[record["batch"]] = found.get(record["batch"], 0) + 1
        return found

    with ThreadPoolExecutor() as pool:
        working = [pool.submit(add), pool.submit(compute)]
        try:
            for fault in ["step-down", "kill"] * 2:
                enough = len(acknowledged) + draw.randrange(10, 20), runs.count(None) + 2
                wait_for(partial(has_gone_on, *enough), 180)
                primary = servers.primary()
                if fault == "kill":
                    primary.kill()
                    servers.primary()
                    primary.start()
                    wait_for(lambda p=primary: p.command("hello")["secondary"], 180)
                else:
                    primary.command("replSetStepDown", 5, secondaryCatchUpPeriodSecs=4, force=True, login=servers.login)
        finally:
            going = False
            for each in working:
                each.result()
    assert acknowledged.items() <= sizes(source).items() <= tried.items()
    source.add([{"batch": -2, "n": 0}])
    made_fresh(copy)
    assert (copy.all(), staged(other)) == (source.all(), {})
    print(f"{len(acknowledged)} of {len(tried)} adds, {runs.count(None)} of {len(runs)} runs", *filter(None, runs))
