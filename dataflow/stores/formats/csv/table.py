"""The table in a CSV file: its column names, and its cells as text."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain

from dataflow.errors import DataError
from dataflow.records.batches import head
from dataflow.records.limits import MAX_VALUES
from dataflow.records.values import show
from dataflow.stores.formats import text
from dataflow.stores.formats.csv.cells import Cells, from_regular_lines, from_rows
from dataflow.stores.formats.csv.formulas import unguard
from dataflow.stores.formats.csv.headless import looks_like_data
from dataflow.stores.formats.csv.layout import SEPARATORS, Row, find_header, find_separator, first_rows
from dataflow.stores.formats.csv.options import Options
from dataflow.stores.formats.csv.writer import NO_COLUMNS
from dataflow.stores.formats.packing import Source

_PIECE = 2**16  # characters, about, where lines are short
_SAMPLE_PIECES = 4
_BATCH_PIECES = 8
_BATCH_CELLS = 2**17
_every_line = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++").findall
_sep_line = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*[\r\n]*', re.IGNORECASE).fullmatch
_web_page = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|html[\s>]|error>)", re.IGNORECASE).match


class Table:
    """The cells of a file, which can be read more than once. One whose header is NO_COLUMNS has no `names`."""

    def __init__(self, source: Source, usual_separator: str, options: Options) -> None:
        # The limit belongs to the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), text.MAX_RECORD_CHARACTERS))
        self._source = source
        self._encoding = options.encoding
        self._separators = options.separator or SEPARATORS
        self._skipped = (options.header_line or 1) - 1
        self.short_rows = 0
        self.warnings: list[str] = []
        with closing(self._pieces()) as pieces:
            lines = _lines(pieces, _SAMPLE_PIECES)
            more = any(pieces)
        if not options.header_line and _web_page("".join(lines[:10])):
            raise DataError("it holds a web page, as a failed download does. Fetch it again.")
        separator = options.separator
        if lines and (stated := _sep_line(lines[0])):
            separator, lines, self._skipped = separator or stated[1], lines[1:], self._skipped + 1
        self._separators = self.separator = separator or find_separator(lines, usual_separator)
        rows = first_rows(lines, self.separator, self._skipped)
        if more and not rows:
            raise DataError(f"the first {len(lines):,} lines are empty. Remove them, or pass header_line=.")
        if not rows and not options.header_line and "".join(lines).strip() != NO_COLUMNS:
            raise DataError("it is empty, with not even a header. Fetch it again, or give it its header line.")
        known = options.header_line or options.own
        header = (rows[0] if known else find_header(rows)) if rows else Row(self._skipped + 1, [])
        if rows and header is not rows[0]:
            self.warnings.append(f"the header is on line {header.line}, and the lines above it were skipped.")
        if looks_like_data(header.cells) and not known:
            self.warnings.append(f"line {header.line} looks like data, but was taken as the header.")
        self._skipped = header.line - 1
        cells, self._padded = self._header() if rows else ([], False)
        if options.header_line and not cells:
            raise DataError(f"there is no header on line {options.header_line}. Correct header_line=.")
        self.names = _names(cells, header.line)
        self.unnamed = {name for name, cell in zip(self.names, cells, strict=True) if not cell.strip()}

    def batches(self) -> Iterator[tuple[Sequence[int], list[Cells]]]:
        """Some rows at a time: the line where each starts, and the cells of each column."""
        self.short_rows, self._line = 0, self._skipped + 1
        with closing(self._pieces()) as pieces:
            header = next(pieces, [])
            yield from self._any_rows(header, pieces, skip_first=True)
            count = _BATCH_PIECES * min(1 + len(self.names) // 50, 8)  # each column of a batch has a fixed cost
            while lines := _lines(pieces, count):
                if not self._padded and (cells := from_regular_lines(lines, self.separator, len(self.names))):
                    self._line += len(lines)
                    yield range(self._line - len(lines), self._line), cells
                else:
                    yield from self._any_rows(lines, pieces)

    def _any_rows(
        self, piece: list[str], following: Iterator[list[str]], skip_first: bool = False
    ) -> Iterator[tuple[Sequence[int], list[Cells]]]:
        """The rows of the piece, and of as many that follow as it takes for a row and a piece to end together."""
        width, first = len(self.names), self._line
        most = _BATCH_CELLS // width + 1
        null_record = '""' + self.separator * (width - 1)
        lines_given, characters, cells = len(piece), 0, 0  # the last two, since the last batch, bound it and any record

        def pieces() -> Iterator[list[str]]:
            nonlocal piece, lines_given, characters, cells
            yield piece
            while self._line < first + lines_given and (piece := next(following, [])):
                if characters > text.MAX_RECORD_CHARACTERS:
                    raise text.too_long(self._line)
                lines_given += len(piece)
                characters += sum(map(len, piece))
                if (cells := cells + "".join(piece).count(self.separator)) > MAX_VALUES:
                    raise _too_wide(self._line)
                yield piece

        lines: list[int] = []
        rows: list[list[str]] = []
        source = chain.from_iterable(pieces())
        reader = csv.reader(source, delimiter=self.separator, skipinitialspace=self._padded, strict=True)
        try:
            if skip_first:
                next(reader, None)
                self._line, characters, cells = first + reader.line_num, 0, 0
            for row in reader:
                if (
                    (len(row) == width and row[0].strip())
                    or self._mend(row, self._line)
                    or piece[reader.line_num - lines_given - 1].rstrip("\r\n") == null_record
                ):
                    lines.append(self._line)
                    rows.append(row)
                self._line = first + reader.line_num
                if characters or len(rows) == most:
                    if rows:
                        yield lines, from_rows(rows)
                    lines, rows, characters, cells = [], [], 0, 0
        except csv.Error as error:
            raise _bad_quote(self._line, error) from None
        if rows:
            yield lines, from_rows(rows)

    def _header(self) -> tuple[list[str], bool]:
        """The header's cells, and whether a space follows each separator."""
        with closing(self._pieces()) as pieces:
            lines = _lines(pieces, _SAMPLE_PIECES)
        try:
            cells = next(csv.reader(lines, delimiter=self.separator), [])
            padded = len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:])
            return next(csv.reader(lines, delimiter=self.separator, skipinitialspace=padded), []), padded
        except csv.Error as error:
            raise _bad_quote(self._skipped + 1, error) from None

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
                lines = _split_lines("".join(unfinished))
                if size > MAX_VALUES and max(map(lines[0].count, self._separators)) > MAX_VALUES:
                    raise _too_wide(seen + 1)
                unfinished = [lines.pop()] if block and not block.endswith("\n") else []
                size = sum(map(len, unfinished))
                if wanted := lines[max(self._skipped - seen, 0) :]:
                    yield wanted
                seen += len(lines)


