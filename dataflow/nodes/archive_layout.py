"""The layout of an archive, and what may be read from one.

It is a zip file. Its manifest lists the nodes, data nodes first. The records of the node at position N are in
`N/records.jsonl`, and the bytes of its files in `N/0`, `N/1` and so on. No name in the zip is ever used as a path.
"""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from datetime import date
from pathlib import Path, PurePath
from typing import IO, Any

from dataflow import settings
from dataflow.errors import DataError
from dataflow.records.extended_json import check_values, from_json, to_json
from dataflow.records.limits import MAX_VALUES
from dataflow.records.values import Record
from dataflow.stores.formats.packing import check_member, check_unpacked
from dataflow.stores.formats.text import MAX_RECORD_CHARACTERS

FORMAT = 1
MANIFEST = "manifest.json"
RECORDS = "records.jsonl"
_CODE_SUFFIXES = (".py", ".pyc", ".pth", ".so", ".dylib")  # merely by being there, these can come to be imported


def project_folder() -> Path:
    project = settings.project()
    return (project.folder or project.working_folder).resolve()


def is_for_data(path: PurePath) -> bool:
    """Whether a path stays below its folder, and names nothing hidden, no code and no settings."""
    hidden = any(part.startswith(".") for part in path.parts)
    special = path.name.lower() == settings.FILE_NAME or path.suffix.lower() in _CODE_SUFFIXES
    return bool(path.parts) and not (path.is_absolute() or hidden or special)


def as_line(value: Any) -> bytes:
    return _checked(to_json(value).encode("utf-8", "backslashreplace") + b"\n")


def record_line(record: Record) -> bytes:
    """The record, then the names of its dates, which Extended JSON does not tell from datetimes."""
    return as_line([record, *(name for name, value in record.items() if type(value) is date)])


def read_records(stream: IO[bytes]) -> Iterator[Record]:
    for record, *dates in _values(stream):
        yield {**record, **{name: record[name].date() for name in dates}}


def read_manifest(archive: zipfile.ZipFile, path: Path) -> Record:
    """The manifest, once the archive is known to be of a size and a format that can be read."""
    for member in archive.infolist():
        check_member(member)
    check_unpacked(path, sum(member.file_size for member in archive.infolist()))
    with archive.open(MANIFEST) as stream:
        manifest: Record = next(_values(stream), {})
    if manifest["format"] != FORMAT:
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
