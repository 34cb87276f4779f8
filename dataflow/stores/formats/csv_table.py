"""Finds the table in a CSV file (its separator, its header and its rows) and gives the cells as text."""

from __future__ import annotations

import csv
import io
import logging
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice
from typing import NamedTuple

from dataflow.errors import DataError
from dataflow.records.values import show
from dataflow.stores.formats import text
from dataflow.stores.formats.csv_options import Options
from dataflow.stores.formats.formulas import unguard
from dataflow.stores.formats.packing import Source

MAX_COLUMNS = 100_000  # a spreadsheet holds 16,384
_SAMPLE_ROWS = 100
_sep_line = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', re.IGNORECASE).fullmatch
# Years often head columns. Anything else that starts like a number or a date is data.
_is_data = re.compile(r"\s*(?!(?:19|20)\d\d\s*$)[-+]?\d").match

log = logging.getLogger("dataflow")


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the empty ones at the end


class Table:
    """The cells of a file, which can be read more than once. An empty file has no `names`."""

    def __init__(self, source: Source, usual_separator: str, options: Options) -> None:
        # The limit belongs to the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), text.MAX_RECORD_CHARACTERS))
        self._source = source
        self._encoding = options.encoding
        self._skipped = (options.header_line or 1) - 1
        self.short_rows = 0
        with closing(self._pieces()) as pieces:
            lines = list(chain.from_iterable(islice(pieces, 4)))
        separator = options.separator
        if lines and (stated := _sep_line(lines[0])):
            separator, lines, self._skipped = separator or stated[1], lines[1:], self._skipped + 1
        self.separator = separator or max(usual_separator + ",;\t|", key=lambda mark: _fit(_sample(lines, mark)))
        rows = _sample(lines, self.separator, self._skipped)
        header = (rows[0] if options.header_line else _find_header(rows)) if rows else Row(self._skipped + 1, [])
        if rows and header is not rows[0]:
            log.warning("%s: the header is on line %d, and the lines above it were skipped.", source.path, header.line)
        self._skipped = header.line - 1
        self._padded = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
        with closing(self._pieces()) as pieces:
            _, [cells] = next(self._parse(pieces, header=True), ([], [[]]))
        if options.header_line and not cells:
            raise DataError(f"there is no header on line {options.header_line}. Correct header_line=.")
        self.names = _names(cells, header.line)
        self.unnamed = {name for name, cell in zip(self.names, cells, strict=True) if not cell.strip()}

    def batches(self) -> Iterator[tuple[list[int], list[tuple[str, ...]]]]:
        """Some rows at a time: the line where each starts, and the cells of each column."""
        with closing(self._pieces()) as pieces:
            for lines, rows in self._parse(pieces, header=False):
                yield lines, list(zip(*rows, strict=True))

    def _parse(self, pieces: Iterable[list[str]], header: bool) -> Iterator[tuple[list[int], list[list[str]]]]:
        """The header alone, or else the rows below it, in batches that end where a piece of the text does."""
        characters = 0  # read since the last batch, which stops a record that never ends

        def counted() -> Iterator[list[str]]:
            nonlocal characters
            for piece in pieces:
                if characters > text.MAX_RECORD_CHARACTERS:
                    raise text.too_long(line)
                characters += sum(map(len, piece))
                yield piece

        reader = csv.reader(
            chain.from_iterable(counted()), delimiter=self.separator, skipinitialspace=self._padded, strict=True
        )
        line = first = self._skipped + 1
        lines: list[int] = []
        rows: list[list[str]] = []
        try:
            names = next((row for row in reader if "".join(row).strip()), [])
            if header:
                yield [line], [names]
                return
            width, line, self.short_rows, characters = len(names), first + reader.line_num, 0, 0
            for row in reader:
                if (len(row) == width and row[0].strip()) or self._mend(row, line):
                    lines.append(line)
                    rows.append(row)
                line = first + reader.line_num
                if characters:
                    if rows:
                        yield lines, rows
                    lines, rows, characters = [], [], 0
        except csv.Error as error:
            raise DataError(
                f"line {line}: a quote is never closed, or text follows it ({error}). "
                "Put the whole cell in quotes, and double each quote inside it."
            ) from None
        if rows:
            yield lines, rows

    def _mend(self, row: list[str], line: int) -> bool:
        """Gives the row the header's width. False if it is empty."""
        width = len(self.names)
        if not "".join(row).strip():
            return len(row) == width == 1
        if "".join(row[width:]).strip():
            raise DataError(
                f"line {line} has {len(row)} cells, but the header on line {self._skipped + 1} has {width}: "
                f"{show(row)}. Quote each cell that holds {self.separator!r}, or pass separator= or header_line=."
            )
        self.short_rows += len(row) < width - len(self.unnamed)
        row[width:] = []
        row += [""] * (width - len(row))
        return True

    def _pieces(self) -> Generator[list[str], None, None]:
        """The lines of the file that follow the skipped ones, some at a time."""
        seen, size = 0, 0
        unfinished: list[str] = []
        with closing(text.blocks(self._source, self._encoding)) as blocks:
            for block in chain(blocks, [""]):
                unfinished.append(block)
                size += len(block)
                if size > text.MAX_RECORD_CHARACTERS:
                    raise text.too_long(seen + 1)
                if block and "\n" not in block and "\r" not in block:
                    continue
                lines = io.StringIO("".join(unfinished), newline="").readlines()
                unfinished = [lines.pop()] if block and not block.endswith("\n") else []
                size = sum(map(len, unfinished))
                if wanted := lines[max(self._skipped - seen, 0) :]:
                    yield wanted
                seen += len(lines)


