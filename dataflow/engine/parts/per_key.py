"""Per-key work on one input: grouped in memory, or split by key through disk."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from math import inf
from pathlib import Path
from typing import Any

from dataflow.engine.failures import RecordFailure, whole_on_failure
from dataflow.engine.parts import buckets, key_types, pairs
from dataflow.engine.parts.buckets import Bucket
from dataflow.engine.refreshing import tokens
from dataflow.engine.shapes import Keyed, Part, PerKey, RunAll, Tally, outputs
from dataflow.records.batches import Batches, as_record, cut
from dataflow.records.limits import within_limits
from dataflow.records.paths import column
from dataflow.records.values import Record, keys_of
from dataflow.stores.mongodb.carried import opened
from dataflow.stores.snapshot import Snapshot

_SLICE = 1000


def divide(source: Snapshot, workers: int, run_all: RunAll, folder: Path) -> list[Part]:
    if workers == 1 and buckets.fits(source):
        return [partial(_in_memory, source)]
    count = buckets.count_for(source, workers)
    found = buckets.gather(run_all([partial(_scatter, share, count, folder) for share in source.split(workers)]))
    return [partial(_from_buckets, found[worker::workers]) for worker in range(workers)]


def by_function(key: Callable[[Record], Any], compute: Callable[[Any, list[Record]], Any]) -> PerKey:
    """Groups by what `key` gives for each record. `compute` gets that value and the group."""

    def keys(records: list[Record]) -> list[Hashable]:
        found = []
        for record in records:
            try:
                found.append(key(record))
            except Exception as error:
                raise RecordFailure(record) from error
        return keys_of(found)

    return PerKey(keys, lambda records: compute(key(records[0].copy()), records))


def keyed(source: Snapshot, shape: PerKey, tally: Tally) -> Iterator[Keyed]:
    """Reads the records, and notes the key of each."""
    batches = tally.read(source, None, shape.sees, spell=True)
    if shape.emit:
        with whole_on_failure(source, shape.sees):
            yield from pairs.bundled(shape.emit, batches, tally.trail, buckets.room_for(source))
        return
    for ids, batch in batches:
        keys = shape.keys(batch)
        key_types.note(tally, 0, (column(batch, path) for need in shape.needs for path in need.compared))
        tally.trail.note_keys(0, ids, keys)
        yield *tally.trail.wanted(keys, batch), None


def _in_memory(source: Snapshot, shape: PerKey, tally: Tally) -> Batches:
    return within_limits(cut(_groups(shape, keyed(source, shape, tally), tally)))


def _scatter(share: Snapshot, count: int, folder: Path, shape: PerKey, tally: Tally) -> list[Bucket]:
    combined = _combined(shape, keyed(share, shape, tally), buckets.room_for(share))
    return buckets.scatter(combined, share, count, folder, spread_nulls=False, bulky=bool(shape.emit))


def _from_buckets(mine: Sequence[Bucket], shape: PerKey, tally: Tally) -> Batches:
    return within_limits(cut(record for bucket in mine for record in _groups(shape, buckets.read(bucket), tally)))


def _combined(shape: PerKey, batches: Iterable[Keyed], most: float = inf) -> Iterator[Keyed]:
    """Folds each key's records into one, where the shape allows. Past `most` keys it hands them on and restarts."""
    if (combine := shape.combine) is None:
        yield from batches
        return
    held: dict[Hashable, Record] = {}
    for keys, records, _ in batches:
        for key, record in zip(keys, records, strict=True):
            earlier = held.get(key)
            held[key] = record if earlier is None else combine(earlier, record)
        if len(held) > most:
            yield from _drained(held)
    yield from _drained(held)


def _drained(held: dict[Hashable, Record]) -> Iterator[Keyed]:
    """In slices, since the reader keeps its last batch alive while `held` fills again."""
    keys, records = iter(held), iter(held.values())
    while some := list(islice(keys, _SLICE)):
        yield some, list(islice(records, _SLICE)), None
    held.clear()


def _groups(shape: PerKey, batches: Iterable[Keyed], tally: Tally) -> Iterator[Record]:
    groups: dict[Hashable, list[Record]] = {}
    for keys, records, _ in _combined(shape, batches):
        for key, record in zip(keys, records, strict=True):
            groups.setdefault(key, []).append(record)
    note = tally.trail.origins.append
    for origin, records in zip(tokens.of_keys(list(groups)), groups.values(), strict=True):
        first = records[0]
        try:
            for record in outputs(shape.compute(records)):
                note(origin)
                yield as_record(record)
        except Exception as error:
            raise RecordFailure(opened(first)) from error
