"""Which files have come and gone. All the records of one version of a file share an id, so an edit is both."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import xxhash

from dataflow.records.query import Query
from dataflow.stores.evaluated import Spooled
from dataflow.stores.files.matches import identity_of
from dataflow.stores.files.snapshot import File, FileSnapshot
from dataflow.stores.snapshot import Identified, NeedsRebuild, Snapshot

_MOST_FILES = 100_000  # whose ids a bookmark lists


@dataclass(frozen=True)
class TracedFiles(FileSnapshot):
    ids: dict[str, int] = field(default_factory=dict)  # by name, once asked for. The parts of a snapshot share them.

    def traced(self, query: Query | None = None, fields: Sequence[str] | None = None) -> Iterator[Identified]:
        for file, shared in zip(self.files, map(self._id, self.files), strict=True):
            for _, batch in Snapshot.traced(replace(self, files=[file]), query, fields):
                yield [shared] * len(batch), batch

    def split(self, parts: int) -> list[Snapshot]:
        """Records that were spooled to be split no longer say which file they came from."""
        if len(self.files) == 1:
            shares = super().split(parts)
            return [replace(each, id=self._id(self.files[0])) if isinstance(each, Spooled) else each for each in shares]
        if len(self.files) >= parts or not self.files:
            return super().split(parts)
        counts = [len(range(at, parts, len(self.files))) for at in range(len(self.files))]
        pairs = zip(self.files, counts, strict=True)
        return [share for file, count in pairs for share in replace(self, files=[file]).split(count)]

    def only(self, ids: Sequence[Any]) -> Snapshot:
        wanted = set(ids)
        return replace(self, files=[file for file in self.files if self._id(file) in wanted])

    def bookmark(self) -> bytes | None:
        return array("q", map(self._id, self.files)).tobytes() if len(self.files) <= _MOST_FILES else None

    def place(self) -> str:
        return f"{self.files[0].path if self.files else ''} {self._reading}"

    def changes(self, bookmark: Any, most: int) -> tuple[list[Any], Snapshot]:
        before, now = set(array("q", bookmark or b"")), set(map(self._id, self.files))
        if before != now and not before & now:
            raise NeedsRebuild("has no file that is unchanged")
        return list(before ^ now), self

    def last_ids(self, count: int) -> list[Any]:
        return list(map(self._id, self.files[-count:]))

    @property
    def _reading(self) -> str:
        return ascii([self.schema, self.path_key, self.options])

    def _id(self, file: File) -> int:
        if file.name not in self.ids:
            content = identity_of([(file.name, file.path)])
            file.confirm_unchanged()
            self.ids[file.name] = xxhash.xxh3_64_intdigest(f"{content} {self._reading}".encode()) >> 1
        return self.ids[file.name]
