"""Dates and times as people write them: 2024-01-31, 31/01/2024 10:20, Jan 31, 2024."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import date, datetime
from functools import lru_cache

from dataflow.records.values import as_utc
from dataflow.stores.formats.csv.cells import Cells, without

# Not from `calendar`, whose names follow the locale.
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: str(number) for number, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 4, 9)}
_SECONDS = r":[0-9]{2}(?:[.,][0-9]{1,6}0*)?"  # a datetime holds nothing finer
_ZONE = r"Z|[-+][0-9]{2}(?::?[0-9]{2})?"
_is_iso = re.compile(
    rf"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}(?:[T ][0-9]{{2}}:[0-9]{{2}}(?:{_SECONDS})?(?:{_ZONE})?)?"
).fullmatch
# ISO 8601 that is valid in any year, and too far from the calendar's ends to overflow in UTC.
_SURE_DAY = r"[12]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_SURE_TIME = r"(?:[T ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,6})?)?(?:Z|[-+][01]\d(?::?[0-5]\d)?)?)?"
_split = re.compile(
    rf"(?P<day>[0-9A-Za-z ,./-]{{6,20}}?)(?:(?:T|,? +)(?P<hour>[0-9]{{1,2}})(?P<rest>:[0-9]{{2}}(?:{_SECONDS})?)"
    rf"\s?(?P<half>[AaPp][Mm])? ?(?:UTC|GMT)?(?P<zone>{_ZONE})?)?"
).fullmatch
_MONTH = "(?i:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]{0,6}"
_NAMED = rf"([0-9]{{1,2}})[- ]({_MONTH})[- ]([0-9]{{2}})(?![0-9])"  # as Excel writes 31-Jan-24
has_named_month_and_short_year = re.compile(_NAMED).match
depends_on_order = re.compile(rf"([0-9]{{1,2}})[-/.](?!\1[-/.][0-9]{{4}})[0-9]|{_NAMED}").match
has_short_year = re.compile(rf"[0-9]{{1,2}}/[0-9]{{1,2}}/[0-9]{{2}}(?![0-9])|{_NAMED}").match
_DAYS = [  # each with the order of its parts, where the spelling tells it
    (re.compile(r"([0-9]{4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,2})"), "ymd"),
    (re.compile(r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})"), None),
    (re.compile(r"([0-9]{1,2})/([0-9]{1,2})/([0-9]{2})"), None),
    (re.compile(r"([0-9]{1,2})[- ]([A-Za-z]{3,9})[- ]([0-9]{4})"), "dmy"),
    (re.compile(_NAMED), None),
    (re.compile(r"([A-Za-z]{3,9})\.? ([0-9]{1,2}),? ([0-9]{4})"), "mdy"),
]


class Dates:
    """What a column's cells are when read as dates with one `order` of day, month and year."""

    def __init__(self, order: str, declared: str | None = None, ordered: bool = False) -> None:
        self.choice = order
        self.type = declared or "date"
        self.plain = True  # whether every cell is ISO 8601, to which the order makes no difference
        self._declared = declared is not None
        self._expected = self._declared or ordered  # whether the caller said that there are dates

    def unusual(self, cells: Cells) -> Cells:
        return without(cells, _SURE_DAY + _SURE_TIME * (self.type == "datetime"))

    def misfits(self, cells: frozenset[str]) -> list[str]:
        """Takes in more cells, and returns those that are no such date."""
        return [cell for cell in cells if not self._take(cell)]

    def parser(self) -> Callable[[str], object]:
        """Reads any cell that was taken in."""
        if self.type == "date":
            return date.fromisoformat if self.plain else lambda cell: self._moment(cell).date()
        return _iso_moment if self.plain else self._moment

    def _take(self, cell: str) -> bool:
        try:
            moment = self._moment(cell)
        except (ValueError, OverflowError):
            return False
        if not self._expected and has_named_month_and_short_year(cell):
            return False
        timed = ":" in cell
        if timed and self._declared and self.type == "date":
            self.plain = False
            return moment == as_utc(moment.date())
        self.type = "datetime" if timed else self.type
        self.plain &= bool(_is_iso(cell))
        return True

    def _moment(self, cell: str) -> datetime:
        return as_utc(read_time(cell, self.choice))


def read_time(cell: str, order: str) -> datetime:
    """Naive unless the text names its zone. Raises ValueError for what is no time in that `order`, such as "dmy"."""
    if not (parts := _split(cell)):
        raise ValueError(cell)
    iso = _iso_day(parts["day"], order)
    if parts["hour"]:
        hour = int(parts["hour"])
        if parts["half"]:
            if hour > 12:
                raise ValueError(cell)
            hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
        iso += f"T{hour:02}{parts['rest']}{parts['zone'] or 'Z' * cell.endswith(('UTC', 'GMT'))}"
    return datetime.fromisoformat(iso)


def _iso_moment(cell: str) -> datetime:
    if len(cell) == 19 and cell[16] == ":":  # the usual form has no zone, and adding one as text is far quicker
        return datetime.fromisoformat(cell + "Z")
    return as_utc(datetime.fromisoformat(cell))


@lru_cache(maxsize=2**14)
def _iso_day(text: str, order: str) -> str:
    for pattern, own_order in _DAYS:
        if match := pattern.fullmatch(text):
            part = dict(zip(own_order or order, match.groups(), strict=True))
            year = part["y"]
            if len(year) == 2:
                year = ("19" if year >= "69" else "20") + year  # as POSIX does
            return f"{year}-{_MONTHS.get(part['m'].lower(), part['m']):0>2}-{part['d']:0>2}"
    raise ValueError(text)
