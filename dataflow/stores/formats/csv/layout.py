"""Works out, from the first lines of a CSV file, its separator and which row is its header."""

from __future__ import annotations

import csv
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from dataflow.errors import DataError
from dataflow.records.values import show
from dataflow.stores.formats.csv.headless import is_data, is_record, kinds_in

SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
_NO_NAMES = ("", "-", "NA", "N/A", "NULL")
_QUOTED = re.compile(r'"[^"]*"?')


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end


def first_rows(lines: list[str], separator: str, skipped: int = 0) -> list[Row]:
    """The first rows that are not empty."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, line = [], skipped + 1
    with suppress(csv.Error):  # the real read reports it
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                rows.append(Row(line, cells))
            if len(rows) == _SAMPLE_ROWS:
                break
            line = skipped + reader.line_num + 1
    return rows


def find_separator(lines: list[str], usual: str) -> str:
    """The separator that makes the best table of the lines. The `usual` one wins a tie, unless it is a comma."""
    unquoted = _QUOTED.sub("", "".join(lines))
    others = [separator for separator in SEPARATORS if separator in unquoted]
    tables = {separator: first_rows(lines, separator) for separator in (usual, *others)}
    best = max(tables, key=lambda separator: _fit(tables[separator]))
    for other in tables.keys() - {best} if best == usual == "," and ",\t" not in unquoted else ():
        if _is_regular(tables[other]) and (not _is_regular(tables[best]) or _fit(tables[other]) == _fit(tables[best])):
            raise DataError(f'its cells may be separated by "," or by {other!r}. Pass separator= to say which.')
    return best


def find_header(rows: list[Row]) -> Row:
    """The row that names the columns. Raises if two rows could, or none."""
    first, header = rows[0], _header_below_title(rows)
    if header and not _has_title(rows):
        raise DataError(
            f"line {header.line} fills {len(header.cells)} cells, more than line {first.line} has names for: "
            f"{show(first.cells)}. {_choice(header, first)}"
        )
    if other := _rival(rows, header or first):
        raise DataError(f"line {other.line} may be the header: {show(other.cells)}. {_choice(other, header or first)}")
    if header is None and is_record(first.cells, [row.cells for row in rows[1:]]):
        raise DataError(
            f"line {first.line} looks like a record, not a header: {show(first.cells)}. "
            f"Add a line of names above it, or pass header_line={first.line} if it is one."
        )
    return header or first


def _choice(one: Row, other: Row) -> str:
    return f"Pass header_line={one.line} or header_line={other.line} to say which is the header."


def _rival(rows: list[Row], header: Row) -> Row | None:
    """The start of a table in what was taken for a title, or names below a title that was taken for the header."""
    width = len(header.cells)
    if header is not rows[0]:
        above = rows[: rows.index(header)]
        filled = [row for row in above if len(row.cells) == width < 2 * sum(map(bool, row.cells))]
        return filled[0] if len(filled) > 1 else None
    if len(rows) > 2 and _are_apart(header, rows[1]) and not _are_apart(rows[1], rows[2]):
        names = rows[1].cells
        if (
            len(names) >= width > 1
            and not any(is_data(cell) or cell.upper() in _NO_NAMES for cell in names)
            and kinds_in([row.cells for row in rows[2:]])
        ):
            return rows[1]
    return None


def _is_regular(rows: list[Row]) -> bool:
    return len(rows) > 1 and {len(row.cells) for row in rows} == {len(rows[0].cells)} != {1}


def _are_apart(row: Row, following: Row) -> bool:
    return following.line > row.line + 1 + sum(cell.count("\n") for cell in row.cells)


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _header_below_title(rows: list[Row]) -> Row | None:
    """The first row that could name every column, unless that is the very first. An index column needs no name."""
    width = _usual_width(rows)
    full = (row for row in rows if len(row.cells) >= width and all(cell.strip() for cell in row.cells[1:]))
    row = next(full, rows[0])
    return None if row is rows[0] or any(map(is_data, row.cells)) else row


def _fit(rows: list[Row]) -> tuple[float, ...]:
    """How well a separator makes a table of the rows. The best one gives the greatest, and a useless one ()."""
    if not rows or (len(rows[0].cells) == 1 and not _has_title(rows)):
        return ()
    names = (_header_below_title(rows) or rows[0]).cells
    return sum(1 < len(row.cells) <= len(names) for row in rows) / len(rows), len(names)


def _has_title(rows: list[Row]) -> bool:
    """Whether the rows above the header are set off from it by an empty row, or are lone cells above real data."""
    if (header := _header_below_title(rows)) is None:
        return False
    at = rows.index(header)
    above, below = rows[:at], rows[at + 1 :]
    if _are_apart(above[-1], header):
        return True
    return all(len(row.cells) == 1 for row in above) and any(is_data(cell) for row in below for cell in row.cells)