def _split_lines(block: str) -> list[str]:
    # StringIO is the quicker, but takes four bytes for each character.
    return io.StringIO(block, newline="").readlines() if len(block) < 4 * _PIECE else _every_line(block)


def _lines(pieces: Iterator[list[str]], count: int) -> list[str]:
    """The lines of `count` pieces, or of fewer if some are long. Only a piece's first line can be."""
    taken, _ = head(pieces, lambda piece: max(len(piece[0]) // _PIECE, 1), count - 1)
    return list(chain.from_iterable(taken))


def _too_wide(line: int) -> DataError:
    return DataError(
        f"line {line}: a row holds more than {MAX_VALUES:,} separators. "
        "Check the line ends, and look for a quote that is never closed."
    )


def _bad_quote(line: int, error: csv.Error) -> DataError:
    return DataError(
        f"line {line}: a quote is never closed, or text follows it ({error}). "
        "Put the whole cell in quotes, and double each quote inside it."
    )


def _names(cells: list[str], line: int) -> list[str]:
    if len(cells) > text.MAX_COLUMNS:
        raise DataError(f"line {line}: the header has more than {text.MAX_COLUMNS:,} columns. Check the line ends.")
    names = [unguard(cell).strip() or f"column_{number}" for number, cell in enumerate(cells, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(f'line {line}: the header names "{name}" {count} times. Give each column its own name.')
    return names
