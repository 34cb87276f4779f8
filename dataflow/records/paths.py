"""Field paths: `address.city`, `items.0.sku`. A field whose own name holds the dot wins."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain, repeat
from math import isnan
from typing import Any

from dataflow.errors import DataError, UsageError
from dataflow.records.limits import MAX_DEPTH
from dataflow.records.values import OWN_RANK, Record, keys_of, rank, show

Steps = tuple[str | int, ...]


def splits(path: str) -> Iterator[tuple[str, str | None]]:
    """Each way to read `path` as a first name and the rest, with the longest name first."""
    yield path, None
    if len(path) >= MAX_DEPTH and path.count(".") >= MAX_DEPTH:
        raise UsageError(f"the path {show(path)} has more than {MAX_DEPTH} steps, so no record has it. Correct it.")
    at = len(path)
    while (at := path.rfind(".", 0, at)) >= 0:
        yield path[:at], path[at + 1 :]


def locate(value: Any, path: str) -> tuple[Steps, Any] | None:
    """The steps that lead to `path`, and the value there. None when the path is missing."""
    for name, rest in splits(path):
        step: Any
        if isinstance(value, dict) and name in value:
            step = name
        elif isinstance(value, list) and name.isdecimal() and len(name) < 20 and int(name) < len(value):
            step = int(name)
        else:
            continue
        if rest is None:
            return (step,), value[step]
        if found := locate(value[step], rest):
            return (step, *found[0]), found[1]
    return None


def get(record: Record, path: str, default: Any = None) -> Any:
    """The value at `path`, or `default`."""
    if "." not in path:
        return record.get(path, default)
    found = locate(record, path)
    return found[1] if found else default


def column(records: list[Record], path: str) -> list[Any]:
    """The value at `path` in each record; None where it is missing."""
    return [get(record, path) for record in records] if "." in path else field(records, path)


def field(records: Iterable[Record], name: str) -> list[Any]:
    """The same for a name, whose dots are no steps."""
    return list(map(dict.get, records, repeat(name)))


def keys_at(records: list[Record], paths: Sequence[str]) -> list[Hashable]:
    """Each record's key: a stand-in for its values at `paths`, as `key_of` makes them."""
    columns = [keys_of(column(records, path)) for path in paths]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def sort(records: list[Record], paths: Sequence[str], descending: bool = False) -> list[Record]:
    """The records by their values at `paths`, as `rank` orders those. Ties keep their order."""
    columns = [_ranks(column(records, path)) for path in paths]
    keys = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    return [records[at] for at in sorted(range(len(records)), key=keys.__getitem__, reverse=descending)]


def sort_by(records: list[Record], ways: Mapping[str, int]) -> list[Record]:
    """The same, with 1 or -1 for each path."""
    for path, way in reversed(list(ways.items())):
        records = sort(records, [path], way < 0)
    return records


def _ranks(values: list[Any]) -> list[Any]:
    """Values that all have one usual type are their own ranks."""
    kinds = set(map(type, values))
    if kinds == {float} and not any(map(isnan, values)):
        return values
    if len(kinds) == 1 and kinds <= OWN_RANK and (kinds != {datetime} or {value.tzinfo for value in values} == {UTC}):
        return values
    return list(map(rank, values))


def project(record: Record, paths: Iterable[str]) -> Record:
    """A record with only `paths`, nested as in the original. Missing paths are left out."""
    kept: Record = {}
    for path in paths:
        if path in record:
            kept[path] = record[path]
        elif found := locate(record, path):
            kept = _with(kept, *found)
    return kept


def projected(records: list[Record], paths: Sequence[str]) -> list[Record]:
    """`project` for each. A store has often done it already."""
    if set(map(len, records)) == {len(paths)} and list(chain.from_iterable(records)) == [*paths] * len(records):
        return records
    return [project(record, paths) for record in records]


def with_value(record: Record, path: str, value: Any) -> Record:
    """A copy of `record` with `value` at `path`. Missing parents are made."""
    if "." not in path:
        return {**record, path: value}
    found = locate(record, path)
    return _with(record, found[0] if found else _new_steps(record, path), value)


def _new_steps(record: Record, path: str) -> Steps:
    for parent, rest in splits(path):
        if rest is not None and (found := locate(record, parent)):
            if not isinstance(found[1], dict | None):
                raise DataError(f'cannot set "{path}": "{parent}" holds {show(found[1])}. Choose another field.')
            return (*found[0], *rest.split("."))
    return tuple(path.split("."))


def _with(container: Any, steps: Steps, value: Any) -> Any:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(step, int):
        items = list(container or ())
        items += [None] * (step + 1 - len(items))
        items[step] = _with(items[step], rest, value)
        return items
    fields = dict(container or ())
    fields[step] = _with(fields.get(step), rest, value)
    return fields
