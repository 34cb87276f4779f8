import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest
from pymongo.errors import AutoReconnect

import dataflow
from dataflow import DataError, DataNode, EventLogger, NodeNotFound, ServerError, UpsertNode, UsageError, settings
from dataflow.catalog import accumulating
from dataflow.catalog.catalog import current
from dataflow.catalog.server import EmbeddedServer
from tests.support.processes import python, wait_for, write

pytestmark = pytest.mark.usefixtures("project")
NEVER = 3600


def stored(table="t", field="n"):
    return [record[field] for record in dataflow.data_node(f"app.{table}").all()]


def post_all(events, numbers, table="t"):
    for n in numbers:
        events.post(table, {"n": n})


@contextmanager
def stalled():
    pid = EmbeddedServer(settings.project()).pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_an_event_is_a_copy_with_a_time(either_server):
    record, before = {"uid": "123", "tags": ["a"]}, int(time.time())
    with EventLogger("app") as events:
        events.post("login", record)
        assert record == {"uid": "123", "tags": ["a"]}
        record["tags"].append("b")
        events.post("login", {"uid": 5, "time": 0})
    first, second = dataflow.data_node("app.login").all()
    assert before <= first.pop("time") <= time.time()
    assert [first, second] == [{"uid": "123", "tags": ["a"]}, {"uid": 5, "time": 0}]
    with pytest.raises(UsageError, match="closed"):
        events.post("login", {})


@pytest.mark.parametrize("limits", [{"flush_size": 3, "flush_interval": NEVER}, {"flush_interval": 0.01}])
def test_events_are_stored_by_size_and_by_time(limits):
    with EventLogger("app", **limits) as events:
        post_all(events, range(3))
        wait_for(lambda: stored() == [0, 1, 2])


def test_a_table_is_an_ordinary_input_and_its_receipts_do_not_pile_up():
    with EventLogger("app", flush_interval=NEVER) as events:
        post_all(events, [1, 2])
        total = dataflow.SqlQueryNode.create("total", query="SELECT count(1) AS n FROM app.t")
        total.compute()
        assert total.all() == [{"n": 0}]
        events.flush()
        assert total.is_stale()
        total.compute()
        assert (total.all(), total.is_stale()) == ([{"n": 2}], False)
    DataNode.create("t", db_name="app", indexes=[{"key": "n"}]).add([{"n": 3}])
    assert stored() == [1, 2, 3]
    wait_for(lambda: not any(state.get("receipts") for state in current().collection("states").find()))


def test_a_table_may_be_a_keyed_node_in_any_store(store):
    node = UpsertNode.create("users", index_key="id", **store)
    with EventLogger(store["db_name"], auto_create_table=False) as events:
        for n in range(3):
            events.post("users", {"id": n % 2, "time": n})
            events.flush()
    assert node.all() == [{"id": 0, "time": 2}, {"id": 1, "time": 1}]


def test_wrong_calls_fail_at_once():
    dataflow.SqlQueryNode.create("made", query="SELECT 1")
    DataNode.create("typed", schema={"n": "integer"})
    with pytest.raises(UsageError, match="`flush_size` must be a number above zero"):
        EventLogger("main", flush_size=0)
    with pytest.raises(NodeNotFound, match="auto_create_table=True"):
        EventLogger("main", auto_create_table=False).post("t", {})
    for table, record, error, message in [
        ("made", {}, UsageError, 'the target of "made"'),
        ("a$", {}, UsageError, "cannot name a collection"),
        ({"n": 1}, {}, UsageError, "a table's name"),
        ("typed", {"n": "1"}, DataError, "declared integer"),
        ("typed", [1], DataError, "must be a dict"),
        ("typed", {"s": {1}}, DataError, 'events "main.typed": .* in the field "s"'),
    ]:
        with pytest.raises(error, match=message):
            EventLogger("main").post(table, record)


def test_one_event_of_17_mb_is_reported_and_the_others_are_stored():
    with EventLogger("app") as events:
        events.post("t", {"n": 1})
        with pytest.raises(DataError, match='largest field is "blob"'):
            events.post("t", {"n": 2, "blob": "x" * 17_000_000})
        events.post("t", {"n": 3, "blob": "x" * 15_000_000})
    assert stored() == [1, 3]


def test_events_that_the_table_refuses_are_reported_and_the_others_are_stored(either_server, caplog):
    DataNode.create("t", db_name="app", indexes=[{"key": "n", "unique": True}])
    with EventLogger("app", flush_interval=NEVER) as events:
        post_all(events, [1, 2, 1, 3, 4, 4, 5])
        with pytest.raises(DataError, match=r"2 event\(s\) were refused.*'n': 1"):
            events.flush()
    assert stored() == [1, 2, 3, 4, 5]
    assert "refused {'n': 4" in caplog.text


@pytest.mark.parametrize("is_applied", [True, False])
def test_a_retry_after_a_lost_reply_stores_nothing_twice(either_server, monkeypatch, is_applied):
    def lose_reply(*arguments):
        monkeypatch.setattr(accumulating, "accumulate", accumulate)
        if is_applied:
            accumulate(*arguments)
        raise AutoReconnect("connection closed")

    accumulate = accumulating.accumulate
    monkeypatch.setattr(accumulating, "accumulate", lose_reply)
    with EventLogger("app") as events:
        post_all(events, range(5))
    assert accumulating.accumulate is accumulate
    assert stored() == list(range(5))


