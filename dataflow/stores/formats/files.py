"""Reads and writes a file of records, in the format that its suffix names."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from dataflow.errors import DataError, UsageError, did_you_mean
from dataflow.records.values import Record
from dataflow.stores.formats import csv_options, csv_reader, csv_writer, json_files, parquet
from dataflow.stores.formats.packing import Batches, Source, publish, unpacked_name


class Format(NamedTuple):
    """`read(source, **options)` gives records. `write(stream, read, fields)` counts them and leaves `stream` open."""

    read: Callable[..., Iterator[Record]]
    write: Callable[[IO[bytes], Batches, Sequence[str] | None], int]
    options: Sequence[str] = ()


FORMATS = {
    ".csv": Format(partial(csv_reader.read, ","), partial(csv_writer.write, ","), csv_options.NAMES),
    ".tsv": Format(partial(csv_reader.read, "\t"), partial(csv_writer.write, "\t"), csv_options.NAMES),
    ".json": Format(json_files.read, json_files.write_array, ["encoding"]),
    ".jsonl": Format(json_files.read, json_files.write_lines, ["encoding"]),
    ".ndjson": Format(json_files.read, json_files.write_lines, ["encoding"]),
    ".parquet": Format(parquet.read, parquet.write),
}


def read_records(
    path: str | os.PathLike[str], schema: Mapping[str, str] | None = None, **options: Any
) -> Iterator[Record]:
    """The file's records, lazily and in bounded memory. An option that is None counts as not given."""
    source = Source(Path(path).expanduser())
    kind = _format_of(source.name, source.path)
    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        if name not in kind.options:
            raise UsageError(
                f'{source.path}: "{name}" is not an option of this format, which takes '
                f"{', '.join(kind.options) or 'none'}.{did_you_mean(name, kind.options)}"
            )
    if schema and "types" in kind.options:
        options["schema"] = schema
    return _naming(source.path, kind.read(source, **options))


def write_records(path: str | os.PathLike[str], read: Batches, fields: Sequence[str] | None = None) -> int:
    """Writes the file whole or not at all, and returns the number of records.

    `read` may be called more than once, and must give the same batches each time. `fields` are top-level names.
    """
    target = Path(path).expanduser()
    kind = _format_of(unpacked_name(target), target)
    with publish(target) as stream:
        return kind.write(stream, read, fields)


def _format_of(name: str, path: Path) -> Format:
    if kind := FORMATS.get(Path(name).suffix.lower()):
        return kind
    raise UsageError(
        f'{path}: the name "{name}" gives no known format. End it in {", ".join(FORMATS)}, '
        "followed by .gz or .zip if it is packed."
    )


def _naming(path: Path, records: Iterator[Record]) -> Iterator[Record]:
    try:
        yield from records
    except (DataError, UsageError) as error:
        raise type(error)(f"{path}: {error}") from error.__cause__
