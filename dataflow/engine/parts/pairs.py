"""Per-key work on the `(key, value)` pairs that a function emits.

Pairs travel as bundles: records that hold a key and a run of its values, pickled. So the rest of the engine pays for
each bundle rather than for each pair, and only the key that is being computed has its values in memory as objects.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from dataflow.engine.failures import RecordFailure
from dataflow.engine.refreshing.trail import Traced, Trail
from dataflow.engine.shapes import Keyed, PerKey
from dataflow.errors import DataError
from dataflow.records.values import Record, key_of, keys_of, show

Emit = Callable[[Record], Iterable[Any] | None]
_MOST_HELD = 50_000  # pairs, each taken for as large as a record
_NUMBER_WEIGHT, _KEY_WEIGHT = 1 / 50, 1 / 8  # beside that: a number takes 40 bytes, and a key 250
_DRAINED = 5000  # keys at a time


def by_pairs(emit: Emit, compute: Callable[[Any, list[Any]], Any], sees: Sequence[str] | None) -> PerKey:
    """`compute` gets each key that `emit` gave, with its values in the order of the input."""

    def unbundled(bundles: list[Record]) -> Any:
        values: list[Any] = []
        for bundle in bundles:
            values += pickle.loads(bundle.pop("values"))  # a failure then shows just the key
        return compute(bundles[0]["key"], values)

    return PerKey(lambda bundles: keys_of([bundle["key"] for bundle in bundles]), unbundled, emit=emit, sees=sees)


def bundled(emit: Emit, batches: Traced, trail: Trail, most: int) -> Iterator[Keyed]:
    """The bundles of as many pairs at a time as weigh `most` records. The trail learns which record gave which key."""
    most = min(most, _MOST_HELD)
    held: dict[Hashable, list[Any]] = {}  # the key as it was given, then the values
    weight = 0.0
    for ids, batch in batches:
        records = zip(ids, batch, strict=True)
        while (taken := _take(emit, records, held))[0]:
            origins, keys, numbers = taken
            trail.note_keys(0, origins, keys)
            weight += len(keys) - numbers + numbers * _NUMBER_WEIGHT
            if weight + len(held) * _KEY_WEIGHT >= most:
                yield from _drained(held, trail)
                weight = 0
    yield from _drained(held, trail)


def _take(
    emit: Emit, records: Iterator[tuple[int, Record]], held: dict[Hashable, list[Any]]
) -> tuple[list[int], list[Hashable], int]:
    """Adds the pairs of some of the records to `held`. Returns the origin and key of each, and how many are numbers."""
    origins: list[int] = []
    keys: list[Hashable] = []
    others = 0
    for origin, record in records:
        try:
            for pair in emit(record) or ():
                match pair:
                    case (given, value):
                        pass
                    case _:
                        raise DataError(f"`map` must yield (key, value) pairs, but gave {show(pair)}.")
                key = given if type(given) is str or type(given) is int else key_of(given)
                if (kind := type(value)) is not int and kind is not float:
                    others += 1
                    if kind is dict or kind is list:  # a generator may change and yield the same one again
                        value = value.copy()
                if entry := held.get(key):
                    entry.append(value)
                else:
                    held[key] = [given.copy() if type(given) is dict else given, value]
                origins.append(origin)
                keys.append(key)
        except Exception as error:
            raise RecordFailure(record) from error
        if len(keys) > _MOST_HELD:
            break
    return origins, keys, len(keys) - others


def _drained(held: dict[Hashable, list[Any]], trail: Trail) -> Iterator[Keyed]:
    keys, entries = iter(held), iter(held.values())
    while some := list(islice(keys, _DRAINED)):
        try:
            bundles = [
                {"key": entry.pop(0), "values": pickle.dumps(entry, pickle.HIGHEST_PROTOCOL)}
                for entry in islice(entries, _DRAINED)
            ]
        except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
            raise DataError(f"`map` gave a value that is not data ({error}). Convert it first.") from None
        yield *trail.wanted(some, bundles), None
    held.clear()
