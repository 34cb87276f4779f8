"""Divides a join. A small side goes to every worker; two large sides are split by key through disk."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from dataflow.engine.parts import buckets, key_types
from dataflow.engine.parts.buckets import Bucket
from dataflow.engine.parts.carrying import Carrier, can_carry, merge, merge_into_held, worth_holding
from dataflow.engine.parts.hash_join import LEFT, RIGHT, joined
from dataflow.engine.shapes import JoinSide, Keyed, Part, PerPair, RunAll, Tally
from dataflow.records.batches import WARM, Batches, cut
from dataflow.records.paths import column
from dataflow.records.values import Record, keys_of
from dataflow.stores.snapshot import Snapshot


def divide(
    shape: PerPair, inputs: Sequence[Snapshot], workers: int, run_all: RunAll, folder: Path, carry: bool
) -> list[Part]:
    if carry and worth_holding(shape, inputs, workers):
        shares = inputs[LEFT].split(workers)
        return [partial(_carried, inputs[LEFT], inputs[RIGHT], share, not at) for at, share in enumerate(shares)]
    # Holding the right side keeps the left's order, so it is the first choice unless the left is far smaller.
    small_left = workers > 1 and inputs[LEFT].size * 4 < inputs[RIGHT].size
    for held in (LEFT, RIGHT) if small_left else (RIGHT, LEFT):
        # Only a worker that has seen every record of the other side knows that a held record has no match.
        if buckets.fits(inputs[held]) and (workers == 1 or not _side(shape, held).keep_unmatched):
            shares = inputs[1 - held].split(workers)
            return [partial(_broadcast, held, inputs[held], share, not at) for at, share in enumerate(shares)]
    carrier = Carrier(inputs[LEFT], shape.left) if carry and can_carry(shape, inputs) else None
    count = buckets.count_for(min(inputs, key=buckets.memory_for), workers)
    spilt: dict[int, list[Bucket]] = {}
    for at in (RIGHT, LEFT):
        found = run_all([partial(_scatter, at, share, carrier, count, folder) for share in inputs[at].split(workers)])
        spilt[at] = buckets.gather([each for each, _ in found])
        if carrier:
            carrier.right_names.update(*(names for _, names in found))
    pairs = list(zip(spilt[LEFT], spilt[RIGHT], strict=True))
    return [partial(_from_buckets, pairs[worker::workers], bool(carrier)) for worker in range(workers)]


def keyed(source: Snapshot, shape: PerPair, at: int, tally: Tally, noted: bool = True) -> Iterator[Keyed]:
    """Reads one side, and notes the key of each record."""
    side = _side(shape, at)
    fields = [*side.paths, *side.fields] if side.fields else None
    for ids, batch in tally.read(source, None, fields, spell=True) if noted else tally.trail.read(source, None, fields):
        columns = [column(batch, path) for path in side.paths]
        key_types.note(tally, at, columns)
        parts = list(map(keys_of, columns))
        keys = parts[0] if len(parts) == 1 else [None if None in key else key for key in zip(*parts, strict=True)]
        if noted:
            tally.trail.note_keys(at, ids, keys)
        yield keys, side.prepare(batch), ids


def _broadcast(held: int, whole: Snapshot, share: Snapshot, notes_whole: bool, shape: PerPair, tally: Tally) -> Batches:
    table = keyed(whole, shape, held, tally, notes_whole)
    return cut(joined(shape, held, table, keyed(share, shape, 1 - held, tally), tally.trail), WARM)


def _carried(
    left: Snapshot, right: Snapshot, share: Snapshot, notes_right: bool, shape: PerPair, tally: Tally
) -> Batches:
    carrier = Carrier(left, shape.left)
    table = carrier.right(keyed(right, shape, RIGHT, tally, notes_right))
    return cut(joined(shape, RIGHT, table, _carried_left(carrier, share, shape, tally), tally.trail, merge), WARM)


def _carried_left(carrier: Carrier, share: Snapshot, shape: PerPair, tally: Tally) -> Iterator[Keyed]:
    """Starts when its first batch is asked for, by which time the right side must have been read."""
    source, side = carrier.left(share, shape.left)
    yield from keyed(source, replace(shape, left=side), LEFT, tally)


def _scatter(
    at: int, share: Snapshot, carrier: Carrier | None, count: int, folder: Path, shape: PerPair, tally: Tally
) -> tuple[list[Bucket], set[str]]:
    """The buckets, and the names that the carrier has met."""
    batches = keyed(share, shape, at, tally)
    if carrier:
        batches = carrier.right(batches) if at == RIGHT else _carried_left(carrier, share, shape, tally)
    return buckets.scatter(batches, share, count, folder, spread_nulls=True), carrier.right_names if carrier else set()


def _from_buckets(pairs: Sequence[tuple[Bucket, Bucket]], carried: bool, shape: PerPair, tally: Tally) -> Batches:
    def records(pair: tuple[Bucket, Bucket]) -> Iterator[Record]:
        # Holding the smaller side lets one key own any share of the other.
        held = min((RIGHT, LEFT), key=lambda at: sum(chunk.length for chunk in pair[at]))
        merging = (merge if held == RIGHT else merge_into_held) if carried else None
        return joined(shape, held, buckets.read(pair[held]), buckets.read(pair[1 - held]), tally.trail, merging)

    return cut(chain.from_iterable(map(records, pairs)), WARM)


def _side(shape: PerPair, at: int) -> JoinSide:
    return shape.right if at == RIGHT else shape.left
