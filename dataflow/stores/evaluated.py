"""For stores that can only give their records in order: Python filters, sorts, counts and pages them."""

from __future__ import annotations

import heapq
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from dataflow import settings
from dataflow.errors import DataChanged, DataError, UsageError
from dataflow.records.batches import cut
from dataflow.records.packing import pack, unpack
from dataflow.records.paths import get, sort
from dataflow.records.query import Query
from dataflow.records.values import Record, rank
from dataflow.records.where import Condition
from dataflow.stores.dataset import Batches, Dataset, Identified, Index, Page, Snapshot

RUN_BATCHES = 10  # sorted in memory at a time
_MERGED_SHARE = 100  # a merge holds this fraction of a batch from each run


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
        ordered = _sorted(Query(query.conditions).finish(self.scan()), query)
        return replace(query, conditions=[]).finish(cut(ordered))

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
        return Spooled.of(self.scan())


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


class Chunk(NamedTuple):
    """One batch in a local file."""

    path: str
    offset: int
    length: int
    rows: int
    digest: int


def write_chunks(path: str, batches: Batches) -> list[Chunk]:
    chunks = []
    with open(path, "ab") as file:
        for batch in filter(None, batches):
            try:
                data = pack(batch)
            except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
                raise DataError(f"a record holds something that is not data ({error}). Convert it first.") from None
            chunks.append(Chunk(path, file.tell(), len(data), len(batch), xxhash.xxh3_64_intdigest(data)))
            file.write(data)
    return chunks


class Scratch:
    """A file that lasts as long as this object does in the process that made it. A worker only borrows it."""

    def __init__(self) -> None:
        import fcntl  # which Windows lacks

        parent = settings.project().home / "spill"  # /tmp may be memory
        parent.mkdir(0o700, parents=True, exist_ok=True)
        for other in parent.glob("records-*"):  # a lock ends with its process, so a free one was left by a kill
            with suppress(OSError), other.open("rb") as file:
                if os.fstat(file.fileno()).st_size:  # an empty one may be about to be locked
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    other.unlink()
        descriptor, self.path = tempfile.mkstemp(prefix="records-", dir=parent)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        weakref.finalize(self, _release, descriptor, Path(self.path), os.getpid())


def _release(descriptor: int, path: Path, owner: int) -> None:
    if os.getpid() == owner:
        path.unlink(missing_ok=True)
    os.close(descriptor)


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
                with open(chunk.path, "rb") as file:
                    file.seek(chunk.offset)
                    [batch] = unpack(file.read(chunk.length))
                yield batch[max(start, 0) : stop]
            start, stop = start - chunk.rows, stop - chunk.rows

    def traced(self, query: Query | None = None, fields: Sequence[str] | None = None) -> Iterator[Identified]:
        return (([self.id] * len(batch), batch) for _, batch in super().traced(query, fields))

    def split(self, parts: int) -> list[Snapshot]:
        if (parts := min(parts, self.rows)) < 2:
            return [self]
        bounds = pairwise(self.start + self.rows * part // parts for part in range(parts + 1))
        return [replace(self, start=start, rows=stop - start, size=self.size // parts) for start, stop in bounds]


class _Descending(NamedTuple):
    rank: Any

    def __lt__(self, other: Any) -> bool:
        return other.rank < self.rank


def _sorted(batches: Iterator[list[Record]], query: Query) -> Iterator[Record]:
    """A stable merge sort, through disk once the records are more than one run."""

    def next_run() -> tuple[list[Record], int]:
        taken = list(islice(batches, RUN_BATCHES))
        records = list(chain.from_iterable(taken))
        for path, way in reversed(query.sort.items()):
            records = sort(records, [path], way < 0)
        return records[: None if query.limit is None else query.offset + query.limit], len(taken)

    def key(record: Record) -> list[Any]:
        ranks = ((rank(get(record, path)), way) for path, way in query.sort.items())
        return [_Descending(place) if way < 0 else place for place, way in ranks]

    batches = cut(chain.from_iterable(batches))
    run, taken = next_run()
    if taken < RUN_BATCHES:
        yield from run
        return
    scratch, runs = Scratch(), []
    while run:
        size = len(run) // (RUN_BATCHES * _MERGED_SHARE) + 1
        runs.append(Spooled.over(write_chunks(scratch.path, (run[at : at + size] for at in range(0, len(run), size)))))
        run, _ = next_run()
    yield from heapq.merge(*(chain.from_iterable(each.scan()) for each in runs), key=key)
