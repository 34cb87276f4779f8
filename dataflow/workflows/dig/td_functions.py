"""Treasure Data's functions on epoch seconds, each spelt out in DuckDB's SQL."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from sqlglot import exp

from dataflow.errors import UsageError, did_you_mean
from dataflow.workflows import clock

Sql = exp.Expression
_ZONES = {"JST": "Asia/Tokyo", "KST": "Asia/Seoul", "PST": "America/Los_Angeles", "CST": "America/Chicago"}
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
_UNITS = {"y": "year", "q": "quarter", "M": "month", "w": "week", "d": "day", "h": "hour", "m": "minute", "s": "second"}
_JAVA = {
    **{"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%-m", "dd": "%d", "d": "%-d"},
    **{"HH": "%H", "H": "%-H", "hh": "%I", "h": "%-I", "mm": "%M", "m": "%-M", "ss": "%S", "s": "%-S", "SSS": "%g"},
    **{"a": "%p", "EEEE": "%A", "EEE": "%a", "E": "%a", "u": "%u", "DDD": "%j", "D": "%-j"},
}
_HAS_ZONE = r":\d\d(\.\d+)? ?(Z|[-+]\d[\d:]*|[A-Za-z_/]{3,})$"
_COMPACT_DAY = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_MOST_PARTS = 10  # of a pattern, each of which repeats the time
_UTC, _OPEN = exp.Literal.string("UTC"), exp.Null()


class Functions:
    """Each method named `td_...` takes the parsed arguments of one function."""

    def __init__(self, session_time: datetime) -> None:
        self._scheduled = str(int(session_time.timestamp()))

    def call(self, name: str, arguments: Sequence[Sql]) -> str:
        known = [each.upper() for each in dir(self) if each.startswith("td_")]
        if name not in known:
            raise UsageError(f"{name} is not supported.{did_you_mean(name, known)} Functions: {', '.join(known)}.")
        method: Callable[..., str] = getattr(self, name.lower())
        signature = inspect.signature(method)
        try:
            signature.bind(*arguments)
        except TypeError:
            raise UsageError(f"the call must be {name}({', '.join(signature.parameters)}).") from None
        return f"({method(*arguments)})"

    def td_scheduled_time(self) -> str:
        return f"CAST({self._scheduled} AS BIGINT)"

    def td_time_parse(self, text: Sql, zone: Sql = _UTC) -> str:
        return _seconds(text, zone)

    def td_time_range(self, time: Sql, start: Sql, end: Sql = _OPEN, zone: Sql = _UTC) -> str:
        low, high = _seconds(start, zone), _seconds(end, zone)
        return f"{_sql(time)} >= coalesce({low}, {-(2**62)}) AND {_sql(time)} < coalesce({high}, {2**62})"

    def td_date_trunc(self, unit: Sql, time: Sql, zone: Sql = _UTC) -> str:
        name = _literal(unit, "the unit").lower()
        if name not in _UNITS.values():
            raise UsageError(f"'{name}' is not a unit. Units: {', '.join(_UNITS.values())}.")
        return _start(name, _sql(time), zone)

    def td_time_add(self, time: Sql, duration: Sql, zone: Sql = _UTC) -> str:
        text = _literal(duration, "the duration").replace(" ", "")
        if not re.fullmatch(r"[-+]?(\d{1,9}[wdhms])+|[-+]?\d{1,12}", text):
            raise UsageError(f"'{text}' is not a duration. Write it as '-1d' or '2h30m', with w, d, h, m and s.")
        total = sum(int(count) * _SECONDS.get(unit, 1) for count, unit in re.findall(r"(\d+)([wdhms]?)", text))
        return f"CAST({_seconds(time, zone)} {'-' if text[0] == '-' else '+'} {total} AS BIGINT)"

    def td_interval(self, time: Sql, interval: Sql, zone: Sql = _UTC) -> str:
        text = _literal(interval, "the interval")
        match = re.fullmatch(r"([-+]?\d{1,6})([yqMwdhms])(?:/([-+]?\d{1,6})([yqMwdhms]))?", text)
        if not match:
            raise UsageError(f"'{text}' is not an interval. Write it as '-7d', '1M' or '-1d/-1w'.")
        count, unit = int(match[1]), _UNITS[match[2]]
        base = _start(_UNITS[match[4]], self._scheduled, zone, int(match[3])) if match[3] else self._scheduled
        low, high = (_start(unit, base, zone, shift) for shift in sorted([0, count]))
        return f"{_sql(time)} >= {low} AND {_sql(time)} < {high}"

    def td_time_format(self, time: Sql, pattern: Sql, zone: Sql = _UTC) -> str:
        local, parts = _local(_sql(time), zone), [""]
        for match in re.finditer(r"([A-Za-z])\1*|'((?:[^']|'')*)'|.", _literal(pattern, "the pattern"), re.DOTALL):
            if len(parts) > _MOST_PARTS:
                raise UsageError("the pattern names the zone too often. Shorten it.")
            if not match[1]:
                plain = match[0] if match[2] is None else match[2].replace("''", "'") or "'"
                parts[-1] += plain.replace("%", "%%")
            elif match[0] in ("z", "Z", "XXX"):
                parts += [_zone_text(match[0], _offset(_sql(time), zone), zone), ""]
            elif match[0] in _JAVA:
                parts[-1] += _JAVA[match[0]]
            else:
                raise UsageError(f"'{match[0]}' is not supported in a pattern. These are: {' '.join(_JAVA)} z Z XXX.")
        calls = [part if at % 2 else f"strftime({local}, {_quoted(part)})" for at, part in enumerate(parts) if part]
        return " || ".join(calls) or "''"


def _seconds(value: Sql, zone: Sql) -> str:
    """Epoch seconds, from seconds or from text. Text that is no time is an error, where NULL would open a range."""
    if value.is_number and re.fullmatch(_COMPACT_DAY, value.name):
        raise UsageError(f"{value.name} could be a date or seconds. Write a date as '2016-05-02'.")
    if isinstance(value, exp.Null) or value.is_number or (isinstance(value, exp.Var) and value.name[:6] == "(CAST("):
        return f"CAST({_sql(value)} AS BIGINT)"
    if value.is_string and re.fullmatch(r"\d{4}|\d{8}", value.name):
        raise UsageError(f"'{value.name}' could be a date or seconds. Write a date as '2016-05-02'.")
    text = f"CAST({_sql(value)} AS TEXT)"
    zoned = rf"CAST(regexp_replace({text}, ' ([-+]\d[\d:]*)$', '\1') AS TIMESTAMPTZ)"
    local = f"timezone({_quoted(zone_name(zone))}, CAST({text} AS TIMESTAMP))"
    return (
        f"CAST(floor(CASE WHEN typeof({_sql(value)}) = 'VARCHAR' AND regexp_full_match({text}, '{_COMPACT_DAY}') "
        "THEN error('eight digits could be a date or seconds. Write a date as 2016-05-02.') "
        rf"WHEN regexp_full_match({text}, '-?[\d.]+') THEN CAST({text} AS DOUBLE) "
        f"WHEN regexp_matches({text}, '{_HAS_ZONE}') THEN epoch({zoned}) ELSE epoch({local}) END) AS BIGINT)"
    )


def _start(unit: str, seconds: str, zone: Sql, shift: int = 0) -> str:
    """The start of the unit that holds `seconds`, or of the one `shift` units later."""
    start = f"CAST(date_trunc('{unit}', {_local(seconds, zone)}) AS TIMESTAMP)"
    if length := {"hour": 3600, "minute": 60, "second": 1}.get(unit):  # a local hour can come twice
        return f"CAST(epoch({start}) - {_offset(seconds, zone)} + {shift * length} AS BIGINT)"
    return f"CAST(epoch(timezone({_quoted(zone_name(zone))}, {start} + INTERVAL '{shift} {unit}')) AS BIGINT)"


def _local(seconds: str, zone: Sql) -> str:
    return f"timezone({_quoted(zone_name(zone))}, to_timestamp(CAST({seconds} AS DOUBLE)))"


def _offset(seconds: str, zone: Sql) -> str:
    return f"CAST(epoch({_local(seconds, zone)}) - {seconds} AS BIGINT)"


def _zone_text(letters: str, offset: str, zone: Sql) -> str:
    colon = ":" * (letters == "XXX")
    sign, size = f"CASE WHEN {offset} < 0 THEN '-' ELSE '+' END", f"abs({offset})"
    digits = f"printf('%s%02d{colon}%02d', {sign}, {size} // 3600, {size} // 60 % 60)"
    seasons = [datetime(2020, month, 1, tzinfo=clock.zone(zone_name(zone))) for month in (1, 7)]
    names = {(each.utcoffset() or timedelta()).total_seconds(): each.tzname() for each in seasons}
    special = names if letters == "z" else {0.0: "Z"} if letters == "XXX" else {}
    cases = " ".join(f"WHEN {seconds:.0f} THEN '{name}'" for seconds, name in special.items())
    return f"CASE {offset} {cases} ELSE {digits} END" if cases else digits


def zone_name(zone: Sql) -> str:
    name = _literal(zone, "the time zone")
    if hours := re.fullmatch(r"([-+]\d\d):?00", name):
        name = f"Etc/GMT{-int(hours[1]):+}"
    return clock.zone(_ZONES.get(name, name)).key


def _literal(value: Sql, what: str) -> str:
    if not value.is_string:
        raise UsageError(f"{what} must be written out, in single quotes.")
    return value.name


def _sql(value: Sql) -> str:
    return f"({value.sql('duckdb', comments=False)})"


def _quoted(text: str) -> str:
    return exp.Literal.string(text).sql("duckdb")
