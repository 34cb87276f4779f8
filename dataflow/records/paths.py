"""Field paths: `address.city`, `items.0.sku`. A field whose own name holds the dot wins."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from dataflow.errors import DataError, UsageError
from dataflow.records.limits import MAX_DEPTH
from dataflow.records.values import Record, keys_of, show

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
    if "." not in path:
        return [record.get(path) for record in records]
    return [get(record, path) for record in records]


def keys_at(records: list[Record], paths: Sequence[str]) -> list[Hashable]:
    """Each record's key: a stand-in for its values at `paths`, as `key_of` makes them."""
    columns = [keys_of(column(records, path)) for path in paths]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def project(record: Record, paths: Iterable[str]) -> Record:
    """A record with only `paths`, nested as in the original. Missing paths are left out."""
    kept: Record = {}
    for path in paths:
        if path in record:
            kept[path] = record[path]
        elif found := locate(record, path):
            kept = _with(kept, *found)
    return kept


def with_value(record: Record, path: str, value: Any) -> Record:
    """A copy of `record` with `value` at `path`. Missing parents are made."""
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
