"""Reads records by their ids. On a clustered collection, `$in` would scan the whole range between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from dataflow.records.values import Record, rank

_RANGES_AT_ONCE = 100  # planning a query grows faster than this number


def in_order(ids: Sequence[Any]) -> list[Any]:
    return sorted(ids) if len(set(map(type, ids))) == 1 and type(ids[0]) is int else sorted(ids, key=rank)


def runs(ids: Sequence[Any], made: bool) -> list[list[Any]]:
    """The first and the last of each run of ids, which are in order. Only made ids have none between them."""
    found: list[list[Any]] = []
    for each in ids:
        if made and found and type(each) is int and found[-1][1] == each - 1:
            found[-1][1] = each
        else:
            found.append([each, each])
    return found


def filters(ids: Sequence[Any], made: bool, at_once: int) -> Iterator[Record]:
    """Filters for consecutive shares of the ids, which are in order, with `at_once` ids at most in each."""
    for start in range(0, len(ids), at_once):
        ranges = [{"_id": {"$gte": first, "$lte": last}} for first, last in runs(ids[start : start + at_once], made)]
        for at in range(0, len(ranges), _RANGES_AT_ONCE):
            yield {"$or": ranges[at : at + _RANGES_AT_ONCE]}
