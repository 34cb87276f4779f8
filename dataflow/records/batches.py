"""Whatever a user hands over as records, cut into batches."""

from __future__ import annotations

import gc
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, repeat
from typing import Any, TypeVar

from dataflow.errors import DataError
from dataflow.records.limits import within_limits
from dataflow.records.values import Record, show

T = TypeVar("T")
Batches = Iterable[list[Record]]
Read = Callable[[], Batches]  # gives the same batches each time
WARM = 250  # records that stay in the processor's cache from their decoding to their encoding, which saves a third
BATCH_RECORDS = 4000
_BATCH_CHARACTERS = 4_000_000
_SAMPLES = 8


def batches_of(records: Any) -> Iterator[list[Record]]:
    """Batches from any iterable of dicts, or from a pandas, Polars or Arrow table."""
    if hasattr(records, "__arrow_c_stream__") or hasattr(records, "collect_schema"):
        from dataflow.records.tables import table_batches

        yield from table_batches(records)
        return
    if isinstance(records, Mapping | str | bytes) or not isinstance(records, Iterable):
        raise DataError(f"expected a list of records, or a table, but got {show(records)}. Put one record in a list.")
    plain = isinstance(records, list | tuple) and set(map(type, records)) <= {dict}
    yield from within_limits(cut(iter(records) if plain else map(as_record, records)))


def records_from(names: Sequence[str], columns: Iterable[Iterable[Any]], rows: int) -> list[Record]:
    """Filling copies of one blank record a column at a time is half again as fast as making each from its row."""
    blank = dict.fromkeys(names)
    for name in names if len(blank) < len(names) else ():
        if names.count(name) > 1:
            raise DataError(f'two columns are named "{name}", so one would be lost. Give each its own name.')
    records = list(map(dict.copy, repeat(blank, rows)))
    for name, values in zip(names, columns, strict=False):
        for record, value in zip(records, values, strict=True):
            record[name] = value
    return records


def cut(records: Iterator[Record], most: int = BATCH_RECORDS) -> Iterator[list[Record]]:
    """Batches of a few megabytes at most, however large a record is."""
    size = 16
    while batch := list(islice(records, size)):
        yield batch
        if len(batch) < size:
            return
        size = min(most, next_size(batch))


def enlarged(batches: Iterable[list[Record]]) -> Iterator[list[Record]]:
    """Full batches from small ones, for a writer that pays for each."""
    return cut(chain.from_iterable(batches))


def next_size(batch: list[Record]) -> int:
    return max(1, min(len(batch) * 8, BATCH_RECORDS, _BATCH_CHARACTERS // record_size(batch)))


def record_size(batch: list[Record]) -> int:
    """About how many characters each record takes."""
    sample = batch[:: max(len(batch) // _SAMPLES + 1, min(len(batch) // 2, WARM))]
    return len(repr(sample)) // len(sample)


def head(items: Iterator[T], weigh: Callable[[T], int], most: int) -> tuple[list[T], bool]:
    """Takes items until they weigh more than `most`, and says whether that was all of them."""
    taken, weight = [], 0
    for item in items:
        taken.append(item)
        if (weight := weight + weigh(item)) > most:
            return taken, False
    return taken, True


def as_record(record: Any) -> Record:
    """A copy that is safe to keep, since a generator may change and yield the same dict again."""
    if type(record) is dict:
        return record.copy()
    if not isinstance(record, Mapping):
        raise DataError(f"a record must be a dict, but got {show(record)}.")
    return dict(record)


def as_own_record(record: Any) -> Record:
    """The same, down to what is nested in it, which a generator that explodes one record may change as well."""
    made = as_record(record)
    for name, value in made.items() if gc.is_tracked(made) else ():
        if type(value) is dict or type(value) is list:
            with suppress(pickle.PicklingError, TypeError, AttributeError, RecursionError):  # a later step says why
                made[name] = pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return made


@contextmanager
def rare_collection() -> Iterator[None]:
    """Makes the garbage collector run seldom. Records hold no cycles, and scanning them doubles a bulk read."""
    before = gc.get_threshold()
    if before[0] >= 100_000:  # another block, perhaps in another thread, will restore it
        yield
        return
    gc.set_threshold(100_000, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
