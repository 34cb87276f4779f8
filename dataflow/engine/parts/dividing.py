"""Divides any shape into parts, each of which gives some of the output."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dataflow.engine.parts import carrying, per_key, per_pair, per_record, presence
from dataflow.engine.shapes import Part, PerKey, PerPair, PerRecord, RunAll, Shape, Tally, Whole
from dataflow.records.batches import Batches
from dataflow.stores.snapshot import Snapshot


def require(shape: Shape, inputs: Sequence[Snapshot]) -> None:
    for source, need in zip(inputs, shape.needs, strict=False):
        presence.require(source, need.input_name, need.paths, need.picked)


def divide(
    shape: Shape, inputs: Sequence[Snapshot], workers: int, run_all: RunAll, folder: Path, carry: bool = False
) -> list[Part]:
    """Work that must come first, such as spilling to `folder`, is done here through `run_all`.

    With `carry`, the parts may give carried records.
    """
    if carry and isinstance(shape, PerRecord | PerKey) and shape.looks_at is not None:
        inputs = [source.carrying(shape.looks_at) or source for source in inputs]
    match shape:
        case PerRecord():
            return per_record.divide(shape, inputs, workers)
        case PerKey():
            return per_key.divide(inputs[0], workers, run_all, folder)
        case PerPair():
            return per_pair.divide(shape, inputs, workers, run_all, folder, carry)
        case Whole():
            return [partial(_produce, inputs)]


def is_light(shape: Shape, inputs: Sequence[Snapshot]) -> bool:
    """Whether, with `carry`, Python has less to do than the server that stores the output."""
    if isinstance(shape, PerPair):
        return carrying.worth_holding(shape, inputs, 1)
    return isinstance(shape, PerRecord) and shape.looks_at is not None and all(each.carrying(()) for each in inputs)


def read_keys(position: int, source: Snapshot, shape: PerKey | PerPair, tally: Tally) -> None:
    """A part that computes nothing: it only leaves the key of each record in its trail."""
    deque(
        per_pair.keyed(source, shape, position, tally)
        if isinstance(shape, PerPair)
        else per_key.keyed(source, shape, tally),
        0,
    )


def _produce(inputs: Sequence[Snapshot], shape: Whole, tally: Tally) -> Batches:
    return shape.produce(inputs, tally)
