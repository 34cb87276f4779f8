"""Reads records by their ids. On a clustered collection, `$in` scans the whole range between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from dataflow.records.values import Record, rank

T = TypeVar("T")
_RANGES_AT_ONCE = 200  # planning a query grows faster than this number
_DENSE = 30  # passing that many records costs what finding one does
_READERS = 3  # the server takes longer to find a record than we take to use it


def in_order(ids: Sequence[Any]) -> list[Any]:
    return sorted(ids) if set(map(type, ids)) == {int} else sorted(ids, key=place)


def place(value: Any) -> tuple[Any, ...]:
    """MongoDB sorts bytes by their length first."""
    return (rank(value)[0], len(value), value) if isinstance(value, bytes) else rank(value)


def found(ids: Sequence[Any], find: Callable[[Record], list[T]]) -> Iterator[T]:
    """What `find` gives for filters that together pass just these ids, which are in order."""
    if ids and set(map(type, ids)) == {int} and ids[-1] - ids[0] < _DENSE * len(ids):
        filters: list[Record] = [{"_id": {"$in": list(ids)}}]
    else:
        ranges = [{"_id": {"$gte": each, "$lte": each}} for each in ids]
        filters = [{"$or": ranges[at : at + _RANGES_AT_ONCE]} for at in range(0, len(ranges), _RANGES_AT_ONCE)]
    with ThreadPoolExecutor(_READERS, "dataflow-read") as readers:
        for some in readers.map(find, filters) if len(filters) > 1 else map(find, filters):
            yield from some
