"""Reads one version of some files."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from dataflow.errors import DataChanged, DataError, DataflowError
from dataflow.records.batches import WARM, cut
from dataflow.records.query import Query
from dataflow.records.schema import check_records
from dataflow.records.values import Record
from dataflow.stores.evaluated import EvaluatedSnapshot
from dataflow.stores.files.headers import header, refuse_respelt
from dataflow.stores.files.matches import identity_of
from dataflow.stores.formats import parquet
from dataflow.stores.formats.files import cutter, estimate, is_parquet, naming, read_source
from dataflow.stores.formats.packing import Source, Span
from dataflow.stores.snapshot import Snapshot

_TICK_SECONDS = 0.011  # the kernel's clock for files may be this coarse


class Stamp(NamedTuple):
    """Any write moves `changed`, which, unlike the time of modification, no program can set back."""

    changed: int
    inode: int
    size: int

    @classmethod
    def of(cls, path: Path) -> Stamp:
        try:
            found = os.stat(path)
        except OSError:
            return cls(0, 0, 0)
        return cls(found.st_ctime_ns, found.st_ino, found.st_size)


class File(NamedTuple):
    name: str
    path: Path
    stamp: Stamp
    span: Span | None = None  # in a part of a snapshot, its share of the file

    @property
    def length(self) -> int:
        return self.span[1] - self.span[0] if self.span else self.stamp.size

    def cut_at(self, offsets: Sequence[int], place: Callable[[int], int]) -> list[File]:
        """Consecutive pieces, cut at the `place` for each offset from this one's start."""
        start, stop = self.span or (0, self.stamp.size)
        bounds = {start, stop, *(min(place(start + offset), stop) for offset in offsets)}
        return [self._replace(span=span) for span in pairwise(sorted(bounds))]

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        try:
            yield
        except (DataflowError, OSError):
            self.confirm_unchanged()  # a file that is being written may well look broken
            raise
        self.confirm_unchanged()

    def confirm_unchanged(self) -> None:
        if Stamp.of(self.path) != self.stamp:
            raise DataChanged(f"{self.path} changed while it was being read. Read it again.")


@dataclass(frozen=True)
class FileSnapshot(EvaluatedSnapshot):
    files: Sequence[File]
    schema: Mapping[str, str]
    path_key: str | None
    options: Mapping[str, Any]  # of `read_records`
    headers: Mapping[Path, list[str]]  # of the first two of all the files, if there are several

    @classmethod
    def take(
        cls, paths: Mapping[str, Path], schema: Mapping[str, str], path_key: str | None, options: Mapping[str, Any]
    ) -> FileSnapshot:
        files = [File(name, path, Stamp.of(path)) for name, path in paths.items()]
        # A write within the same tick as the last would leave the stamp as it is.
        age = time.time() - max((file.stamp.changed for file in files), default=0) / 1e9
        time.sleep(min(_TICK_SECONDS, max(0, _TICK_SECONDS - age)))
        models = files[:2] if len(files) > 1 else []
        return cls(files, schema, path_key, options, {file.path: header(file.path, options) for file in models})

    @property
    def rows(self) -> int:  # type: ignore[override]
        return sum(rows for rows, _ in self._estimates)

    @property
    def size(self) -> int:  # type: ignore[override]
        return sum(size for _, size in self._estimates)

    @property
    def splits_freely(self) -> bool:  # type: ignore[override]
        return len(self.files) > 1 or all(map(self._cutter, self.files))

    @property
    def guesses_types(self) -> bool:  # type: ignore[override]
        return any(self.headers.values())

    def identity(self) -> str:
        return identity_of((file.name, file.path) for file in self.files)

    def scan(self, fields: Sequence[str] | None = None) -> Iterator[list[Record]]:
        fields = fields and [*fields, *self.schema, self.path_key or ""]
        for file in self.files:
            with file.unchanged():
                records = read_source(Source(file.path, file.span), self.schema, fields, **self.options)
                for number, batch in enumerate(cut(records, WARM)):
                    file.confirm_unchanged()
                    for model, names in () if number else self.headers.items():
                        refuse_respelt(file.path, batch[0], model, names)
                    check_records(batch, self.schema)
                    yield _tagged(batch, self.path_key, file) if self.path_key else batch

    def picked(self, query: Query) -> Iterator[Any] | None:
        """`read` as Arrow batches, from Parquet files that allow it."""

        def batches(file: File, found: Any) -> Iterator[Any]:
            with file.unchanged():
                yield from naming(Source(file.path), lambda _: found)

        if not self._is_plain_parquet:
            return None
        found = [parquet.picked(file.path, query) for file in self.files]
        return None if None in found else chain.from_iterable(map(batches, self.files, found))

    def columns(self, wanted: Callable[[str], bool]) -> Iterator[Any] | None:
        schemas = [parquet.schema_of(file.path) for file in self.files] if self._is_plain_parquet else []
        if not schemas or not all(each and each == schemas[0] for each in schemas):
            return None
        names = list(filter(wanted, schemas[0].names))
        return self.picked(Query(fields=names)) if names else None

    def split(self, parts: int) -> list[Snapshot]:
        total = sum(file.length for file in self.files) + 1
        pieces = list(self._pieces([total * part // parts for part in range(1, parts)]))
        if parts < 2 or (len(pieces) < parts and not any(piece.span for piece in pieces)):
            return super().split(parts)
        ends = accumulate(piece.length for piece in pieces)
        shares = [(end - piece.length // 2) * parts // total for piece, end in zip(pieces, ends, strict=True)]
        groups = groupby(zip(shares, pieces, strict=True), lambda pair: pair[0])
        return [replace(self, files=[piece for _, piece in group]) for _, group in groups]

    @property
    def _is_plain_parquet(self) -> bool:
        return not (self.schema or self.path_key) and all(is_parquet(file.path, self.options) for file in self.files)

    def _pieces(self, cuts: Sequence[int]) -> Iterator[File]:
        """The files, with those that allow it cut at these offsets from the start of the first."""
        start = 0
        for file in self.files:
            inside = [cut - start for cut in cuts if start < cut < start + file.length]
            start += file.length
            pieces = [file]
            with suppress(OSError):
                if inside and (place := self._cutter(file)):
                    pieces = file.cut_at(inside, place)
            yield from pieces

    def _cutter(self, file: File) -> Callable[[int], int] | None:
        with suppress(DataflowError, OSError):  # whoever reads it says why
            return cutter(file.path, self.options.get("format"), self.options.get("encoding"))
        return None

    @cached_property
    def _estimates(self) -> list[tuple[int, int]]:
        return [estimate(file.path, self.options.get("format"), file.span) for file in self.files]


def _tagged(batch: list[Record], key: str, file: File) -> list[Record]:
    for record in batch:
        if key in record:
            raise DataError(f'{file.path} has a field "{key}" of its own. Choose another `path_key`.')
        record[key] = file.name
    return batch
