from datetime import datetime
from pathlib import Path

import pytest

from dataflow.workflows.dig.workflow import Workflow
from tests.support.processes import write


@pytest.mark.parametrize(
    ("schedule", "tick", "sessions"),
    [
        ("daily>: 10:00:30", "05-02T10:00:30", ["05-01T00:00", "05-02T00:00", "05-03T00:00"]),
        ("hourly>: 30:00", "05-02T01:30:00", ["05-02T00:00", "05-02T01:00", "05-02T02:00"]),
        ("weekly>: Sun,09:00:00", "05-08T09:00:00", ["05-01T00:00", "05-08T00:00", "05-15T00:00"]),
        ("monthly>: 1,09:00:00", "06-01T09:00:00", ["05-01T00:00", "06-01T00:00", "07-01T00:00"]),
        ("minutes_interval>: 20", "05-02T01:20:00", ["05-02T01:00", "05-02T01:20", "05-02T01:40"]),
        ("minutes_interval>: 120", "05-02T02:00:00", ["05-02T00:00", "05-02T02:00", "05-02T04:00"]),
        ("cron>: 42 4 * * 0", "05-08T04:42:00", ["05-01T04:42", "05-08T04:42", "05-15T04:42"]),
    ],
)
def test_each_kind_of_schedule_has_its_tick_and_its_sessions(tmp_path, schedule, tick, sessions):
    write(tmp_path / "a.dig", f"timezone: Asia/Tokyo\nschedule:\n  {schedule}")
    timing = Workflow("p", Path(tmp_path), "a.dig").timing
    first = timing.cron.after(datetime.fromisoformat("2016-05-02T01:00+09:00"))
    assert first == datetime.fromisoformat(f"2016-{tick}+09:00")
    found = timing.variables(timing.session_of(first))
    assert [found[f"{each}session_time"] for each in ("last_", "", "next_")] == [f"2016-{s}:00+09:00" for s in sessions]
    assert found["session_unixtime"] == datetime.fromisoformat(found["session_time"]).timestamp()
    assert found["session_local_time"] == f"2016-{sessions[1]}:00".replace("T", " ")
    assert (
        found["session_date_compact"]
        == found["session_date"].replace("-", "")
        == f"2016{sessions[1][:5]}".replace("-", "")
    )
