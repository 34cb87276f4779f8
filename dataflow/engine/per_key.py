"""Per-key work on one input: grouped in memory, or split by key through disk."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dataflow.engine import buckets
from dataflow.engine.buckets import Bucket, Keyed
from dataflow.engine.shapes import Part, PerKey, RecordFailure, RunAll, Tally, outputs
from dataflow.records.batches import as_record, cut
from dataflow.records.values import Record, keys_of
from dataflow.stores.dataset import Batches, Snapshot


def divide(source: Snapshot, workers: int, run_all: RunAll, folder: Path) -> list[Part]:
    if workers == 1 and buckets.fits(source):
        return [partial(_in_memory, source)]
    count = buckets.count_for(source, workers)
    found = buckets.gather(run_all([partial(_scatter, share, count, folder) for share in source.split(workers)]))
    return [partial(_from_buckets, found[worker::workers]) for worker in range(workers)]


def _in_memory(source: Snapshot, shape: PerKey, tally: Tally) -> Batches:
    return cut(_groups(shape, _keyed(source, shape, tally)))


def _scatter(share: Snapshot, count: int, folder: Path, shape: PerKey, tally: Tally) -> list[Bucket]:
    return buckets.scatter(_keyed(share, shape, tally), share, count, folder, spread_nulls=False)


def _from_buckets(mine: Sequence[Bucket], shape: PerKey, tally: Tally) -> Batches:
    return cut(record for bucket in mine for record in _groups(shape, buckets.read(bucket)))


def _keyed(source: Snapshot, shape: PerKey, tally: Tally) -> Iterator[Keyed]:
    for batch in tally.count(source.scan()):
        keys = []
        for record in batch:
            try:
                keys.append(shape.key(record))
            except Exception as error:
                raise RecordFailure(record) from error
        yield keys_of(keys), batch


def _groups(shape: PerKey, batches: Iterable[Keyed]) -> Iterator[Record]:
    groups: dict[Hashable, list[Record]] = {}
    for keys, records in batches:
        for key, record in zip(keys, records, strict=True):
            groups.setdefault(key, []).append(record)
    for key, records in groups.items():
        first = records[0]
        try:
            original: Any = key if type(key) in (int, str) else shape.key(first)  # others are kept as stand-ins
            yield from map(as_record, outputs(shape.compute(original, records)))
        except Exception as error:
            raise RecordFailure(first) from error
