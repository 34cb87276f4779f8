from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from dataflow import DataNode, SqlQueryNode, UsageError
from dataflow.workflows import clock, queue, schedules
from dataflow.workflows.clock import Cron


@pytest.fixture
def job(project):
    return queue.job_for(SqlQueryNode.create("one", query="SELECT 1 AS n"))


def fired():
    """Plays a scheduler whose runs take no time, and gives their ticks."""
    schedules.fire_due()
    ticks = []
    while entry := queue.claim():
        queue.finish(entry["token"], None)
        ticks.append(f"{entry['tick']:%m-%d %H:%M}")
    return ticks


@pytest.mark.parametrize(
    ("start", "ticks"),
    [
        ("2024-03-30", ["03-30 01:15", "03-31 01:00", "04-01 00:15"]),
        ("2024-10-26", ["10-26 00:15", "10-27 00:15", "10-28 01:15"]),
    ],
)
def test_daily_at_0215_in_paris_fires_once_each_day_across_a_clock_change(job, at, start, ticks):
    at(start)
    schedules.put(job, Cron("15 2 * * *", "Europe/Paris"))
    seen = []
    for step in range(60 * 4):
        at(str(datetime.fromisoformat(start) + step * timedelta(minutes=15)))
        seen += fired()
    assert seen == ticks


@pytest.mark.parametrize("expression", ["15 2 * * *", "*/30 * * * *", "0 * * * *", "0 15 2,3 * * *"])
@pytest.mark.parametrize("day", [datetime(2024, 3, 30, 20, tzinfo=UTC), datetime(2024, 10, 26, 20, tzinfo=UTC)])
def test_the_way_back_meets_the_same_ticks_as_the_way_forward(expression, day):
    cron = Cron(expression, "Europe/Paris")
    ticks = [cron.after(day - timedelta(days=1))]
    while ticks[-1] < day + timedelta(days=2):
        ticks.append(cron.after(ticks[-1]))
    for time in (day + step * timedelta(minutes=5) for step in range(400)):
        assert cron.before(time) == max(tick for tick in ticks if tick < time)
        assert cron.after(time) == min(tick for tick in ticks if tick > time)


def test_daily_at_0500_in_tokyo_registered_at_0100_fires_that_morning(job, at):
    at("2016-05-02T01:00+09:00")
    schedules.put(job, Cron("0 5 * * *", "Asia/Tokyo"))
    at("2016-05-02T04:59:59+09:00")
    assert fired() == []
    at("2016-05-02T05:00+09:00")
    assert (fired(), fired()) == (["05-01 20:00"], [])


def test_weekday_0_is_sunday():
    assert f"{Cron('0 5 * * 0', 'UTC').after(datetime(2016, 5, 2, tzinfo=UTC)):%A %d}" == "Sunday 08"


def test_a_day_of_downtime_gives_one_catch_up_run(job, at, caplog):
    at("2016-05-02")
    schedules.put(job, Cron("* * * * *", "UTC"))
    at("2016-05-03T00:00:30")
    assert (fired(), fired()) == (["05-03 00:00"], [])
    assert "from 2016-05-02 00:01:00 UTC on were missed" in caplog.text


def test_ticks_do_not_pile_up_behind_a_slow_run(job, at):
    at("2016-05-02")
    schedules.put(job, Cron("* * * * *", "UTC"))
    at("2016-05-02T00:01")
    schedules.fire_due()
    slow = queue.claim()
    for minute in range(2, 6):
        at(f"2016-05-02T00:0{minute}")
        assert fired() == []
    queue.finish(slow["token"], None)
    assert fired() == ["05-02 00:05"]


def test_schedulers_that_race_fire_each_tick_once(job, at):
    at("2016-05-02")
    schedules.put(job, Cron("@hourly", "UTC"))
    with ThreadPoolExecutor(6) as pool:
        for hour in range(1, 13):
            at(f"2016-05-02T{hour:02}:00")
            racing = [pool.submit(fired) for _ in range(6)]
            assert [tick for each in racing for tick in each.result()] == [f"05-02 {hour:02}:00"]


def test_a_scheduler_that_dies_while_firing_neither_loses_nor_repeats_a_tick(job, at, mongo):
    at("2016-05-02")
    schedules.put(job, Cron("@hourly", "UTC"))
    stored = mongo.dataflow["dataflow.schedules"]
    before = stored.find_one()
    at("2016-05-02T01:00")
    assert fired() == ["05-02 01:00"]
    stored.replace_one({}, before)  # as if it had died before moving the schedule on
    at("2016-05-02T02:00")
    assert fired() + fired() + fired() == ["05-02 02:00"]


def test_until_takes_in_its_whole_day_and_scheduling_again_keeps_a_due_tick(job, at):
    at("2016-05-02")
    schedules.put(job, Cron("0 23 * * *", "UTC"))
    at("2016-05-03T01:00")
    schedules.put(job, Cron("0 23 * * *", "UTC"), until="2016-05-03")
    assert fired() == ["05-02 23:00"]
    at("2016-06-01")
    assert (fired(), fired()) == (["05-03 23:00"], [])
    assert [(each["name"], each["next"]) for each in schedules.listed()] == [("one", None)]


def test_an_ended_schedule_that_is_set_again_does_not_catch_up(job, at):
    at("2016-05-02")
    schedules.put(job, Cron("0 23 * * *", "UTC"), until="2016-05-02")
    at("2016-05-03")
    assert fired() == ["05-02 23:00"]
    at("2016-06-01")
    schedules.put(job, Cron("0 23 * * *", "UTC"))
    assert fired() == []


def test_a_deleted_nodes_schedule_goes_with_it(job, at):
    at("2016-05-02")
    schedules.put(job, Cron("@daily", "UTC"))
    SqlQueryNode.find_by(name="one").delete()
    at("2016-05-04")
    assert (schedules.listed(), fired()) == ([], [])


@pytest.mark.parametrize(
    ("cron", "until", "message"),
    [
        (Cron("0 7 * *", "UTC"), None, "wrong number of fields"),
        (Cron("0 25 * * *", "UTC"), None, "bad hour"),
        (Cron("0 0 30 2 *", "UTC"), None, "not a cron schedule"),
        (Cron("0 7 * * *", "Asia/Tokio"), None, 'Did you mean "Asia/Tokyo"'),
        (Cron("0 7 * * *", "UTC"), "soon", "not a time"),
        (Cron("0 7 * * *", "UTC"), "2001-01-01", "end before its first tick"),
    ],
)
def test_a_wrong_schedule_is_refused_and_the_old_one_stays(job, cron, until, message):
    assert schedules.put(job, Cron("@daily", "UTC")) > clock.now()
    with pytest.raises(UsageError, match=message):
        schedules.put(job, cron, until)
    assert [each["cron"] for each in schedules.listed()] == ["@daily"]


def test_a_target_stands_for_its_producer_and_a_source_is_refused(job):
    assert queue.job_for("main.one") == job
    with pytest.raises(UsageError, match='nothing computes "orders"'):
        queue.job_for(DataNode.create("orders"))
