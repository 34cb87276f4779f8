"""The kind of column that holds a field's values intact, and how kinds widen."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from functools import reduce
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

from bson import ObjectId

from dataflow.errors import DataError
from dataflow.records.paths import field
from dataflow.records.schema import check_records, field_names
from dataflow.records.values import TYPE_NAMES, Record, as_utc, from_numpy, show

EXACT_IN_FLOAT = 2**53
_STORED_AS = {"list": "json", "dict": "json", "objectid": "string"}
_PLAIN = {kind: _STORED_AS.get(name, name) for kind, name in TYPE_NAMES.items() if kind is not ObjectId}
_WIDER = {("decimal", "integer"): "decimal", ("float", "integer"): "float", ("date", "datetime"): "datetime"}
_TO_PLAIN: dict[Any, Callable[[Any], Any]] = {
    ObjectId: str,
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes | bytearray | memoryview: bytes,
    datetime: lambda moment: datetime.combine(moment.date(), moment.timetz()),
}


class Kind(NamedTuple):
    name: str  # a schema's type, "json" for nested and mixed values, or "null" while there has been no value
    places: int = 0  # of decimals
    large: bool = False  # it has an integer that no float holds


NULL, JSON = Kind("null"), Kind("json")
Layout = dict[str, Kind]  # by field


def widened(one: Kind, other: Kind) -> Kind:
    """The narrowest kind that holds the values of both."""
    if NULL in (one, other):
        return other if one == NULL else one
    low, high = sorted((one.name, other.name))
    name, large = low if low == high else _WIDER.get((low, high)), one.large or other.large
    if name is None or (name == "float" and large):
        return JSON
    return Kind(name, max(one.places, other.places), large)


def merged(layouts: Iterable[Layout]) -> Layout:
    result: Layout = {}
    for layout in layouts:
        result |= {name: widened(result.get(name, NULL), kind) for name, kind in layout.items()}
    return result


def declared_layout(schema: Mapping[str, str]) -> Layout:
    return {name: Kind(_STORED_AS.get(kind, kind)) for name, kind in schema.items() if "." not in name}


def plain(value: Any) -> Any:
    """The value as a table gives it back."""
    if type(value) in _PLAIN or type(value := from_numpy(value)) in _PLAIN:
        return value
    if any(value is getattr(sys.modules.get("pandas"), missing, None) for missing in ("NA", "NaT")):
        return None
    return next((convert(value) for kind, convert in _TO_PLAIN.items() if isinstance(value, kind)), value)


def as_stored(records: list[Record]) -> list[Record]:
    if set(map(type, chain.from_iterable(map(dict.values, records)))) <= _PLAIN.keys():
        return records
    return [{name: plain(value) for name, value in record.items()} for record in records]


class Batch:
    """Checked records, column by column."""

    def __init__(self, records: list[Record], schema: Mapping[str, str]) -> None:
        check_records(records, schema)
        self.records = records
        self.columns: dict[str, list[Any]] = {}
        self.layout: Layout = {}
        self.with_nulls: set[str] = set()
        declared = declared_layout(schema)
        for name in field_names(records):
            values = field(records, name)
            if not (types := set(map(type, values))) <= _PLAIN.keys():
                values = list(map(plain, values))
                types = set(map(type, values))
            if NoneType in types:
                self.with_nulls.add(name)
            if schema.get(name) == "date":
                values, types = list(map(_day, values)), {date}
            kind = reduce(widened, (_kind(each, values, len(types) > 1) for each in types), declared.get(name, NULL))
            self.columns[name], self.layout[name] = values, kind
            if name in declared:
                self._check_fit(name, declared[name])

    def _check_fit(self, name: str, declared: Kind) -> None:
        for record, value in zip(self.records, self.columns[name], strict=True):
            too_large = declared.name == "float" and type(value) is int and abs(value) > EXACT_IN_FLOAT
            if too_large or (declared.name == "date" and type(value) is datetime):
                raise DataError(
                    f'the field "{name}" is declared {declared.name}, which would change {show(value)} in the record '
                    f"{show(record)}. Correct the value or the schema."
                )


def _day(value: Any) -> Any:
    """MongoDB gives a date back as its midnight."""
    if isinstance(value, datetime) and as_utc(day := as_utc(value).date()) == as_utc(value):
        return day
    return value


def _kind(python_type: type, values: list[Any], mixed: bool) -> Kind:
    if mixed and python_type in (int, Decimal):
        values = [value for value in values if type(value) is python_type]
    if python_type is int:
        largest = max(max(values), -min(values) - 1)
        return Kind("integer" if largest < 2**63 else "decimal", large=largest >= EXACT_IN_FLOAT)
    if python_type is Decimal:
        return Kind("decimal", max(0, 0, *(-value.as_tuple().exponent for value in values if value.is_finite())))
    return Kind(_PLAIN.get(python_type, "json"))
