"""Spills keyed records to disk, in buckets that each fit in memory and hold whole keys."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from dataflow.records.values import Record
from dataflow.stores.dataset import Snapshot

Keyed = tuple[Sequence[Hashable], list[Record]]  # a batch, after the key of each of its records
MEMORY_BYTES = 120_000_000  # what one process may hold as records
_BUFFERED_SHARE = 3  # a scatter buffers a third of that


class Chunk(NamedTuple):
    file: str
    offset: int
    length: int
    rows: int


Bucket = list[Chunk]


def memory_for(records: Snapshot) -> int:
    """About how many bytes the records take as dicts in a hash table."""
    return records.rows * 400 + records.size * 4


def fits(records: Snapshot) -> bool:
    return memory_for(records) <= MEMORY_BYTES


def room_for(records: Snapshot) -> int:
    """How many records like these one process may hold."""
    return MEMORY_BYTES * max(1, records.rows) // max(1, memory_for(records))


def count_for(records: Snapshot, workers: int) -> int:
    """How many buckets to use: the same number for each worker, each well inside the memory limit."""
    return workers * (1 + 2 * memory_for(records) // (MEMORY_BYTES * workers))


def scatter(batches: Iterable[Keyed], source: Snapshot, count: int, folder: Path, spread_nulls: bool) -> list[Bucket]:
    """Writes the records to one file in `folder`, and says where each bucket's chunks lie, in order."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    most_buffered = room_for(source) // _BUFFERED_SHARE
    buckets: list[Bucket] = [[] for _ in range(count)]
    waiting: dict[int, tuple[list[Hashable], list[Record]]] = defaultdict(lambda: ([], []))
    buffered = 0
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:

        def flush() -> None:
            for number, keyed in waiting.items():
                data = pickle.dumps(keyed, pickle.HIGHEST_PROTOCOL)
                buckets[number].append(Chunk(file.name, file.tell(), len(data), len(keyed[1])))
                file.write(data)
            waiting.clear()

        for keys, records in batches:
            for place, (key, record) in enumerate(zip(keys, records, strict=True), buffered):
                spread = place if key is None and spread_nulls else _stable_hash(key) * 2654435761 >> 16
                its_keys, its_records = waiting[spread % count]
                its_keys.append(key)
                its_records.append(record)
            if (buffered := buffered + len(records)) >= min(most_buffered, 500 * count):
                flush()
                buffered = 0
        flush()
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
        yield pickle.loads(data)


def _stable_hash(key: Any) -> int:
    """Equal for equal keys in every process, which `hash` is only for numbers."""
    if type(key) is int:
        return hash(key)
    if isinstance(key, str):
        return crc32(key.encode(errors="surrogatepass"))
    if isinstance(key, tuple):
        return hash(tuple(map(_stable_hash, key)))
    if hasattr(key, "as_integer_ratio"):
        return hash(key)
    if hasattr(key, "timestamp"):
        return hash(key.timestamp())
    if isinstance(key, frozenset):
        return sum(map(_stable_hash, key))
    return crc32(key if isinstance(key, bytes) else repr(key).encode())
