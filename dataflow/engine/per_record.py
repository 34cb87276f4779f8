"""Per-record work: split by ranges of ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from dataflow.engine.shapes import Part, PerRecord, RecordFailure, Tally, Transform, outputs
from dataflow.errors import DataError
from dataflow.records.batches import as_record, cut
from dataflow.records.values import Record
from dataflow.stores.dataset import Batches, Snapshot


def divide(shape: PerRecord, inputs: Sequence[Snapshot], workers: int) -> list[Part]:
    total = max(1, sum(inputs[at].rows for at in shape.streamed))
    return [
        partial(_transform, at, share)
        for at in shape.streamed
        for share in inputs[at].split(round(workers * inputs[at].rows / total))
    ]


def each(function: Callable[[Record], Any]) -> Transform:
    """Calls `function` with each record."""

    def results(batches: Batches) -> Iterator[Record]:
        for record in chain.from_iterable(batches):
            try:
                result = function(record)
                if type(result) is dict:
                    yield result.copy()
                else:
                    yield from map(as_record, outputs(result))
            except Exception as error:
                raise RecordFailure(record) from error

    return lambda batches: cut(results(batches))


def in_lists(function: Callable[[list[Record]], Any], size: int) -> Transform:
    """Calls `function` with lists of `size` records. It owes one result for each."""

    def results(batches: Batches) -> Iterator[Record]:
        records = chain.from_iterable(batches)
        while some := list(islice(records, size)):
            try:
                given = len(some)
                result = function(some)
                made = [] if result is None or isinstance(result, dict) else list(result)
                if len(made) != given:
                    raise DataError(
                        f"the function got {given} records and gave {len(made)} results. With `batch_size` it must "
                        "give a list with one result for each record; None drops a record."
                    )
                yield from map(as_record, chain.from_iterable(map(outputs, made)))
            except Exception as error:
                raise RecordFailure(some) from error

    return lambda batches: cut(results(batches))


def _transform(position: int, share: Snapshot, shape: PerRecord, tally: Tally) -> Batches:
    return shape.transform(position)(tally.count(share.read(shape.query) if shape.query else share.scan()))
