"""What a process does with a part's records. Each of these, given its first arguments, is a part itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, islice, repeat
from typing import Any

from dataflow.engine.refreshing.trail import Trail
from dataflow.engine.shapes import Output, Part, PerRecord, Shape, Tally, Whole
from dataflow.records.batches import record_size
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.staging import Staging, Written

_MOST_HELD = 40_000_000  # characters of output, which a refresh holds in memory


def with_trail(trail: Callable[[], Trail], distrust: bool, part: Part, shape: Shape, tally: Tally) -> Any:
    tally.trail, tally.distrusts = trail(), distrust
    result = part(shape, tally)
    tally.trail.close()
    return result


def write(part: Part, staging: Staging | None, number: int, shape: Shape, tally: Tally) -> Written:
    if staging and isinstance(shape, Whole) and shape.direct and (written := shape.direct(staging)):
        return written
    batches = tally.trail.note_output(part(shape, tally), (staging and staging.first_id(number)) or 0)
    if staging:
        return staging.write(batches, number)
    for _ in batches:
        pass
    return Written(0, 0, 0, None)


def copy(source: Snapshot, staging: Staging, shape: PerRecord, tally: Tally) -> Written | None:
    written = staging.copy(source, shape.query or Query())
    tally.rows_read = written.rows if written else 0
    return written


def collect(part: Part, most: int, shape: Shape, tally: Tally) -> tuple[list[Record], list[Any]] | None:
    """The records and their origins. None if they are too many to hold."""
    records, size, trail = list[Record](), 0, tally.trail
    for batch in filter(None, part(shape, tally)):
        records += batch
        size += len(batch) * record_size(batch)
        if len(records) > most or size > _MOST_HELD:
            return None
    return records, list(zip(trail.origins, trail.partners or repeat(trail.position), strict=False))


def check(output: Output, shape: Shape, tally: Tally) -> None:
    for check in shape.checks:
        check(output)


def first(shares: Sequence[Part], limit: int, shape: Shape, tally: Tally) -> list[Record]:
    return list(islice(chain.from_iterable(batch for part in shares for batch in part(shape, tally)), limit))
