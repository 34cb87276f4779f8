"""The part of a query that MongoDB can do.

Its own matching differs from `where` (in lists, dotted names and patterns), so it only narrows the read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from bson import ObjectId

from dataflow.errors import UsageError
from dataflow.records.paths import column, locate, splits
from dataflow.records.values import Record, keys_of, show
from dataflow.records.where import ONE_OF, Condition

_BOUNDS = {"<": "$lte", "<=": "$lte", ">": "$gte", ">=": "$gte"}  # inclusive, as an operand loses its microseconds
_EXACT_BOUNDS = {"<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}
_DECIMAL_DIGITS = 34  # to which MongoDB rounds a float that it compares with a decimal
_MOST_LISTED = 100_000
_MOST_SORTED_STEPS = 14  # each one doubles the ways to read a path, and so the pipeline


def narrowing(conditions: list[Condition]) -> dict[str, Any]:
    """A filter that passes at least the records that meet the conditions."""
    filters = []
    for path, operator, operand, _ in conditions:
        if not is_plain(path):
            continue
        if operator == ONE_OF and len(operand) <= _MOST_LISTED and all(map(_compares_alike, operand)):
            filters.append({path: {"$in": operand}})
        elif operator in _BOUNDS and _compares_alike(operand):
            filters.append({path: {_BOUNDS[operator]: operand}})
    return {"$and": filters} if filters else {}


def exactly(conditions: list[Condition]) -> dict[str, Any] | None:
    """A filter that passes just the records that meet the conditions, if there is one."""
    filters: list[dict[str, Any]] = []
    for path, operator, operand, _ in conditions:
        values = list(operand) if isinstance(operand, list) else [operand]
        if not is_plain(path) or len(values) > _MOST_LISTED or not all(map(_compares_exactly, values)):
            return None
        no_list = {"$not": {"$type": "array"}}
        if operator in (ONE_OF, "!="):
            filters.append({"$and" if operator == ONE_OF else "$nor": [{path: {"$in": values, **no_list}}]})
        elif operator in _EXACT_BOUNDS:
            filters.append({path: {_EXACT_BOUNDS[operator]: operand, **no_list}})
        else:
            return None
    return {"$and": filters} if filters else {}


def by_keys(records: list[Record], paths: Sequence[str]) -> dict[str, Any]:
    """A filter that passes at least the documents that share their key with one of the records."""
    filters = {}
    for path in paths:
        values = column(records, path)
        names = path.split(".")
        found = (locate(record, path) for record in records) if len(names) > 1 else ()
        nested_plainly = all(len(each[0]) == len(names) for each in found if each)
        if all(map(is_plain, names)) and nested_plainly and not {dict, list} & set(map(type, values)):
            filters[path] = {"$in": list(dict(zip(keys_of(values), values, strict=True)).values())}
    return filters


def projection(paths: Sequence[str] | None, with_id: bool) -> dict[str, int]:
    """A projection that keeps at least `paths`; empty for whole documents."""
    if paths is None or not all(map(is_plain, paths)):
        return {} if with_id else {"_id": 0}
    return {"_id": 0, **dict.fromkeys(paths or ["_id"], 1)}


def sorting(sort: dict[str, int], any_matches: Callable[[Record], bool]) -> list[dict[str, Any]]:
    """Pipeline stages that sort, and leave ties in the order of their ids.

    MongoDB sorts a list by one of its items, unless it lies inside a document. Putting it there costs more than
    asking `any_matches` whether there is a list at all.
    """
    lists = [{path: {"$type": "array"}} for path in sort if path != "_id"]
    if all(map(is_plain, sort)) and not (lists and any_matches({"$or": lists})):
        return [{"$sort": {**sort, "_id": sort.get("_id", 1)}}]
    for path in sort:
        if path.count(".") >= _MOST_SORTED_STEPS:
            raise UsageError(f"`sort` takes paths of up to {_MOST_SORTED_STEPS} steps, not {show(path)}. Use SQL.")
    keys = {f"key{place}": {"whole": _value_at("$$ROOT", path)} for place, path in enumerate(sort)}
    return [
        {"$replaceWith": {**keys, "record": "$$ROOT"}},
        {"$sort": {**dict(zip(keys, sort.values(), strict=True)), "record._id": 1}},
        {"$replaceWith": "$record"},
    ]


def is_plain(path: str) -> bool:
    return bool(path) and "." not in path and "\0" not in path and not path.startswith("$")


def _compares_alike(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) < 2**63
    return value is None or isinstance(value, float | str | date | ObjectId | UUID)


def _compares_exactly(value: Any) -> bool:
    if type(value) is float:
        return len(Decimal(value).as_tuple().digits) <= _DECIMAL_DIGITS
    if type(value) is datetime:
        return not value.microsecond % 1000
    return type(value) in (int, bool, str, type(None), date, ObjectId) and _compares_alike(value)


def _value_at(value: Any, path: str) -> dict[str, Any]:
    """The expression for what `paths.get` gives."""
    choices: list[Any] = []
    for name, rest in splits(path):
        in_dict = {"$getField": {"field": {"$literal": name}, "input": "$$value"}}
        in_list = {"$arrayElemAt": ["$$value", int(name)]} if name.isdecimal() and len(name) < 10 else None
        child = {"$cond": [{"$isArray": "$$value"}, in_list, in_dict]}
        choices.append(child if rest is None else _value_at(child, rest))
    return {"$let": {"vars": {"value": value}, "in": {"$ifNull": [*choices, None]}}}
