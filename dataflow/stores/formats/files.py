"""Reads and writes a file of records, in the format that its suffix names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from dataflow.errors import DataError, DataflowError, UsageError, did_you_mean
from dataflow.records.values import Record
from dataflow.stores.formats import csv_options, csv_reader, csv_writer, json_files, parquet, text
from dataflow.stores.formats.packing import Batches, Source, publish, unpacked_name


class Format(NamedTuple):
    """`read(source, **options)` gives records. `write(stream, read, fields)` counts them and leaves `stream` open."""

    read: Callable[..., Iterator[Record]]
    write: Callable[[IO[bytes], Batches, Sequence[str] | None], int]
    options: Sequence[str] = ()
    estimate: Callable[[Source], tuple[int, int]] = text.estimate


FORMATS = {
    ".csv": Format(partial(csv_reader.read, ","), partial(csv_writer.write, ","), csv_options.NAMES),
    ".tsv": Format(partial(csv_reader.read, "\t"), partial(csv_writer.write, "\t"), csv_options.NAMES),
    ".json": Format(json_files.read, json_files.write_array, ["encoding"]),
    ".jsonl": Format(json_files.read, json_files.write_lines, ["encoding"]),
    ".ndjson": Format(json_files.read, json_files.write_lines, ["encoding"]),
    ".parquet": Format(parquet.read, parquet.write, (), parquet.estimate),
}


def read_records(
    path: str | os.PathLike[str], schema: Mapping[str, str] | None = None, format: str | None = None, **options: Any
) -> Iterator[Record]:
    """The file's records, lazily and in bounded memory. An option that is None counts as not given."""
    source = Source(Path(path).expanduser())
    kind = _format_of(source.name, source.path, format)
    options = _given(source.path, kind, options)
    if schema and "types" in kind.options:
        options["schema"] = schema
    return _naming(source.path, kind.read(source, **options))


def write_records(
    path: str | os.PathLike[str], read: Batches, fields: Sequence[str] | None = None, format: str | None = None
) -> int:
    """Writes the file whole or not at all, and returns the number of records.

    `read` may be called more than once, and must give the same batches each time. `fields` are top-level names.
    """
    target = Path(path).expanduser()
    kind = _format_of(unpacked_name(target), target, format)
    with publish(target) as stream:
        return kind.write(stream, read, fields)


def named_format(path: Path, format: str | None) -> Format | None:
    """The format that is given, else that of the suffix, if any. No I/O."""
    if format is None:
        return FORMATS.get(Path(unpacked_name(path)).suffix.lower())
    if f".{format}" not in FORMATS:
        raise UsageError(f'"{format}" is not a format. Formats: {", ".join(suffix[1:] for suffix in FORMATS)}.')
    return FORMATS[f".{format}"]


def check_options(path: Path, format: str | None, options: Mapping[str, Any]) -> None:
    """Raises what `read_records` would about its options, as far as the name tells. No I/O."""
    csv_options.Options(**_given(path, named_format(path, format) or FORMATS[".csv"], options))


def estimate(path: Path, format: str | None) -> tuple[int, int]:
    """About how many records the file holds, and their size in bytes. Zeros for a file that cannot be read."""
    try:
        source = Source(path)
        return _format_of(source.name, path, format).estimate(source)
    except (DataflowError, OSError):
        return 0, 0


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
    if kind := named_format(path, format) if format else FORMATS.get(Path(name).suffix.lower()):
        return kind
    raise UsageError(
        f'{path}: the name "{name}" gives no known format. End it in {", ".join(FORMATS)}, '
        "followed by .gz or .zip if it is packed. A FileNode also takes `format`, and gives any file's `path`."
    )


def _naming(path: Path, records: Iterator[Record]) -> Iterator[Record]:
    try:
        yield from records
    except (DataError, UsageError) as error:
        raise type(error)(f"{path}: {error}") from error.__cause__