def _sample(lines: list[str], separator: str, skipped: int = 0) -> list[Row]:
    """The first rows that are not empty."""
    reader = csv.reader(lines, delimiter=separator)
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


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _header_below_title(rows: list[Row]) -> Row | None:
    """The first row that could name every column, unless that is the very first. An index column needs no name."""
    width = _usual_width(rows)
    full = (row for row in rows if len(row.cells) >= width and all(cell.strip() for cell in row.cells[1:]))
    row = next(full, rows[0])
    return None if row is rows[0] or any(map(_is_data, row.cells)) else row


def _fit(rows: list[Row]) -> tuple[bool, float, int]:
    """How well a separator makes a table of the rows. The best one is the greatest."""
    if not rows:
        return False, 0, 0
    width = len((_header_below_title(rows) or rows[0]).cells)
    if width == 1 or (len(rows[0].cells) == 1 and not _has_title(rows)):
        return False, 0, 0
    return True, sum(1 < len(row.cells) <= width for row in rows) / len(rows), width


def _has_title(rows: list[Row]) -> bool:
    """Whether the rows above the header are set off from it by an empty row, or are lone cells above real data."""
    if (header := _header_below_title(rows)) is None:
        return False
    at = rows.index(header)
    above, below = rows[:at], rows[at + 1 :]
    if header.line > above[-1].line + 1 + sum(cell.count("\n") for cell in above[-1].cells):
        return True
    return all(len(row.cells) == 1 for row in above) and any(_is_data(cell) for row in below for cell in row.cells)


def _find_header(rows: list[Row]) -> Row:
    header = _header_below_title(rows)
    if header is None or _has_title(rows):
        return header or rows[0]
    first = rows[0]
    raise DataError(
        f"line {header.line} fills {len(header.cells)} cells, more than line {first.line} has names for: "
        f"{show(first.cells)}. Pass header_line={header.line} or header_line={first.line} to say which is the header."
    )


def _names(cells: list[str], line: int) -> list[str]:
    if len(cells) > MAX_COLUMNS:
        raise DataError(f"line {line}: the header has more than {MAX_COLUMNS:,} columns. Check the line ends.")
    names = [unguard(cell).strip() or f"column_{number}" for number, cell in enumerate(cells, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f'line {line}: the header names "{name}" {count} times. Give each column its own name.')
    return names
