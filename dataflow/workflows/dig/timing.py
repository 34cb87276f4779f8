"""A workflow's schedule, and the times of its sessions."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dataflow.errors import UsageError
from dataflow.workflows import clock
from dataflow.workflows.clock import Cron

_CLOCK = r"(?P<h>\d\d?):(?P<m>\d\d):(?P<s>\d\d)"
_DAY, _HOUR = ("hour", "minute", "second"), ("minute", "second")
_HIGHEST = {"h": 23, "m": 59, "s": 59}
_KINDS = {  # an example, its pattern, its cron expression, and the fields of a tick that are only a delay
    "daily>": ("07:00:00", _CLOCK, "{s} {m} {h} * * *", _DAY),
    "hourly>": ("30:00", r"(?P<m>\d\d?):(?P<s>\d\d)", "{s} {m} * * * *", _HOUR),
    "weekly>": ("Sun,09:00:00", rf"(?P<d>[A-Za-z]{{3}})[a-z]*, *{_CLOCK}", "{s} {m} {h} * * {d}", _DAY),
    "monthly>": ("1,09:00:00", rf"(?P<d>\d\d?), *{_CLOCK}", "{s} {m} {h} {d} * *", _DAY),
    "minutes_interval>": ("30", r"(?P<n>[1-9]\d{,3})", "", ()),
    "cron>": ("42 4 1 * *", r"(?P<all>.+)", "{all}", ()),
}


@dataclass(frozen=True)
class Timing:
    timezone: str = "UTC"
    cron: Cron | None = None
    delay: tuple[str, ...] = ()
    written: str | None = None

    @classmethod
    def of(cls, document: dict[Any, Any]) -> Timing:
        keys = {key: key for key in document}
        timezone = str(document.get("timezone", "UTC"))
        if "timezone" in keys:
            with keys["timezone"].blamed():
                clock.zone(timezone)
        if "schedule" not in keys:
            return cls(timezone)
        given = document["schedule"] if isinstance(document["schedule"], dict) else {}
        unknown = [key for key in given if key not in _KINDS]
        with (unknown or list(given)[-1:] or [keys["schedule"]])[0].blamed():
            if unknown or len(given) != 1:
                raise UsageError(f"a schedule is one of {', '.join(_KINDS)}, and nothing else.")
            [(kind, value)] = given.items()
            cron = Cron(_expression(kind, str(value)), timezone)
            cron.after(clock.now())
        return cls(timezone, cron, _KINDS[kind][3], f"{kind}: {value}")

    def session_of(self, tick: datetime) -> datetime:
        zeroes: dict[str, Any] = dict.fromkeys(self.delay, 0)
        return tick.astimezone(clock.zone(self.timezone)).replace(**zeroes).astimezone(UTC)

    def latest(self) -> datetime:
        """The session of the last tick. With no schedule, the present."""
        return self.session_of(self.cron.before(clock.now() + clock.SECOND)) if self.cron else clock.now()

    def variables(self, session: datetime) -> dict[str, Any]:
        times = {"session": session}
        if self.cron:
            earlier = later = self.cron.after(session)
            while self.session_of(earlier) >= session:
                earlier = self.cron.before(earlier)
            while self.session_of(later) <= session:
                later = self.cron.after(later)
            times |= {"last_session": self.session_of(earlier), "next_session": self.session_of(later)}
        found: dict[str, Any] = {"timezone": self.timezone}
        for prefix, time in times.items():
            local = time.astimezone(clock.zone(self.timezone))
            forms = {"date": "%Y-%m-%d", "date_compact": "%Y%m%d", "local_time": "%Y-%m-%d %H:%M:%S", "tz_offset": "%z"}
            found |= {f"{prefix}_{name}": local.strftime(form) for name, form in forms.items()}
            found |= {f"{prefix}_time": local.isoformat(), f"{prefix}_unixtime": int(time.timestamp())}
        return found


def _expression(kind: str, value: str) -> str:
    example, pattern, expression, _ = _KINDS[kind]
    match = re.fullmatch(pattern, value.strip())
    if not match or any(int(match.groupdict().get(field, 0)) > most for field, most in _HIGHEST.items()):
        raise UsageError(f'"{value}" does not fit {kind}. Write it as "{kind}: {example}".')
    if expression:
        return expression.format(**match.groupdict())
    hours, minutes = divmod(int(match["n"]), 60)
    if hours and (minutes or 24 % hours):
        raise UsageError("an interval must be under 60 minutes, or a number of hours that divides the day.")
    return f"0 */{hours} * * *" if hours else f"*/{minutes} * * * *"
