"""The layout of an archive, and what may be read from one.

It is a zip file. Its manifest lists the nodes, data nodes first. The records of the node at position N are in
`N/records.jsonl`, or as BSON documents end to end in `N/records.bson`. The bytes of its files are in `N/0`, `N/1` and
so on. No name in the zip is ever used as a path.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator
from datetime import date
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, Any

from dataflow import settings
from dataflow.errors import DataError
from dataflow.records.extended_json import check_values, from_json, to_json_lines
from dataflow.records.limits import MAX_VALUES
from dataflow.records.values import Record
from dataflow.stores.formats.packing import check_member, check_unpacked
from dataflow.stores.formats.text import MAX_RECORD_CHARACTERS
from dataflow.stores.mongodb import carried

FORMAT = 2  # format 1 has no BSON
MANIFEST = "manifest.json"
RECORDS, DOCUMENTS = "records.jsonl", "records.bson"
_LARGEST_DOCUMENT = 16 * 2**20
_CODE_SUFFIXES = (".py", ".pyc", ".pth", ".so", ".dylib")  # merely by being there, these can come to be imported


def project_folder() -> Path:
    project = settings.project()
    return (project.folder or project.working_folder).resolve()


def is_for_data(path: PurePath) -> bool:
    """Whether a path stays below its folder, and names nothing hidden, no code and no settings."""
    hidden = any(part.startswith(".") for part in path.parts)
    special = path.name.lower() == settings.FILE_NAME or path.suffix.lower() in _CODE_SUFFIXES
    return bool(path.parts) and not (path.is_absolute() or hidden or special)


def as_lines(values: list[Any]) -> bytes:
    return b"".join([_checked(f"{line}\n".encode("utf-8", "backslashreplace")) for line in to_json_lines(values)])


def record_lines(records: list[Record]) -> bytes:
    """Each record, then the names of its dates, which Extended JSON does not tell from datetimes."""
    if date not in set(map(type, chain.from_iterable(map(dict.values, records)))):
        return as_lines([[record] for record in records])
    return as_lines([[each, *(name for name, value in each.items() if type(value) is date)] for each in records])


def read_records(stream: IO[bytes]) -> Iterator[Record]:
    for record, *dates in _values(stream):
        yield {**record, **{name: record[name].date() for name in dates}} if dates else {**record}


def read_documents(stream: Any) -> Iterator[Record]:
    """Carried records. The server checks each as it stores it."""
    stream = io.BufferedReader(stream, 2**20)
    while header := stream.read(4):
        size = int.from_bytes(header, "little") - 4
        if not 0 < size <= _LARGEST_DOCUMENT or len(body := stream.read(size)) < size:
            raise ValueError("a record has a wrong size")
        yield carried.unopened(body)


def read_manifest(archive: zipfile.ZipFile, path: Path) -> Record:
    """The manifest, once the archive is known to be of a size and a format that can be read."""
    for member in archive.infolist():
        check_member(member)
    check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    with archive.open(MANIFEST) as stream:
        manifest: Record = next(_values(stream), {})
    if manifest["format"] not in (1, FORMAT):
        raise DataError(f"{path} has format {manifest['format']}, and this dataflow reads {FORMAT}. Upgrade dataflow.")
    return manifest


def _values(stream: IO[bytes]) -> Iterator[Any]:
    while line := stream.readline(MAX_RECORD_CHARACTERS + 1):
        yield from_json(_checked(line).decode())


def _checked(line: bytes) -> bytes:
    if len(line) > MAX_RECORD_CHARACTERS:
        raise DataError(f"a record, or all the definitions, take more than {MAX_RECORD_CHARACTERS:,} bytes.")
    if len(line) > MAX_VALUES:
        check_values(line.decode())
    return line
