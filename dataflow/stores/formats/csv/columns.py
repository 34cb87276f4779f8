"""Decides a column's type from all its cells. Each way to read them is kept until a cell rules it out."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from bson import ObjectId
from bson.errors import InvalidId

from dataflow.errors import DataError
from dataflow.records.extended_json import from_json
from dataflow.records.values import NUMBERS, show
from dataflow.stores.formats.csv.cells import Cells, as_numbers
from dataflow.stores.formats.csv.dates import Dates, depends_on_order, has_named_month_and_short_year, has_short_year
from dataflow.stores.formats.csv.formulas import unguard
from dataflow.stores.formats.csv.numbers import Numbers
from dataflow.stores.formats.csv.options import Options

# Missing only in a column with a declared type. Elsewhere NA may well be Namibia.
_MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N", "-"})
_WORTH_SIFTING = 100  # cells; Arrow compiles its patterns on each call
_BOOLEANS = {"true": True, "false": False}
_DECLARED_BOOLEANS = {**_BOOLEANS, "t": True, "f": False, "yes": True, "no": False, "1": True, "0": False}
_is_code = re.compile(r"\+?[0-9]+").fullmatch
_has_mark = re.compile("[.,]").search
_PARSERS: dict[str, Callable[[str], Any]] = {
    "boolean": lambda cell: _DECLARED_BOOLEANS[cell.lower()],
    "uuid": UUID,
    "objectid": ObjectId,
    "binary": lambda cell: b64decode(unguard(cell), validate=True),
    "list": lambda cell: list.copy(from_json(cell)),
    "dict": lambda cell: dict.copy(from_json(cell)),
}


class Reading(Protocol):
    """One way to read a column. `choice` is the value of the option that selects it."""

    type: str
    choice: str
    plain: bool

    def unusual(self, cells: Cells) -> Cells:
        """The cells, less any that are sure to fit and to change nothing about the reading as it now stands."""

    def misfits(self, cells: frozenset[str]) -> list[str]: ...

    def parser(self) -> Callable[[str], object]: ...


class _Simple:
    """A reading that has no variants."""

    choice, plain = "", True

    def __init__(self, type: str, parse: Callable[[str], Any]) -> None:
        self.type = type
        self._parse = parse

    def unusual(self, cells: Cells) -> Cells:
        return cells

    def misfits(self, cells: frozenset[str]) -> list[str]:
        return [cell for cell in cells if not self._fits(cell)]

    def parser(self) -> Callable[[str], object]:
        return self._parse

    def _fits(self, cell: str) -> bool:
        try:
            self._parse(cell)
        except (ValueError, KeyError, TypeError, InvalidId, DataError):
            return False
        return True


class Cell(NamedTuple):
    line: int
    text: str


def _readings(declared: str | None, options: Options) -> list[Reading]:
    numbers: list[Reading] = [Numbers(mark, declared) for mark in options.decimal or ".,"]
    orders = [options.date_order] if options.date_order else ["dmy", "mdy", "ymd"]
    dates: list[Reading] = [Dates(order, declared, bool(options.date_order)) for order in orders]
    if declared is None:
        return [*numbers, *dates, _Simple("boolean", lambda cell: _BOOLEANS[cell.lower()])]
    if declared in _PARSERS:
        return [_Simple(declared, _PARSERS[declared])]
    return numbers if declared in NUMBERS else [] if declared == "string" else dates


class Column:
    """Is shown all the cells of a column, then settles on a reading, and then converts them."""

    def __init__(self, name: str, declared: str | None, options: Options) -> None:
        self.name = name
        self.empty = True
        self.warning = ""
        self._declared = declared
        self._options = options
        self._readings = _readings(declared, options)
        self._missing = {"", *_MISSING} if declared else {""}
        self._tidy = True  # no cell is missing or has space around it
        self._fitted = 0
        self._open: Cell | None = None  # the first cell that an option would have to settle
        self._parse: Callable[[str], object] | None = None

    def see(self, cells: Cells, lines: Sequence[int]) -> None:
        """Rules out the readings that these cells do not fit."""
        if not self._readings:
            self.empty = self.empty and not any(cells.to_pylist())
            return
        few = self.empty or len(cells) < _WORTH_SIFTING
        unusual = [cells] if few else [reading.unusual(cells) for reading in self._readings]
        self._fitted += len(cells) - max(map(len, unusual))
        written = {cell for some in unusual for cell in some.unique().to_pylist()}
        distinct = frozenset(map(str.strip, written)) - self._missing
        self._tidy &= distinct == written
        self.empty &= not distinct
        misfits = {reading: reading.misfits(distinct) for reading in self._readings}
        self._readings = [reading for reading in misfits if not misfits[reading]]
        if not self._readings:
            nearest = min(misfits, key=lambda reading: len(misfits[reading]))
            wrong = misfits[nearest]
            self._give_up(nearest, wrong, _first(set(wrong), cells, lines), self._fitted + len(distinct) - len(wrong))
        elif self._open is None and not all(reading.plain for reading in self._readings):
            is_open = _has_mark if self._readings[0].type in NUMBERS else depends_on_order
            if open_cells := set(filter(is_open, distinct)):
                self._open = _first(open_cells, cells, lines)
        self._fitted += len(distinct)

    def evidence(self) -> set[str]:
        """The decimal mark or the date order that this column proves the file to use."""
        if len(self._readings) != 1 or self._readings[0].type == "integer":
            return set()
        return {self._readings[0].choice}

    def settle(self, evidence: set[str], separator: str) -> None:
        """Chooses among the readings that remain, by the `evidence` of all columns, or says which option must."""
        if self.empty or not self._readings:
            return
        reading: Reading | None = self._readings[0]
        try:
            if self._open and self._readings[0].type in NUMBERS:
                reading = self._settle_mark(self._open, evidence, separator)
            elif self._open:
                reading = self._settle_order(self._open, evidence)
        except DataError:
            if self._declared or not self._options.own:
                raise
            reading = None
        self._parse = reading.parser() if reading else None

    def convert(self, column: Cells) -> Sequence[object]:
        """The values of the cells."""
        if self._tidy and self._parse in (int, float) and (numbers := as_numbers(column, self._parse)):
            return numbers
        cells = column.to_pylist()
        if (parse := self._parse) is None:
            if self.empty and self._readings:
                return [None] * len(cells)
            if "'" in "".join(cells):
                return [unguard(cell) or None for cell in cells]
            return cells if all(cells) else [cell or None for cell in cells]
        if self._tidy:
            return list(map(parse, cells))
        return [None if cell in self._missing else parse(cell) for cell in map(str.strip, cells)]

    def _give_up(self, nearest: Reading, misfits: list[str], cell: Cell, fitted: int) -> None:
        where = f'line {cell.line}, column "{self.name}": {show(cell.text)}'
        if self._declared:
            raise DataError(
                f"{where} cannot be read as {self._declared}, or is spelled unlike the other cells. "
                f'Correct it, or pass types={{"{self.name}": "string"}}.'
            )
        if has_named_month_and_short_year(cell.text) and not self._options.date_order:
            self.warning = f'{where} stays text, as its year has two digits. To read dates, pass date_order="dmy".'
        elif fitted >= len(misfits) and not _is_code(cell.text):
            self.warning = (
                f"{where} is no {nearest.type}, so the whole column is text. "
                f'To insist, and read marks such as N/A as missing, pass types={{"{self.name}": "{nearest.type}"}}.'
            )

    def _settle_mark(self, cell: Cell, evidence: set[str], separator: str) -> Reading | None:
        first = self._readings[0]
        if self._options.decimal:
            return first
        if len(self._readings) > 1:
            # Where semicolons separate, the comma is usually the decimal mark, so a point proves nothing.
            usual = {"."} if separator != ";" and "," not in cell.text else set()
            if chosen := self._only(evidence & {".", ","} or usual):
                return chosen
        elif first.choice == "." or separator != "," or self._declared or self._has_both_marks(cell):
            return first
        elif first.type == "integer":  # 1.234.567, among commas, is more likely a version or a code
            return None
        raise self._ambiguous(cell, 'decimal="." or decimal="," to say which is the decimal mark')

    def _has_both_marks(self, cell: Cell) -> bool:
        """1.234,5 is no list of two numbers. But dataflow never writes a number so."""
        return {".", ","} <= {*cell.text} and not self._options.own

    def _settle_order(self, cell: Cell, evidence: set[str]) -> Reading:
        if self._options.date_order:
            return self._readings[0]
        if has_short_year(cell.text):
            raise self._ambiguous(cell, 'date_order="dmy", "mdy" or "ymd" to say where the year is')
        if chosen := self._readings[0] if len(self._readings) == 1 else self._only(evidence):
            return chosen
        raise self._ambiguous(cell, 'date_order="dmy" if the day comes first or date_order="mdy" if the month does')

    def _only(self, choices: set[str]) -> Reading | None:
        readings = [reading for reading in self._readings if reading.choice in choices]
        return readings[0] if len(readings) == 1 else None

    def _ambiguous(self, cell: Cell, options: str) -> DataError:
        return DataError(
            f'line {cell.line}, column "{self.name}": {show(cell.text)} can be read in more than one way. '
            f'Pass {options}, or types={{"{self.name}": "string"}} to keep it as text.'
        )


def _first(wanted: Collection[str], cells: Cells, lines: Sequence[int]) -> Cell:
    stripped = map(str.strip, cells.to_pylist())
    return next(Cell(line, text) for line, text in zip(lines, stripped, strict=True) if text in wanted)
