"""What `where` means. A store may narrow a read first, but this decides which records match."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from dataflow.errors import UsageError
from dataflow.records.limits import MAX_VALUES, TOO_MANY, excess
from dataflow.records.paths import column
from dataflow.records.values import Record, family, from_numpy, key_of, show

Test = Callable[[Any], bool]
ONE_OF = "one of"
_ORDERED = {"number", "string", "datetime", "boolean", "binary", "objectid", "uuid"}
_NAN = key_of(float("nan"))


class Condition(NamedTuple):
    path: str
    operator: str
    operand: Any
    test: Test


def parse(where: Mapping[str, Any] | None) -> list[Condition]:
    """The conditions of a `where`, all of which a record must meet."""
    if where is None:
        return []
    if not isinstance(where, Mapping) or not all(isinstance(path, str) for path in where):
        raise UsageError(f'`where` must be a dict by field, such as {{"status": "paid"}}, not {show(where)}.')
    if problem := excess(dict(where)):
        raise UsageError(f"`where` {problem}, or contains itself. Put a long list in a node, and join it.")
    conditions = []
    for path, wanted in where.items():
        if path in ("$or", "$and", "$nor", "$expr", "$where"):
            raise UsageError(f'"{path}" is not part of `where`. Give a list for "one of", or use SQL.')
        if not isinstance(wanted, Mapping):
            conditions.append(_condition(path, ONE_OF, wanted))
            continue
        for name, operand in (wanted or {"": None}).items():
            if name not in _OPERATORS:
                raise UsageError(f'`where` on "{path}": "{name}" is not an operator. Use {" ".join(_OPERATORS)}.')
            conditions.append(_condition(path, name, operand))
    return conditions


def _condition(path: str, name: str, operand: Any) -> Condition:
    try:
        if name == ONE_OF:
            return Condition(path, name, _listed(operand), _one_of(operand))
        return Condition(path, name, from_numpy(operand), _OPERATORS[name](from_numpy(operand)))
    except (TypeError, ValueError, ArithmeticError, RecursionError, re.error) as error:
        raise UsageError(f'`where` on "{path}": {name} cannot take {show(operand)}: {error}.') from None


def storable(where: Any) -> Any:
    """The same `where` with lists in place of sets and ranges, in an order that every process agrees on."""
    if isinstance(where, Mapping):
        return {name: storable(wanted) for name, wanted in where.items()}
    if isinstance(where, set | frozenset):
        return sorted(where, key=repr)
    return list(where) if isinstance(where, range) else where


def matching(records: list[Record], conditions: list[Condition]) -> list[Record]:
    """The records that meet every condition."""
    for path, _, _, test in conditions:
        records = list(compress(records, map(test, column(records, path))))
    return records


def _listed(operand: Any) -> list[Any]:
    if isinstance(operand := from_numpy(operand), re.Pattern):
        raise TypeError('a compiled pattern equals no value. Write {"~": "..."}')
    if isinstance(operand, range) and operand[MAX_VALUES:]:
        raise ValueError(f"it {TOO_MANY}. Give its ends to >= and <")
    return list(operand) if isinstance(operand, list | tuple | set | frozenset | range) else [operand]


def _one_of(operand: Any) -> Test:
    keys = set(map(key_of, _listed(operand)))
    return lambda value: (value if type(value) in (str, int) else key_of(value)) in keys


def _none_of(operand: Any) -> Test:
    is_one = _one_of(operand)
    return lambda value: not is_one(value)


def _ordered(compare: Callable[[Any, Any], bool], operand: Any) -> Test:
    kind, bound = family(type(operand)), key_of(operand)
    if kind not in _ORDERED or bound == _NAN:
        raise TypeError("it has no order")
    usual = int if kind == "number" else str if kind == "string" else None  # which needs no key

    def test(value: Any) -> bool:
        if type(value) is usual:
            return compare(value, bound)
        return family(type(value)) == kind and (key := key_of(value)) != _NAN and compare(key, bound)

    return test


def _pattern(flags: int, operand: Any) -> Test:
    if not isinstance(operand, str):
        raise TypeError("it is not text")
    search = re.compile(operand, flags).search
    return lambda value: isinstance(value, str) and search(value) is not None


def _as_sets(compare: Callable[[Any, Any], bool], operand: Any) -> Test:
    keys = set(map(key_of, _listed(operand)))
    return lambda value: isinstance(value, list) and compare(set(map(key_of, value)), keys)


_OPERATORS: dict[str, Callable[[Any], Test]] = {
    "!=": _none_of,
    "<": partial(_ordered, operator.lt),
    "<=": partial(_ordered, operator.le),
    ">": partial(_ordered, operator.gt),
    ">=": partial(_ordered, operator.ge),
    "~": partial(_pattern, 0),
    "~*": partial(_pattern, re.IGNORECASE),
    "@>": partial(_as_sets, operator.ge),
    "<@": partial(_as_sets, operator.le),
}
