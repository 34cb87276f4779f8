"""Per-record work: split by ranges of ids."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, starmap
from typing import Any

from dataflow.engine.failures import RecordFailure, whole_on_failure
from dataflow.engine.refreshing.trail import Traced
from dataflow.engine.shapes import Part, PerRecord, Tally, Transform, outputs
from dataflow.errors import DataError
from dataflow.records.batches import WARM, Batches, as_own_record, as_record, cut
from dataflow.records.limits import within_limits
from dataflow.records.values import Record
from dataflow.stores.snapshot import Snapshot


def divide(shape: PerRecord, inputs: Sequence[Snapshot], workers: int) -> list[Part]:
    total = max(1, sum(inputs[at].rows for at in shape.streamed))
    return [
        partial(_transform, at, share)
        for at in shape.streamed
        for share in inputs[at].split(round(workers * inputs[at].rows / total))
    ]


def unchanged(batches: Traced, origins: list[int]) -> Batches:
    for ids, batch in batches:
        origins += ids
        yield batch


def each(function: Callable[[Record], Any]) -> Transform:
    """Calls `function` with each record."""

    def results(batches: Traced, note: Callable[[int], None]) -> Iterator[Record]:
        for origin, record in _pairs(batches):
            try:
                result = function(record)
                if type(result) is dict:
                    note(origin)
                    yield result.copy()
                else:
                    for made in outputs(result):
                        note(origin)
                        yield as_record(made) if isinstance(result, list) else as_own_record(made)
            except Exception as error:
                raise RecordFailure(record) from error

    return lambda batches, origins: within_limits(cut(results(batches, origins.append), WARM))


def in_lists(function: Callable[[list[Record]], Any], size: int) -> Transform:
    """Calls `function` with lists of `size` records. It owes one result for each."""

    def results(batches: Traced, note: Callable[[int], None]) -> Iterator[Record]:
        pairs = _pairs(batches)
        while taken := list(islice(pairs, size)):
            some = [record for _, record in taken]
            try:
                result = function(some)
                made = [] if result is None or isinstance(result, dict) else list(result)
                if len(made) != len(taken):
                    raise DataError(
                        f"the function got {len(taken)} records and gave {len(made)} results. With `batch_size` it "
                        "must give a list with one result for each record; None drops a record."
                    )
                for (origin, _), one in zip(taken, made, strict=True):
                    for record in outputs(one):
                        note(origin)
                        yield as_record(record)
            except Exception as error:
                raise RecordFailure(some) from error

    return lambda batches, origins: within_limits(cut(results(batches, origins.append), WARM))


def _pairs(batches: Traced) -> Iterator[tuple[int, Record]]:
    return chain.from_iterable(starmap(zip, batches))


def _transform(position: int, share: Snapshot, shape: PerRecord, tally: Tally) -> Batches:
    tally.trail.position = position
    with whole_on_failure(share, shape.sees):
        yield from shape.transform(position)(tally.read(share, shape.query, shape.sees), tally.trail.origins)
