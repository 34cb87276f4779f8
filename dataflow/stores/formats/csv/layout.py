"""Works out, from the first lines of a CSV file, its separator and which row is its header."""

from __future__ import annotations

import csv
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from dataflow.errors import DataError
from dataflow.records.values import show

SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 100
_QUOTED = re.compile(r'"[^"]*"?')
# Years often head columns. Anything else that starts like a number or a date is data.
_is_data = re.compile(r"\s*(?!(?:19|20)\d\d\s*$)[-+]?\d").match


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
    """The separator that makes the best table of the lines. The `usual` one wins a tie."""
    unquoted = _QUOTED.sub("", "".join(lines))
    others = [separator for separator in SEPARATORS if separator in unquoted]
    return max([usual, *others], key=lambda separator: _fit(first_rows(lines, separator)))


def find_header(rows: list[Row]) -> Row:
    """The row that names the columns. Raises if two rows could."""
    header = _header_below_title(rows)
    if header is None or _has_title(rows):
        return header or rows[0]
    first = rows[0]
    raise DataError(
        f"line {header.line} fills {len(header.cells)} cells, more than line {first.line} has names for: "
        f"{show(first.cells)}. Pass header_line={header.line} or header_line={first.line} to say which is the header."
    )


def looks_like_data(row: Row) -> bool:
    """Whether most of the row's cells are numbers or dates."""
    return 2 * len(list(filter(_is_data, row.cells))) > len(row.cells)


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _header_below_title(rows: list[Row]) -> Row | None:
    """The first row that could name every column, unless that is the very first. An index column needs no name."""
    width = _usual_width(rows)
    full = (row for row in rows if len(row.cells) >= width and all(cell.strip() for cell in row.cells[1:]))
    row = next(full, rows[0])
    return None if row is rows[0] or any(map(_is_data, row.cells)) else row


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
    if header.line > above[-1].line + 1 + sum(cell.count("\n") for cell in above[-1].cells):
        return True
    return all(len(row.cells) == 1 for row in above) and any(_is_data(cell) for row in below for cell in row.cells)
