"""What a record is, and when two values are the same."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterable
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from math import inf
from typing import Any
from uuid import UUID

import xxhash
from bson import ObjectId

from dataflow.settings import redact

Record = dict[str, Any]

TYPE_NAMES: dict[type, str] = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "float",
    Decimal: "decimal",
    str: "string",
    bytes: "binary",
    datetime: "datetime",
    date: "date",
    UUID: "uuid",
    ObjectId: "objectid",
    list: "list",
    dict: "dict",
}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NUMBERS = frozenset({"integer", "float", "decimal"})
OWN_RANK = frozenset({int, str, datetime})  # values of one of these types sort as they are, if times are in UTC
_ORDER = ["null", "number", "string", "dict", "list", "binary", "uuid", "objectid", "boolean", "datetime"]
_OWN_KEY = frozenset({int, str, type(None)})
_AS_THEY_ARE = _OWN_KEY | {float, bool}


class _Short(reprlib.Repr):
    """Spells only so many values in all, since a record that contains itself has no end."""

    def __init__(self) -> None:
        super().__init__()
        self.maxdict, self.maxlist, self.maxstring, self.maxother = 20, 10, 200, 200
        self._left = 100

    def repr1(self, x: Any, level: int) -> str:
        self._left -= 1
        level = level if self._left > 0 else 0
        if isinstance(x, dict):  # the `repr` of a subclass would spell all of it
            return self.repr_dict(x, level)
        return super().repr1(x, level)

    def repr_int(self, x: int, level: int) -> str:
        return super().repr_int(x, level) if x.bit_length() < 2000 else "<a huge integer>"  # Python refuses to spell it

    def repr_str(self, x: str, level: int) -> str:
        whole = redact(x) if len(x) >= self.maxstring - 2 else x  # a cut could leave half a secret
        return super().repr_str(whole, level)


def type_name(kind: type) -> str:
    """The name that schemas and messages give a Python type."""
    return TYPE_NAMES.get(kind) or next(
        (TYPE_NAMES[base] for base in kind.__mro__ if base in TYPE_NAMES), kind.__name__
    )


def family(kind: type) -> str:
    """Values compare only within a family. All numbers are one, and so are dates and datetimes."""
    name = type_name(kind)
    return "number" if name in NUMBERS else "datetime" if name == "date" else name


def as_utc(moment: date) -> datetime:
    """An aware datetime in UTC. A naive one is taken as UTC, and a date as its midnight."""
    if not isinstance(moment, datetime):
        return datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def from_numpy(value: Any) -> Any:
    """The Python value of a NumPy scalar or array. Any other value comes back as it is."""
    if type(value).__module__ != "numpy":
        return value
    if value.dtype.kind in "mM":  # in nanoseconds, these would come out as bare integers
        value = value.astype(f"{value.dtype.kind}8[us]")
    return value.tolist()


def as_read_back(value: Any) -> Any:
    """The value as any store gives it back: with datetimes in UTC, lists for tuples, and nothing of NumPy's."""
    if isinstance(value, dict):
        return {name: item if type(item) in _AS_THEY_ARE else as_read_back(item) for name, item in value.items()}
    if isinstance(value := from_numpy(value), list | tuple):
        return list(map(as_read_back, value))
    return as_utc(value) if isinstance(value, datetime) else value


def key_of(value: Any) -> Hashable:
    """A hashable stand-in, equal exactly for equal values: 1 equals 1.0, but not "1" or True."""
    if type(value) in _OWN_KEY or (type(value) is datetime and value.tzinfo is UTC):
        return value
    value = from_numpy(value)
    if isinstance(value, bool):
        return ("boolean", int(value))
    if isinstance(value, float | Decimal):
        return value if value == value else ("nan",)
    if isinstance(value, date):
        return as_utc(value)
    if isinstance(value, list | tuple):
        return ("list", *map(key_of, value))
    if isinstance(value, dict):
        return ("dict", *((name, key_of(value[name])) for name in sorted(value)))
    return value if isinstance(value, Hashable) else (type(value).__name__, repr(value))


def keys_of(values: list[Any]) -> list[Hashable]:
    """`key_of` for each value, with no work for the usual keys."""
    return values if set(map(type, values)) <= _OWN_KEY else list(map(key_of, values))


def id_keys(ids: Iterable[Any]) -> list[Hashable]:
    """`keys_of` for ids, in which MongoDB tells two dicts apart by the order of their fields."""
    return keys_of([in_field_order(each) if type(each) is dict else each for each in ids])


def in_field_order(value: Any) -> Any:
    if isinstance(value, dict):
        return {"": [[name, in_field_order(item)] for name, item in value.items()]}
    return list(map(in_field_order, value)) if isinstance(value, list) else value


def are_alike(one: Record, other: Record) -> bool:
    """A quick test for equal records, which errs only towards no. `==` alone would take True for 1."""
    if one != other or [*one] != [*other]:
        return False
    kinds = [*map(type, one.values())]
    return kinds == [*map(type, other.values())] and dict not in kinds and list not in kinds


def digest_of(value: Any) -> bytes:
    """Sixteen bytes that are the same exactly for equal values, where keeping `key_of` would take too much memory."""
    if isinstance(value, dict):  # as `key_of` would, with no call for most fields
        key: Any = {
            name: item if type(item) in _OWN_KEY else _spelt(key_of(item)) for name, item in sorted(value.items())
        }
    else:
        key = _spelt(key_of(value))
    return xxhash.xxh3_128_digest(repr(key).encode(errors="surrogatepass"))


def _spelt(key: Any) -> Any:
    """Equal numbers get one form, whatever their types."""
    if isinstance(key, tuple):
        return tuple(map(_spelt, key))
    if not isinstance(key, int | float | Decimal):
        return key
    if key in (inf, -inf):
        return float(key)
    above, below = key.as_integer_ratio()
    return above if below == 1 else [above, below]


def rank(value: Any) -> tuple[Any, ...]:
    """What sorts any values as MongoDB does: null, numbers, text, dicts, lists, bytes, ids, booleans, datetimes."""
    place = _place(value.__class__)
    if isinstance(value, dict):
        return place, tuple((_place(item.__class__), name, rank(item)) for name, item in value.items())
    if isinstance(value, list):
        return place, tuple(map(rank, value))
    if value is None or value != value:  # NaN comes before every number
        return (place,)
    return place, key_of(value)


@cache
def _place(kind: Any) -> int:
    return _ORDER.index(family(kind)) if family(kind) in _ORDER else len(_ORDER)


def show(value: Any) -> str:
    """A value, cut short enough for a message."""
    return _Short().repr(value)
