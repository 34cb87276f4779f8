"""Spills keyed records to disk, in buckets that each fit in memory and hold whole keys."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, repeat
from pathlib import Path
from typing import Any, NamedTuple

from dataflow.engine.refreshing import tokens
from dataflow.engine.shapes import Keyed
from dataflow.records.packing import pack, unpack
from dataflow.stores.snapshot import Snapshot

MEMORY_BYTES = 120_000_000  # what one process may hold as records
_BUFFERED_SHARE = 3  # a scatter buffers a third of that
_CHUNK_ROWS = 250  # few enough to be packed while they are still in the processor's cache


class Chunk(NamedTuple):
    file: str
    offset: int
    length: int


Bucket = list[Chunk]


def memory_for(records: Snapshot) -> int:
    """About how many bytes the records take as dicts in a hash table."""
    return records.rows * 400 + records.size * (1 if records.carries else 4)


def fits(records: Snapshot) -> bool:
    return memory_for(records) <= MEMORY_BYTES


def room_for(records: Snapshot) -> int:
    """How many records like these one process may hold."""
    return MEMORY_BYTES * max(1, records.rows) // max(1, memory_for(records))


def count_for(records: Snapshot, workers: int) -> int:
    """How many buckets to use: the same number for each worker, each well inside the memory limit."""
    return workers * (1 + 2 * memory_for(records) // (MEMORY_BYTES * workers))


def scatter(
    batches: Iterable[Keyed], source: Snapshot, count: int, folder: Path, spread_nulls: bool, bulky: bool = False
) -> list[Bucket]:
    """Writes the records to one file in `folder`, and says where each bucket's chunks lie, in order.

    `bulky` records are larger than the source's, so none is kept waiting from one batch to the next.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    chunk_rows = max(1, min(_CHUNK_ROWS, room_for(source) // (_BUFFERED_SHARE * count)))
    buckets: list[Bucket] = [[] for _ in range(count)]
    waiting: list[list[Any]] = [[] for _ in range(count)]  # keys, records and ids, by turns
    turns = cycle(range(count)) if spread_nulls else repeat(0)
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:

        def flush(number: int) -> None:
            data = pack(*(waiting[number][start::3] for start in (1, 0, 2)))
            buckets[number].append(Chunk(file.name, file.tell(), len(data)))
            file.write(data)
            waiting[number].clear()

        def flush_all() -> None:
            for number in range(count):
                if waiting[number]:
                    flush(number)

        for keys, records, ids in batches:
            # A tuple's hash mixes the bits, so that keys with a common step do not share a bucket.
            numbers = [next(turns) if key == tokens.NONE else hash((key,)) % count for key in tokens.of_keys(keys)]
            for number, entry in zip(numbers, zip(keys, records, ids or repeat(None), strict=False), strict=True):
                entries = waiting[number]
                entries += entry
                if len(entries) >= 3 * chunk_rows:
                    flush(number)
            if bulky:
                flush_all()
        flush_all()
    return buckets


def gather(scattered: Sequence[list[Bucket]]) -> list[Bucket]:
    """Puts together each bucket's chunks from several scatters."""
    return [[chunk for bucket in same for chunk in bucket] for same in zip(*scattered, strict=True)]


def read(bucket: Bucket) -> Iterator[Keyed]:
    for chunk in bucket:
        file = os.open(chunk.file, os.O_RDONLY)
        try:
            data = os.pread(file, chunk.length, chunk.offset)
        finally:
            os.close(file)
        records, keys, ids = unpack(data)
        yield keys, records, ids
