"""Writes a file in a hidden folder beside it, then renames it into place."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from dataflow.errors import DataChanged, UsageError
from dataflow.records.batches import Batches, enlarged, rare_collection
from dataflow.records.packing import pack, pack_arrow, pack_for_arrow
from dataflow.records.query import Query
from dataflow.records.schema import check_records
from dataflow.stores.evaluated import Spooled
from dataflow.stores.files.matches import identity_of
from dataflow.stores.files.snapshot import FileSnapshot
from dataflow.stores.formats import parquet_writer
from dataflow.stores.formats.files import is_parquet, write_records
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.spool import write_chunks
from dataflow.stores.staging import Staging, Written


class FileStaging(Staging):
    """Only the lease's holder makes the folder. Once the next holder has removed it, nothing is left to rename."""

    def __init__(self, path: Path, reading: Mapping[str, Any], schema: Mapping[str, str]) -> None:
        self.token = secrets.token_hex(8)
        self._target = Path(os.path.realpath(path))  # a link keeps pointing at the file
        self._folder = self._target.with_name(_prefix(self._target) + self.token)
        self.ready = self._folder / "ready" / path.name
        self._reading, self._schema, self._identity = reading, schema, ""
        self._is_parquet = is_parquet(path, reading)
        if self._target.exists() and not self._target.is_file():
            raise UsageError(f"{path} is not a regular file. Give the path of a file.")
        try:
            self._folder.mkdir(0o700, parents=True)
            self.ready.parent.mkdir()
        except OSError as error:
            raise UsageError(f"{path} cannot be written: {error.strerror}.") from error

    def write(self, batches: Batches, part: int = 0) -> Written:
        def checked() -> Batches:
            for batch in enlarged(batches):
                check_records(batch, self._schema)
                yield batch

        return self._spool(checked(), pack_for_arrow if self._is_parquet else pack, part)

    def copy(self, source: Snapshot, query: Query) -> Written | None:
        as_it_is = self._is_parquet and not self._schema
        batches = source.picked(query) if as_it_is and isinstance(source, FileSnapshot) else None
        return self._spool(batches, pack_arrow, 0) if batches else None

    def _spool(self, batches: Batches, packed: Callable[[Any], bytes], part: int) -> Written:
        with self._unless_taken_over():
            chunks = write_chunks(str(self._folder / str(part)), batches, packed)
        digest = xxhash.xxh3_128_intdigest(repr([part, *(chunk.digest for chunk in chunks)]).encode())
        return Written(sum(chunk.rows for chunk in chunks), digest, digest, self.token, (part, chunks))

    def written_elsewhere(self, batches: Batches) -> Written:
        """Takes the file that a program has left at `ready`, byte for byte. `batches` are its records, for checks."""
        with self._unless_taken_over(), self.ready.open("rb") as file:
            os.fsync(file.fileno())
        digest = int(identity_of([(self.ready.name, self.ready)]), 16)
        return self.write(batches)._replace(unordered_digest=digest, ordered_digest=digest)

    def snapshot(self, written: Sequence[Written]) -> Spooled:
        return Spooled.over([chunk for _, chunks in sorted(each.notes for each in written) for chunk in chunks])

    def read_back(self, written: Sequence[Written]) -> FileSnapshot:
        self.seal(written, "", None)
        return FileSnapshot.take({self.ready.name: self.ready}, self._schema, None, self._reading)

    def repeats(self, written: Sequence[Written], ordered: bool, unknown: bool) -> bool:
        return (
            unknown
            and self._target.exists()
            and self.seal(written, "", None) == identity_of([(self.ready.name, self._target)])
        )

    def seal(self, written: Sequence[Written], version_before: str, rows_before: int | None) -> str:
        with self._unless_taken_over(), rare_collection():
            records = self.snapshot(written)
            if not (
                self.ready.exists() or (self._is_parquet and parquet_writer.write_packed(self.ready, records.chunks))
            ):
                write_records(self.ready, records.scan, format=self._reading.get("format"))
        self._identity = identity_of([(self.ready.name, self.ready)])
        return self._identity

    def swap(self, version_before: str) -> str:
        with self._unless_taken_over():
            with suppress(FileNotFoundError):
                shutil.copymode(self._target, self.ready)
            self.ready.replace(self._target)
        self.discard()
        return f"{self._identity}/{version_before.partition('/')[2]}"

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    @contextmanager
    def _unless_taken_over(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UsageError):
            if not self.ready.parent.is_dir():
                raise DataChanged("another run took over while this one was paused. Nothing was changed.") from None
            raise


def drop_stagings(path: Path) -> None:
    target = Path(os.path.realpath(path))
    for folder in target.parent.glob(_prefix(target) + "*"):
        shutil.rmtree(folder, ignore_errors=True)


def _prefix(target: Path) -> str:
    return f".dataflow-{xxhash.xxh3_64_hexdigest(os.fsencode(target.name))}-"
