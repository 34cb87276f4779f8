"""The time, and the ticks of a cron expression. No I/O but the settings."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from dataflow import settings
from dataflow.errors import UsageError, did_you_mean

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
SECOND = timedelta(seconds=1)


def now() -> datetime:
    """The time that schedules go by: DATAFLOW_NOW, for trying them out, or else the real one."""
    fixed = settings.project().get("NOW")
    return (parse_time(fixed, UTC) if fixed else datetime.now(UTC)).replace(microsecond=0)


def parse_time(text: str, local: tzinfo) -> datetime:
    """ISO text as a time in UTC. Without an offset it is `local` time."""
    try:
        time = datetime.fromisoformat(text)
        return time.replace(tzinfo=time.tzinfo or local).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(f'"{text}" is not a time. Write it as 2016-05-02 or 2016-05-02T07:00:00+09:00.') from None


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones()) or ' Write it as "Asia/Tokyo" or "UTC".'
        raise UsageError(f'"{name}" is not a time zone.{hint}') from None


@dataclass(frozen=True)
class Cron:
    """Ticks are in UTC. One at a fixed local time comes once on a day that skips or repeats that time."""

    expression: str
    timezone: str

    def after(self, time: datetime) -> datetime:
        return self._next(time, reverse=False)

    def before(self, time: datetime) -> datetime:
        # cronsim's own way back differs from its way forward where the clocks change, so it only finds a start.
        tick = self._next(time, reverse=True)
        while tick >= time:
            tick = self._next(tick - timedelta(hours=2), reverse=True)
        while (following := self.after(tick)) < time:
            tick = following
        return tick

    def _next(self, time: datetime, reverse: bool) -> datetime:
        expression = _NICKNAMES.get(self.expression, self.expression)
        try:
            ticks = CronSim(expression, time.astimezone(zone(self.timezone)), reverse=reverse)
            return next(tick.astimezone(UTC) for tick in ticks if reverse or tick.astimezone(UTC) > time)
        except (CronSimError, StopIteration, ValueError) as error:
            raise UsageError(
                f'"{self.expression}" is not a cron schedule: {str(error).lower() or "it never comes"}. '
                'Give the minute, hour, day, month and weekday in quotes, as in "0 7 * * *".'
            ) from None
