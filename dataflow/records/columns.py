"""Finds the one Arrow type that holds all of a field's values intact."""

from __future__ import annotations

from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from itertools import chain, repeat
from operator import sub
from typing import Any

import pyarrow as pa

from dataflow.errors import DataError
from dataflow.records.extended_json import to_json
from dataflow.records.schema import field_names
from dataflow.records.values import EPOCH, NUMBERS, show, type_name

_PLAIN = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "datetime": pa.timestamp("us", "UTC"),
    "date": pa.date32(),
    "uuid": pa.uuid(),
    "objectid": pa.string(),
}
_JSON = pa.json_()
_DECIMAL_DIGITS = 38
_MOST_STRUCT_FIELDS = 500  # past this, a dict is a lookup table rather than a set of fields
_EXACT_IN_FLOAT = 2**53


@dataclass
class Column:
    """What has been seen at one field, or at one place inside it."""

    examples: dict[str, Any] = field(default_factory=dict)  # one value of each type
    largest_integer: int = 0
    past_64_bits: bool = False
    whole_digits: int = 0
    places: int = 0
    items: Column | None = None
    fields: dict[str, Column] = field(default_factory=dict)
    irregular: bool = False  # it holds dicts that no struct can
    has_empty: bool = False  # a dict, which a struct would fill with nulls

    def see(self, values: list[Any]) -> None:
        kinds = set(map(type, values))
        for kind in kinds - {type(None)}:
            some: list[Any] = values if len(kinds) == 1 else [value for value in values if type(value) is kind]
            name = type_name(kind)
            self.examples.setdefault(name, some[0])
            if name == "integer":
                highest, lowest = max(some), min(some)
                self.largest_integer = max(self.largest_integer, highest, -lowest)
                self.past_64_bits |= highest >= 2**63 or lowest < -(2**63)
            elif name == "decimal":
                self._see_decimals(some)
            elif name == "list":
                self.items = self.items or Column()
                self.items.see(list(chain.from_iterable(some)))
            elif name == "dict":
                self._see_dicts(some)

    def type_at(self, path: str, worked_on: Container[str] = ()) -> pa.DataType:
        """The type of a top-level field, or an error that names it.

        What no struct or list keeps intact is JSON as a whole. But if the field is `worked_on`, by its path in lower
        case, only the innermost such place is, and an empty dict is a struct of nulls.
        """
        found = self._type(path, worked_on if path.lower() in worked_on else None)
        if found is None:
            raise self._mixed(path)
        return found

    def array(self, values: list[Any], kind: pa.DataType) -> pa.Array:
        """`values` as an array of `kind`, which is this column's type."""
        if kind == _JSON:
            return pa.array([None if value is None else to_json(value) for value in values], kind)
        if "objectid" in self.examples:
            return pa.array([None if value is None else str(value) for value in values], kind)
        if self.items:
            offsets = [0]
            for value in values:
                offsets.append(offsets[-1] + len(value or ()))
            items = self.items.array(list(chain.from_iterable(filter(None, values))), kind.value_type)
            return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, kind, mask=_nulls(values))
        if self.fields:
            children = [
                self.fields[child.name].array(
                    [value.get(child.name) if value else None for value in values], child.type
                )
                for child in kind
            ]
            return pa.StructArray.from_arrays(children, fields=list(kind), mask=_nulls(values))
        if kind == _PLAIN["datetime"] and set(map(type, values)) == {datetime}:
            with suppress(TypeError):  # one is naive. Arrow takes five times as long to ask each for its offset.
                return pa.array(list(map(sub, values, repeat(EPOCH))), pa.duration("us")).view(kind)
        return pa.array(values, kind)

    def _see_decimals(self, values: list[Decimal]) -> None:
        for value in values:
            if not value.is_finite():
                self.examples["a decimal that is no number"] = value
                continue
            self.whole_digits = max(self.whole_digits, value.adjusted() + 1)
            self.places = max(self.places, -int(value.as_tuple().exponent))

    def _see_dicts(self, values: list[dict[str, Any]]) -> None:
        names = {**self.fields, **dict.fromkeys(field_names(values))}
        distinct = len({name.lower() for name in names if name})  # SQL ignores case in names
        self.has_empty |= not all(values)
        self.irregular |= distinct < len(names) or len(names) > _MOST_STRUCT_FIELDS
        for name in () if self.irregular else names:
            self.fields.setdefault(name, Column()).see([value.get(name) for value in values])

    def _mixed(self, path: str) -> DataError:
        examples = " and ".join(f"{name} ({show(value)})" for name, value in self.examples.items())
        return DataError(
            f'the field "{path}" holds {examples}, which no one column type keeps intact. '
            "Leave the field out, or give it one type with a map first."
        )

    def _type(self, path: str, worked_on: Container[str] | None) -> pa.DataType | None:
        names = set(self.examples)
        if not names:
            return pa.null()
        if names == {"list"} and self.items:
            item = self.items._type(path, worked_on)
            item = _JSON if item is None else item
            return _JSON if item == _JSON and worked_on is None else pa.list_(item)
        if names == {"dict"}:
            return _JSON if self.irregular or not self.fields else self._struct(path, worked_on)
        if names <= NUMBERS and (names != {"integer"} or self.past_64_bits):
            return self._number_type(names)
        return _PLAIN.get(names.pop()) if len(names) == 1 else None

    def _struct(self, path: str, worked_on: Container[str] | None) -> pa.DataType:
        children = {}
        for name, child in self.fields.items():
            kind = child._type(f"{path}.{name}", worked_on)
            if kind is None and f"{path}.{name}".lower() in (worked_on or ()):
                raise child._mixed(f"{path}.{name}")
            children[name] = _JSON if kind is None else kind
        return _JSON if worked_on is None and (self.has_empty or _JSON in children.values()) else pa.struct(children)

    def _number_type(self, names: set[str]) -> pa.DataType | None:
        if "float" in names and "decimal" not in names:
            return pa.float64() if self.largest_integer <= _EXACT_IN_FLOAT else None
        digits = max(self.whole_digits, Decimal(self.largest_integer).adjusted() + 1) + self.places
        return None if "float" in names or digits > _DECIMAL_DIGITS else pa.decimal128(_DECIMAL_DIGITS, self.places)


def _nulls(values: list[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())
