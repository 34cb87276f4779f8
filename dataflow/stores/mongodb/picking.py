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


def in_order(items: Sequence[T], id_of: Callable[[T], Any] = lambda each: each) -> list[T]:
    numbered = set(map(type, map(id_of, items))) == {int}
    return sorted(items, key=id_of if numbered else lambda each: _place(id_of(each)))


def _place(value: Any) -> tuple[Any, ...]:
    """MongoDB sorts bytes by their length first."""
    return (rank(value)[0], len(value), value) if isinstance(value, bytes) else rank(value)


def are_dense(ids: Sequence[Any]) -> bool:
    """Whether `$in` is the faster way to these ids."""
    return set(map(type, ids)) == {int} and max(ids) - min(ids) < _DENSE * len(ids)


def found(ids: Sequence[Any], find: Callable[[Record], list[T]]) -> Iterator[T]:
    """What `find` gives for filters that together pass just these ids, which are in order."""
    if are_dense(ids):
        filters: list[Record] = [{"_id": {"$in": list(ids)}}]
    else:
        ranges = [{"_id": {"$gte": each, "$lte": each}} for each in ids]
        filters = [{"$or": ranges[at : at + _RANGES_AT_ONCE]} for at in range(0, len(ranges), _RANGES_AT_ONCE)]
    with ThreadPoolExecutor(_READERS, "dataflow-read") as readers:
        for some in readers.map(find, filters) if len(filters) > 1 else map(find, filters):
            yield from some