def test_a_stalled_server_fills_the_buffer_and_then_posting_says_so():
    events, taken = EventLogger("app", max_buffer_bytes=100_000, timeout=0.3), 1
    events.post("t", {"n": 0})
    with stalled():
        with pytest.raises(ServerError, match="buffer is full"):
            for taken in range(1, 2000):
                events.post("t", {"n": taken})
        with pytest.raises(ServerError, match=f"{taken} events are not stored yet"):
            events.flush()
    wait_for(lambda: len(stored()) >= taken)
    events.close()
    assert stored() == list(range(taken))


def test_posting_outlasts_a_crash_of_the_server():
    server = EmbeddedServer(settings.project())
    with EventLogger("app", flush_interval=NEVER) as events:
        post_all(events, range(3))
        events.flush()
        os.kill(server.pid(), signal.SIGKILL)
        post_all(events, range(3, 6))
        wait_for(lambda: server.pid() is None)
    assert stored() == list(range(6))


def test_what_an_outage_keeps_from_a_closing_logger_is_stored_once_by_the_next(home):
    others = set(home.glob("unsent/*/*"))  # that earlier tests left, for other databases
    events = EventLogger("app", timeout=0.3, flush_interval=NEVER)
    post_all(events, range(5))
    with stalled(), pytest.raises(ServerError, match="5 events are kept in"):
        events.close()
    wait_for(stored)  # the attempt that hung goes through after all
    for later in [EventLogger("app"), EventLogger("app")]:
        later.close()
    assert stored() == list(range(5))
    assert set(home.glob("unsent/*/*")) <= others


def test_a_program_that_ends_in_an_outage_says_so_and_loses_nothing():
    write(
        "program.py",
        """
        import os, signal, sys, dataflow
        events = dataflow.EventLogger("app", timeout=0.3)
        events.post("t", {"n": 1})
        os.kill(int(sys.argv[1]), signal.SIGSTOP)
        events.post("other", {"n": 2})
        """,
    )
    pid = EmbeddedServer(settings.project()).pid()
    try:
        assert "2 events are kept in" in python("program.py", str(pid)).stderr
    finally:
        os.kill(pid, signal.SIGCONT)
    EventLogger("app").close()
    assert (stored(), stored("other")) == ([1], [2])


def test_events_are_stored_at_exit_by_a_program_its_forks_and_its_threads():
    write(
        "program.py",
        """
        import atexit, multiprocessing, os, sys, threading, dataflow

        def late():
            threading.main_thread().join()
            events.post("t", {"n": 6})

        events = dataflow.EventLogger("app", flush_interval=3600, timeout=10)
        atexit.register(lambda me=os.getpid(): me == os.getpid() and events.post("t", {"n": 7}))
        for n in (1, 2, 3):
            events.post("t", {"n": n})
        if not os.fork():
            events.post("t", {"n": 4})
            sys.exit()
        os.wait()
        child = multiprocessing.get_context("fork").Process(target=events.post, args=["t", {"n": 5}])
        child.start()
        child.join()
        threading.Thread(target=late).start()
        """,
    )
    assert "1 event is kept in" in python("program.py").stderr
    assert sorted(stored()) == [1, 2, 3, 4, 5, 6]
    EventLogger("app").close()
    assert stored()[6:] == [7]


def test_a_logger_stays_with_its_project(monkeypatch, tmp_path_factory):
    with EventLogger("app") as events, monkeypatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("elsewhere"))
        write("dataflow.toml", 'url = "not this one"')
        events.post("t", {"n": 1})
        events.flush()
    assert stored() == [1]


def test_threads_share_a_logger():
    with EventLogger("app", flush_size=500, max_buffer_bytes=200_000) as events:
        threads = [threading.Thread(target=post_all, args=[events, range(n, 8000, 4)]) for n in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert sorted(stored()) == list(range(8000))


def test_eight_processes_post_at_once_while_queries_run():
    write(
        "program.py",
        """
        import multiprocessing, dataflow

        def work(uid):
            events = dataflow.EventLogger("app", flush_size=100)
            for n in range(500):
                events.post("follow", {"uid": uid, "from": n, "to": "x", "count": 1})
                if n % 100 == 0:
                    events.flush()

        for uid in range(8):
            multiprocessing.get_context("fork").Process(target=work, args=[uid]).start()
        """,
    )
    by_user = """
        SELECT uid, count(1) AS n, count(DISTINCT from) AS distinct_n, max(from) + 1 AS reached, sum(count) AS total
        FROM (SELECT v['uid'] AS uid, from, count FROM follow WHERE to = 'x' ORDER BY time) GROUP BY uid ORDER BY uid
    """
    with subprocess.Popen([sys.executable, "program.py"], stderr=subprocess.PIPE) as posting:
        wait_for(lambda: DataNode.find_by(name="follow"))
        while posting.poll() is None:
            for user in dataflow.query(by_user, db_name="app"):
                assert user["n"] == user["distinct_n"] == user["reached"] == user["total"]
        assert posting.stderr.read() == b""
    found = [(user["uid"], user["n"], user["distinct_n"]) for user in dataflow.query(by_user, db_name="app")]
    assert found == [(str(uid), 500, 500) for uid in range(8)]
