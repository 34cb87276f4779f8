"""Reads one value as a time, and never guesses."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from dataflow.errors import DataError, UsageError, did_you_mean
from dataflow.records.values import as_utc, family
from dataflow.stores.formats.csv.dates import read_time

_EPOCH_SECONDS = "%s"
_SAMPLE = datetime(2001, 2, 3, 16, 5, 6, tzinfo=UTC)
# `fromisoformat` takes any character between day and time, and so would read some long numbers as dates.
# It also takes a fraction after the hour or the minute for one of a second: 10.30 for 10:00:00.3.
_looks_iso = re.compile(r"(?:[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ]|$)|[0-9]{8}T)(?![0-9]{2}(?::?[0-9]{2})?[.,])").match
_spells_a_day = re.compile(r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12][0-9]|3[01])").fullmatch


class TimeReader:
    def __init__(self, pattern: str | None, timezone: str | None) -> None:
        if pattern not in (None, _EPOCH_SECONDS):
            _check_pattern(str(pattern))
        self._pattern, self._zone = pattern, UTC if timezone is None else zone(timezone)

    def read(self, value: Any) -> datetime | None:
        """The time in UTC; None for blank text. The text of a DataError completes "this value, which ..."."""
        if isinstance(value, str):
            if not (value := value.strip()):
                return None
        elif isinstance(value, date):
            return as_utc(value)
        try:
            moment = _unaided(value) if type(value) is str and not self._pattern else self._parsed(value)
            return (moment if moment.tzinfo else self._localized(moment)).astimezone(UTC)
        except (ValueError, OverflowError, OSError):
            if self._pattern:
                raise DataError(f'does not fit the format "{self._pattern}". Correct one of the two.') from None
            raise DataError("is no time that can be read. Correct it, or give a `format`.") from None

    def _parsed(self, value: Any) -> datetime:
        is_number = family(type(value)) == "number"
        if not is_number and not isinstance(value, str):
            raise ValueError(value)
        text = str(int(value)) if is_number and value == int(value) else str(value)
        if is_number and not self._pattern and _spells_a_day(text):
            raise DataError('may be a day or epoch seconds. Give the `format` "%Y%m%d" or "%s".')
        if self._pattern == _EPOCH_SECONDS or (is_number and not self._pattern):
            return datetime.fromtimestamp(float(text), UTC)
        return datetime.strptime(text, self._pattern) if self._pattern else _unaided(text)

    def _localized(self, naive: datetime) -> datetime:
        if self._zone is UTC:
            return datetime.combine(naive, naive.time(), UTC)  # a third of the cost of `replace`
        first, second = naive.replace(tzinfo=self._zone), naive.replace(tzinfo=self._zone, fold=1)
        if first.utcoffset() != second.utcoffset():
            how = "came twice" if first.timestamp() < second.timestamp() else "never came"
            raise DataError(f"{how} in {self._zone}, as the clocks changed. Add its offset from UTC with a map first.")
        return first


def _unaided(text: str) -> datetime:
    if _looks_iso(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError:  # `suppress` would cost more than the reading
            pass
    readings = set()
    for order in ("dmy", "mdy", "ymd"):
        with suppress(ValueError):
            readings.add(read_time(text, order))
    if len(readings) > 1:
        days = " or ".join(sorted(str(reading.date()) for reading in readings))
        raise DataError(f'may mean {days}. Give a `format`, such as "%d/%m/%Y".')
    if not readings:
        raise ValueError(text)
    return readings.pop()


def _check_pattern(pattern: str) -> None:
    """Refuses what `strptime` cannot use, or would complete with a guess."""
    if "%Z" in pattern:
        raise UsageError("`format` cannot hold %Z, as a zone's abbreviation is ambiguous. Use %z, or `timezone`.")
    try:
        back = datetime.strptime(_SAMPLE.strftime(pattern), pattern)
    except (ValueError, re.error) as error:
        raise UsageError(f'`format` must be one for strptime, such as "%d/%m/%Y %H:%M": {error}.') from None
    if back.year != _SAMPLE.year or back.hour not in (0, _SAMPLE.hour):
        raise UsageError(f'the `format` "{pattern}" must have a year (%Y), and %p beside any %I.')


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        hint = did_you_mean(name, available_timezones()) or ' Give a name such as "Europe/Paris".'
        raise UsageError(f'"{name}" is not a time zone.{hint}') from None
