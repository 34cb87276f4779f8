"""Reads and writes a file of records, in the format that its suffix names."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from dataflow.errors import DataError, DataflowError, UsageError, did_you_mean
from dataflow.records.batches import Read
from dataflow.records.values import Record
from dataflow.stores import extensions
from dataflow.stores.formats import json_files, lines, ltsv, parquet, parquet_writer, rails, text
from dataflow.stores.formats.csv import options as csv_options
from dataflow.stores.formats.csv import reader as csv_reader
from dataflow.stores.formats.csv import writer as csv_writer
from dataflow.stores.formats.packing import Source, Span, unpacked_name
from dataflow.stores.formats.publishing import publish

_ENTRY_POINTS = "dataflow.formats"


class Format(NamedTuple):
    """`read(source, **options)` gives records. `write(stream, read, fields)` counts them and leaves `stream` open.

    `by_lines` says that `read` also works on any run of whole lines, so that workers can share one file.
    `by_columns` says that it works on any span, and takes the `fields` that are wanted.
    """

    read: Callable[..., Iterator[Record]]
    write: Callable[[IO[bytes], Read, Sequence[str] | None], int] | None = None
    options: Sequence[str] = ()
    estimate: Callable[[Source], tuple[int, int]] = text.estimate
    by_lines: bool = False
    by_columns: bool = False


FORMATS = {
    **{
        f".{name}": Format(partial(csv_reader.read, separator), partial(csv_writer.write, separator), csv_options.NAMES)
        for name, separator in csv_options.SEPARATORS.items()
    },
    ".json": Format(partial(json_files.read, may_be_empty=False), json_files.write_array, ["encoding"]),
    ".jsonl": Format(json_files.read, json_files.write_lines, ["encoding"]),
    ".ndjson": Format(json_files.read, json_files.write_lines, ["encoding"]),
    ".parquet": Format(parquet.read, parquet_writer.write, (), parquet.estimate, by_columns=True),
    ".ltsv": Format(ltsv.read, None, ["encoding"], by_lines=True),
    ".lines": Format(lines.read, None, ["encoding"], by_lines=True),
    ".rails": Format(rails.read, None, ["encoding"], partial(text.estimate, marks=(b"Started ",)), by_lines=True),
}


def read_records(
    path: str | os.PathLike[str], schema: Mapping[str, str] | None = None, format: str | None = None, **options: Any
) -> Iterator[Record]:
    """The file's records, lazily and in bounded memory. An option that is None counts as not given."""
    return read_source(Source(Path(path).expanduser()), schema, format=format, **options)


def read_source(
    source: Source,
    schema: Mapping[str, str] | None = None,
    fields: Sequence[str] | None = None,
    /,
    format: str | None = None,
    own: bool = False,
    **options: Any,
) -> Iterator[Record]:
    """The records have at least the paths in `fields`. An `own` file came from `write_records`."""
    kind = _format_of(source.name, source.path, format)
    options = _given(source.path, kind, options)
    if schema and "types" in kind.options:
        options["schema"] = schema
    if own and kind.options is csv_options.NAMES:
        options["own"] = True
    if kind.by_columns:
        options["fields"] = fields
    return naming(source, partial(kind.read, **options))


def write_records(
    path: str | os.PathLike[str], read: Read, fields: Sequence[str] | None = None, format: str | None = None
) -> int:
    """Writes the file whole or not at all, and returns the number of records.

    `read` may be called more than once, and must give the same batches each time. `fields` are top-level names.
    """
    target = Path(path).expanduser()
    kind = named_format(target, format)
    if kind is None or kind.write is None:
        problem = "its format can only be read" if kind else "its name gives no known format"
        suffixes = ", ".join(suffix for suffix, each in FORMATS.items() if each.write)
        raise UsageError(f"{target}: {problem}. End it in {suffixes}, followed by .gz or .zip to pack it.")
    with publish(target) as stream:
        return kind.write(stream, read, fields)


def named_format(path: Path, format: str | None) -> Format | None:
    """The format that is given, else that of the suffix, if any. It does not open the file."""
    if format is None:
        return _by_suffix(Path(unpacked_name(path)).suffix.lower())
    if kind := _by_suffix(f".{format}"):
        return kind
    names = [*(suffix[1:] for suffix in FORMATS), *extensions.offered(_ENTRY_POINTS)]
    raise UsageError(f'"{format}" is not a format. Formats: {", ".join(names)}. Install the package of any other.')


def is_parquet(path: Path, options: Mapping[str, Any]) -> bool:
    return (options.get("format") or path.suffix.lower()[1:]) == "parquet"


def check_options(path: Path, format: str | None, options: Mapping[str, Any]) -> None:
    """Raises what `read_records` would about its options, as far as the name tells. No I/O."""
    csv_options.Options(**_given(path, named_format(path, format) or FORMATS[".csv"], options))


def estimate(path: Path, format: str | None, span: Span | None = None) -> tuple[int, int]:
    """About how many records the file holds, and their size in bytes. Zeros for a file that cannot be read."""
    try:
        source = Source(path, span)
        return _format_of(source.name, path, format).estimate(source)
    except (DataflowError, OSError):
        return 0, 0


def cutter(path: Path, format: str | None, encoding: str | None) -> Callable[[int], int] | None:
    """What gives the place for a cut near an offset, if the file can be read in spans."""
    kind = named_format(path, format)
    if not kind or unpacked_name(path) != path.name:
        return None
    if kind.by_lines and text.has_plain_line_ends(Source(path), encoding):
        return partial(text.next_line, path)
    return (lambda offset: offset) if kind.by_columns else None


def _by_suffix(suffix: str) -> Format | None:
    if suffix in FORMATS or suffix[1:] not in extensions.offered(_ENTRY_POINTS):
        return FORMATS.get(suffix)
    if not isinstance(kind := extensions.load(_ENTRY_POINTS, suffix[1:]), Format):
        raise UsageError(f'the entry point of the format "{suffix[1:]}" must name a dataflow.extending.Format.')
    return kind


def _given(path: Path, kind: Format, options: Mapping[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in kind.options:
            raise UsageError(
                f'{path}: "{name}" is not an option of this format, which takes '
                f"{', '.join(kind.options) or 'none'}.{did_you_mean(name, kind.options)}"
            )
    return given


def _format_of(name: str, path: Path, format: str | None) -> Format:
    if kind := named_format(path, format) if format else _by_suffix(Path(name).suffix.lower()):
        return kind
    raise UsageError(
        f'{path}: the name "{name}" gives no known format. End it in {", ".join(FORMATS)}, '
        "followed by .gz or .zip if it is packed. A FileNode also takes `format`, and gives any file's `path`."
    )


def naming(source: Source, read: Callable[[Source], Iterator[Record]]) -> Iterator[Record]:
    """What `read` gives, with the file's name in any error."""
    try:
        yield from read(source)
    except (DataError, UsageError) as error:
        if source.span:  # only a read from the start can number the line
            deque(naming(source.whole(), read), maxlen=0)
        raise type(error)(f"{source.path}: {error}") from error.__cause__
