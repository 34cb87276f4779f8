import json
import os
import signal
from datetime import timedelta
from pathlib import Path

import pytest

import dataflow
from dataflow.code.loader import run_file
from dataflow.workflows import queue, scheduler, schedules
from tests.support.processes import wait_for, write

JOBS = """
import datetime, os, time, dataflow

def note(text):
    with open("notes", "a") as notes:
        print(text, file=notes)

@dataflow.node(data_node_id=None)
def low():
    note("low")

@dataflow.node(data_node_id=None)
def high():
    note("high")

@dataflow.node(data_node_id=None)
def held():
    note(os.getpid())
    while not os.path.exists("go"):
        time.sleep(0.02)

@dataflow.node(data_node_id=None, params={"day": dataflow.Param(datetime.date, required=True)})
def dated(day):
    note(day)

@dataflow.node()
def broken():
    raise ValueError("no luck")

@dataflow.node()
def fatal():
    note("fatal")
    os._exit(9)
"""


@pytest.fixture(autouse=True)
def jobs(project):
    write("jobs.py", JOBS)
    write("notes", "")
    run_file("jobs.py")
    yield
    (project / "go").touch()


def notes():
    return Path("notes").read_text().split()


def states():
    return [entry["state"] for entry in queue.listed()]


def test_a_schedule_fires_once_on_the_test_clock_whatever_the_number_of_schedulers(call, start, at):
    at("2016-05-02T01:00+09:00")
    said = call("schedule", "low", "0 5 * * *", "--timezone", "Asia/Tokyo").stderr
    assert "next runs at 2016-05-02 05:00:00 JST" in said and "no scheduler is running" in said
    at("2016-05-02T05:00+09:00")
    assert [each.wait(60) for each in [start("scheduler", "--once") for _ in range(3)]] == [0, 0, 0]
    assert notes() == ["low"]
    assert "2016-05-03 05:00:00 JST" in call("schedule").stdout
    call("schedule", "low", "--remove")
    assert json.loads(call("schedule", "--json").stdout) == []


def test_the_highest_priority_starts_first_and_a_failure_sets_the_status(call):
    for name, priority in [("low", -1), ("broken", 0), ("high", 5)]:
        queue.add(queue.job_for(name), priority)
    assert [line.split()[0] for line in call("queue").stdout.splitlines()[1:]] == ["high", "broken", "low"]
    assert "no luck" in call("scheduler", "--once", "-q", "-j", "1", status=1).stderr
    assert notes() == ["high", "low"]
    assert states() == ["succeeded", "failed", "succeeded"]


def test_wait_follows_the_log_and_gives_the_runs_status(call, start):
    start("scheduler")
    wait_for(scheduler.is_running)
    said = call("queue", "low", "--wait").stderr
    assert "low: computing" in said and "no scheduler" not in said
    assert call("queue", "broken", "--wait", status=1).stderr.count("ValueError: no luck") == 2  # message and traceback


def test_runs_of_a_node_with_no_target_overlap(start):
    for _ in range(2):
        queue.add(queue.job_for("held"))
    process = start("scheduler", "--once")
    wait_for(lambda: len(set(notes())) == 2)
    write("go", "")
    assert process.wait(60) == 0
    assert dataflow.plan("held").steps["held"].reasons == ["it has no target, so it always runs"]


@pytest.mark.parametrize(("victims", "starts"), [("scheduler", 1), ("both", 2), ("stopped", 2)])
def test_a_scheduler_that_dies_loses_nothing(start, victims, starts):
    queue.add(queue.job_for("held"))
    first = start("scheduler")
    [pid] = wait_for(notes)
    first.terminate() if victims == "stopped" else first.kill()
    first.wait(60)
    assert not scheduler.is_running()
    if victims == "both":
        os.kill(int(pid), signal.SIGKILL)
    start("scheduler")
    wait_for(lambda: scheduler.is_running() and len(notes()) == starts)
    write("go", "")
    wait_for(lambda: states() == ["succeeded"])
    assert len(notes()) == starts


def test_a_silent_holder_on_another_host_loses_its_entry_and_cannot_finish_it():
    queue.add(queue.job_for("low"))
    old = queue.claim()
    queue.entries().update_one({}, {"$set": {"host": "elsewhere"}})
    queue.recover()
    assert states() == ["running"]
    queue.entries().update_one({}, {"$set": {"seen": old["seen"] - timedelta(minutes=1)}})
    queue.recover()
    assert queue.claim()
    queue.finish(old["token"], None)
    assert states() == ["running"]


def test_a_run_that_keeps_killing_its_process_is_given_up(call):
    queue.add(queue.job_for("fatal"))
    assert "died 3 times" in call("scheduler", "--once", status=1).stderr
    assert notes() == ["fatal"] * 3


def test_yesterday_is_the_day_before_the_tick_in_the_schedules_zone(call, at):
    at("2016-05-02T01:00+09:00")
    assert '"day" is missing' in call("schedule", "dated", "0 5 * * *", status=2).stderr
    call("schedule", "dated", "0 5 * * *", "--timezone", "Asia/Tokyo", "-p", "day:yesterday")
    at("2016-05-02T05:00+09:00")
    call("scheduler", "--once")
    assert notes() == ["2016-05-01"]


def test_once_fires_a_tick_that_waited_for_the_last_run(call, at):
    at("2016-05-02")
    call("schedule", "dated", "0 5 * * *", "-p", "day:today")
    at("2016-05-02T05:00")
    schedules.fire_due()
    at("2016-05-03T05:00")
    call("scheduler", "--once")
    assert notes() == ["2016-05-02", "2016-05-03"]
