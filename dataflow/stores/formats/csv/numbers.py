"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, 1.2E+03."""

from __future__ import annotations

import re
from collections.abc import Callable
from decimal import Decimal

from dataflow.stores.formats.csv.cells import Cells, matching, without

_SPECIAL = r"NaN|nan|NAN|-?(?:inf|Inf|INF|Infinity)"
_SPACES = "\u00a0\u202f\u2009'’"


def _pattern(mark: str, declared: bool) -> Callable[[str], object]:
    # Unless the column is declared a number, a plus, a leading zero or a plain space marks a code or a phone
    # number, and four groups with points are an IP address.
    point, group = re.escape(mark), re.escape("," if mark == "." else ".")
    digits, sign, space = ("[0-9]+", "[-−+]", " ") if declared else ("0|[1-9][0-9]*", "[-−]", "")
    address = "" if declared else r"(?![0-9]+(?:\.[0-9]+){3}$)"
    grouped = rf"{address}[1-9][0-9]{{0,2}}(?:[{group}{_SPACES}{space}][0-9]{{3}})+"
    number = rf"{sign}?(?:(?:{digits}|{grouped})(?:{point}[0-9]+)?|{point}[0-9]+)(?:[eE][-+]?[0-9]{{1,4}})?"
    return re.compile(f"{number}|{_SPECIAL}").fullmatch


_FITS = {(mark, declared): _pattern(mark, declared) for mark in ".," for declared in (False, True)}
_PLAIN = {
    ".": str.maketrans("−", "-", ", " + _SPACES),
    ",": str.maketrans("−,", "-.", ". " + _SPACES),
}
_SMALL_INTEGER = r"-?(?:[1-9][0-9]{0,14}|0)"  # up to 15 digits fit both a float and an int64
_is_whole = re.compile(r"[-+]?[0-9]+").fullmatch


class Numbers:
    """What a column's cells are when read as numbers with one decimal `mark`."""

    def __init__(self, mark: str, declared: str | None = None) -> None:
        self.choice = mark
        self.type = declared or "integer"
        self.plain = mark == "."  # whether int(), float() and Decimal() read the cells as they are
        self._declared = declared is not None
        self._fits = _FITS[mark, self._declared]
        self._inexact = False

    def unusual(self, cells: Cells) -> Cells:
        import pyarrow as pa
        import pyarrow.compute as pc

        if self.type == "integer":
            return without(cells, _SMALL_INTEGER)
        # A comma is never usual: it may be the cell that an option has to settle.
        usual = matching(cells, _SMALL_INTEGER + r"(?:\.[0-9]{1,30})?" * (self.choice == "."))
        if self._declared or self._inexact:
            return cells.filter(pc.invert(usual))
        long = without(cells.filter(usual), ".{0,15}")
        long = long.filter(pc.not_equal(long, long.cast(pa.float64()).cast(pa.string())))
        return pa.concat_arrays([cells.filter(pc.invert(usual)), long])

    def misfits(self, cells: frozenset[str]) -> list[str]:
        """Takes in more cells, and returns those that are no such number."""
        return [cell for cell in cells if not self._take(cell)]

    def parser(self) -> Callable[[str], object]:
        """Reads any cell that was taken in."""
        kind = {"integer": int, "float": Decimal if self._inexact else float, "decimal": Decimal}[self.type]
        if self.plain:
            return kind
        table = _PLAIN[self.choice]
        if kind is int:
            return lambda cell: int(Decimal(cell.translate(table)))
        return lambda cell: kind(cell.translate(table))

    def _take(self, cell: str) -> bool:
        if len(cell) > 1000 or not self._fits(cell):
            return False
        plain = cell.translate(_PLAIN[self.choice])
        self.plain &= plain == cell
        if _is_whole(plain):
            if not self._declared and not -(2**63) <= int(plain) < 2**63:
                return False
        elif not self._declared:
            self.type = "float"
        elif self.type == "integer":
            self.plain = False
            return (number := Decimal(plain)).is_finite() and number == number.to_integral_value()
        if not self._declared and not self._inexact and (len(plain) > 15 or "e" in plain or "E" in plain):
            printed = repr(float(plain))  # a float holds a number exactly if printing it gives the same number
            self._inexact = printed != plain and Decimal(printed) != Decimal(plain)
        return True
