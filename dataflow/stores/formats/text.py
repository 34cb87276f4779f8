"""A file's bytes as text."""

from __future__ import annotations

import codecs
import io
import json
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

from dataflow.errors import DataError, UsageError
from dataflow.stores.formats.packing import Source

MAX_RECORD_CHARACTERS = 2**26  # four times what MongoDB can hold
MAX_COLUMNS = 100_000  # a spreadsheet holds 16,384
_BLOCK = 2**16


def blocks(source: Source, encoding: str | None) -> Generator[str, None, None]:
    """The text in short pieces, with its line ends as they are and no byte-order mark.

    Without `encoding` it must be UTF-8, UTF-16 or UTF-32. Any other is only suggested, never assumed: a guess
    takes "São" in cp1252 for "Săo", and even valid UTF-8 for something else.
    """
    with closing(_numbered_blocks(source, encoding)) as numbered:
        yield from (block for _, block in numbered)


def _numbered_blocks(source: Source, encoding: str | None) -> Generator[tuple[int, str], None, None]:
    with source.open() as stream:
        data = stream.read(_BLOCK)
        is_inside = bool(source.span and source.span[0])
        encoding = encoding or ("utf-8" if is_inside else json.detect_encoding(data))
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except (LookupError, TypeError):
            raise UsageError(f'encoding={encoding!r} is unknown. Use a name such as "utf-8" or "cp1252".') from None
        decoder = codecs.getincrementaldecoder(encoding)()
        line, mark = 1, "" if is_inside else "\ufeff"
        while True:
            try:
                block = decoder.decode(data, final=not data).removeprefix(mark)
            except UnicodeError as error:
                raise _undecodable(error, encoding, data, line) from None
            if block:
                yield line, block
            if not data:
                return
            data, line, mark = stream.read(_BLOCK), line + block.count("\n"), ""


def whole_lines(source: Source, encoding: str | None) -> Iterator[tuple[int, str]]:
    """The text in pieces of whole lines that each end in a bare line feed, after the number of each one's first."""
    length = 0
    begun: list[str] = []
    for number, block in _numbered_blocks(source, encoding):
        if end := block.rfind("\n") + 1:
            lines = "".join([*begun, block[:end]])
            yield number, lines.replace("\r\n", "\n") if "\r" in lines else lines
            length, begun = 0, []
        begun.append(block[end:])
        if (length := length + len(block) - end) > MAX_RECORD_CHARACTERS:
            raise too_long(number)
    if length:
        yield number + block.count("\n"), "".join(begun) + "\n"


def next_line(path: Path, offset: int) -> int:
    """Where the first line after the offset starts, in a file with plain line ends."""
    with path.open("rb") as stream:
        stream.seek(offset)
        while (piece := stream.readline(_BLOCK)) and not piece.endswith(b"\n"):
            pass
        return stream.tell()


def has_plain_line_ends(source: Source, encoding: str | None) -> bool:
    """Whether a line feed's byte ends a line wherever it stands, so that the text can be cut there."""
    with source.open() as stream:
        encoding = encoding or json.detect_encoding(stream.read(4)).removesuffix("-sig")
    try:
        return "\n".encode(encoding) == b"\n"
    except LookupError:  # the read says so
        return False


def _undecodable(error: UnicodeError, encoding: str, data: bytes, line: int) -> DataError:
    from charset_normalizer import from_bytes

    found = data[:20]
    if isinstance(error, UnicodeDecodeError):
        line += error.object.count(b"\n", 0, error.start)
        found = error.object[max(error.start - 10, 0) : error.end + 10]
    guess = from_bytes(data.rpartition(b"\n")[0] or data).best()
    hint = f' The bytes also fit "{guess.encoding}".' if guess and guess.encoding != "cp1252" else ""
    return DataError(
        f"line {line}: {found!r} is not {encoding} text. Save the file as UTF-8, or pass its encoding: "
        f'Excel in Western Europe and the Americas uses encoding="cp1252".{hint}'
    )


def estimate(source: Source, marks: tuple[bytes, ...] = (b"\n", b"\r", b"},")) -> tuple[int, int]:
    """About how many records the text holds, going by the commonest of the `marks` in its start, and its size."""
    with source.open() as stream:
        sample = stream.read(_BLOCK)
    size = source.size if len(sample) == _BLOCK else len(sample)
    return max(1, *map(sample.count, marks)) * size // max(1, len(sample)), size


def too_long(line: int) -> DataError:
    """The error for a record that is past the limit."""
    return DataError(
        f"line {line}: a record is longer than {MAX_RECORD_CHARACTERS:,} characters. "
        "Split it, or look for a quote that is never closed."
    )


def too_long_to_write(number: int) -> DataError:
    """The same for a record that could not be read back."""
    return DataError(f"record {number} is longer than {MAX_RECORD_CHARACTERS:,} characters. Split it, or use Parquet.")
