"""JSON files: an array of objects, or objects one after another."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import IO

from dataflow.errors import DataError
from dataflow.records.batches import Read
from dataflow.records.extended_json import (
    DECODER,
    TOO_DEEP,
    check_depth,
    check_values,
    most_values,
    to_json,
    to_json_lines,
)
from dataflow.records.limits import MAX_VALUES
from dataflow.records.values import Record, show
from dataflow.stores.formats import text
from dataflow.stores.formats.packing import Source

_next_token = re.compile(r"[^ \t\r\n]").search
_LONGEST_TOKEN = 16  # an error this near the end of the buffer may be only a token cut in two


def read(source: Source, encoding: str | None = None, may_be_empty: bool = True) -> Iterator[Record]:
    """The objects of the file, however they are spread over lines. No text at all is JSON Lines, but not JSON."""
    with closing(text.blocks(source, encoding)) as blocks:
        scanner = _Scanner(blocks)
        if not may_be_empty and not scanner.peek():
            raise DataError("it is empty, which is no JSON. Fetch it again, or write [] for no records.")
        if not scanner.skip("["):
            while scanner.peek():
                yield scanner.record()
            return
        while not scanner.skip("]"):
            yield scanner.record()
            if not scanner.skip(",") and scanner.peek() != "]":
                raise scanner.unexpected('"," or "]"')
        if scanner.peek():
            raise scanner.unexpected("nothing after the array")


class _Scanner:
    """Walks through JSON text, and holds little more of it than one record."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._buffer = ""
        self._at = 0
        self._lines_dropped = 0

    def peek(self) -> str:
        """The next character that is not white space. Empty at the end."""
        while not (token := _next_token(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._extend():
                return ""
        self._at = token.start()
        return token[0]

    def skip(self, token: str) -> bool:
        found = self.peek() == token
        self._at += found
        return found

    def record(self) -> Record:
        if self.peek() != "{":
            raise self.unexpected("an object")
        while True:
            try:
                record, end = DECODER.raw_decode(self._buffer, self._at)
                check_depth(record, self._buffer, self._at, end)
                if end - self._at > MAX_VALUES:
                    check_values(self._buffer[self._at : end])
            except json.JSONDecodeError as error:
                cut = len(self._buffer) - error.pos < _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if cut and self._extend():
                    continue
                self._at = error.pos
                raise DataError(
                    f"line {self._line()}: invalid JSON at {self._excerpt()} ({error.msg.removesuffix(' at')}). "
                    "Correct it, or export the file again."
                ) from None
            except RecursionError:
                raise DataError(f"line {self._line()}: {TOO_DEEP}") from None
            except (DataError, ValueError) as error:
                raise DataError(f"line {self._line()}: {error}") from None
            if type(record) is not dict:
                raise self.unexpected("an object with fields")
            self._at = end
            return record

    def unexpected(self, wanted: str) -> DataError:
        return DataError(
            f"line {self._line()}: expected {wanted}, but found {self._excerpt()}. "
            "The file must be an array of objects, or hold one object a line, with no comments."
        )

    def _extend(self) -> bool:
        """Doubles the unread text, so that a long record is parsed only a few times. False at the end.

        It stops short of that where parsing the text would go far past a limit.
        """
        pieces = [unread := self._buffer[self._at :]]
        if len(unread) > text.MAX_RECORD_CHARACTERS:
            raise text.too_long(self._line())
        try:
            check_values(unread)
        except DataError as error:
            raise DataError(f"line {self._line()}: {error}") from None
        missing, values = min(len(unread), text.MAX_RECORD_CHARACTERS - len(unread)), 0
        while missing >= 0 and values < MAX_VALUES // 2 and (block := next(self._blocks, "")):
            pieces.append(block)
            missing -= len(block)
            values += most_values(block) if len(unread) > MAX_VALUES // 2 else 0
        if len(pieces) > 1:
            self._lines_dropped = self._line() - 1
            self._buffer, self._at = "".join(pieces), 0
        return len(pieces) > 1

    def _line(self) -> int:
        return self._lines_dropped + self._buffer.count("\n", 0, self._at) + 1

    def _excerpt(self) -> str:
        excerpt = self._buffer[self._at : self._at + 40].strip().partition("\n")[0]
        return show(excerpt) if excerpt else "the end of the file"


def write_lines(stream: IO[bytes], read: Read, fields: Sequence[str] | None) -> int:
    """Writes one object a line."""
    count = 0
    for lines in _encoded(read, fields):
        stream.write(b"\n".join(lines) + b"\n")
        count += len(lines)
    return count


def write_array(stream: IO[bytes], read: Read, fields: Sequence[str] | None) -> int:
    """Writes one array, with an object on each line."""
    count = 0
    for lines in _encoded(read, fields):
        stream.write((b",\n" if count else b"[\n") + b",\n".join(lines))
        count += len(lines)
    stream.write(b"\n]\n" if count else b"[]\n")
    return count


def _encoded(read: Read, fields: Sequence[str] | None) -> Iterator[list[bytes]]:
    number = 0
    for batch in filter(None, read()):
        if fields is not None:
            batch = [{name: record[name] for name in fields if name in record} for record in batch]
        try:
            lines = to_json_lines(batch)
        except DataError:
            for at, record in enumerate(batch, number + 1):
                try:
                    to_json(record)
                except DataError as error:
                    raise DataError(f"record {at}{_bad_field(record)}: {error}") from None
            raise
        if len(longest := max(lines, key=len)) > text.MAX_RECORD_CHARACTERS:
            raise text.too_long_to_write(number + lines.index(longest) + 1)
        number += len(lines)
        # UTF-8 cannot hold half a surrogate pair, and Python's escape for one is also JSON's.
        yield [line.encode("utf-8", "backslashreplace") for line in lines]


def _bad_field(record: Record) -> str:
    for name, value in record.items():
        try:
            to_json({name: value})
        except DataError:
            return f', field "{name}"'
    return ""
