"""For stores that can only give their records in order: Python filters, sorts, counts and pages them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise

from dataflow.errors import DataChanged, UsageError
from dataflow.records.batches import Batches, enlarged
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.records.where import Condition
from dataflow.stores.dataset import Dataset, Index
from dataflow.stores.snapshot import Identified, Page, Snapshot
from dataflow.stores.sorting import sorted_batches
from dataflow.stores.spool import Chunk, Scratch, read_chunk, write_chunks


class EvaluatedSnapshot(Snapshot):
    """A subclass defines `scan`."""

    shows_ids = True
    splits_freely = False

    def identity(self) -> str:
        """What must stay the same from one page to the next."""
        return ""

    def read(self, query: Query) -> Iterator[list[Record]]:
        if not query.sort:
            return query.finish(self.scan(query.paths()))
        first = None if query.limit is None else query.offset + query.limit
        ordered = sorted_batches(Query(query.conditions).finish(self.scan()), query.sort, first)
        return replace(query, conditions=[]).finish(ordered)

    def count(self, conditions: list[Condition]) -> int:
        return sum(map(len, self.read(Query(conditions, fields=[]))))

    def page(self, query: Query, size: int, cursor: str | None) -> Page:
        identity, offset = self.identity(), query.offset
        if cursor:
            seen, dash, number = str(cursor).partition("-")
            if not dash or not number.isdecimal() or len(number) > 18:
                raise UsageError("`cursor` must be the one that the last page gave, or None.")
            if seen != identity:
                raise DataChanged("the data changed since the last page. Start again with no cursor.")
            offset = int(number)
        records = list(chain.from_iterable(self.read(replace(query, offset=offset, limit=size + 1))))
        return Page(records[:size], f"{identity}-{offset + size}" if len(records) > size else None)

    def split(self, parts: int) -> list[Snapshot]:
        return [self] if parts < 2 else self._spooled.split(parts)

    @cached_property
    def _spooled(self) -> Spooled:
        """Kept, so that the parts stay readable in other processes for as long as this snapshot lives."""
        return Spooled.of(enlarged(self.scan()))


class WholeDataset(Dataset):
    """A dataset with no indexes, whose records cannot be changed one by one."""

    def append(self, batches: Batches, token: str | None = None) -> int:
        raise UsageError("its records cannot be changed in place.")

    def upsert(self, batches: Batches, keys: Sequence[str], token: str | None = None) -> int:
        return self.append(batches)

    def delete(self, conditions: list[Condition]) -> int:
        return self.append([])

    def reindex(self, before: Sequence[Index]) -> None:
        pass


@dataclass(frozen=True)
class Spooled(EvaluatedSnapshot):
    """The `rows` records that follow the first `start` of some chunks."""

    chunks: Sequence[Chunk]
    rows: int
    size: int
    start: int = 0
    scratch: Scratch | None = None
    id: int = 0  # that its records share
    reusable = splits_freely = True

    @classmethod
    def of(cls, batches: Batches) -> Spooled:
        scratch = Scratch()
        return cls.over(write_chunks(scratch.path, batches), scratch)

    @classmethod
    def over(cls, chunks: Sequence[Chunk], scratch: Scratch | None = None) -> Spooled:
        return cls(chunks, sum(chunk.rows for chunk in chunks), sum(chunk.length for chunk in chunks), 0, scratch)

    def scan(self, fields: Sequence[str] | None = None) -> Iterator[list[Record]]:
        start, stop = self.start, self.start + self.rows
        for chunk in self.chunks:
            if start < chunk.rows and stop > 0:
                yield read_chunk(chunk)[max(start, 0) : stop]
            start, stop = start - chunk.rows, stop - chunk.rows

    def traced(self, query: Query | None = None, fields: Sequence[str] | None = None) -> Iterator[Identified]:
        return (([self.id] * len(batch), batch) for _, batch in super().traced(query, fields))

    def split(self, parts: int) -> list[Snapshot]:
        if (parts := min(parts, self.rows)) < 2:
            return [self]
        bounds = pairwise(self.start + self.rows * part // parts for part in range(parts + 1))
        return [replace(self, start=start, rows=stop - start, size=self.size // parts) for start, stop in bounds]
