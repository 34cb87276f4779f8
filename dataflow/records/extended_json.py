"""Values as MongoDB Extended JSON: plain JSON, with a wrapper such as {"$oid": ...} for what JSON lacks."""

from __future__ import annotations

import gc
import json
import re
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import Any
from uuid import UUID

import orjson
from bson import ObjectId
from bson.errors import InvalidId

from dataflow.errors import DataError
from dataflow.records import limits
from dataflow.records.limits import MAX_DEPTH, MAX_VALUES
from dataflow.records.values import EPOCH, as_utc, from_numpy, show

TOO_DEEP = f"a value {limits.TOO_DEEP}. Flatten it."
_LARGEST_EXPONENT = 200_000  # above PostgreSQL's. Comparing or storing 1e999999999 would spell out its digits.
_without_strings = partial(re.compile(r'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL).sub, "")
_MOST_ORDINARY_TEXT = 8_000_000  # orjson takes many times a text's size, and crashes if it cannot have that
_PLAIN = frozenset({str, int, bool, type(None)})


def to_json(value: Any) -> str:
    """One line of JSON, from which `from_json` gives the value back. A date comes back as its midnight in UTC."""
    return _encode(_wrap(value, MAX_DEPTH))


def to_json_lines(values: list[Any]) -> list[str]:
    """`to_json` of each, though an exponent may be spelt otherwise. orjson takes half the time for ordinary ones."""
    if _are_ordinary(values):
        with suppress(orjson.JSONEncodeError):  # an integer past 64 bits, or half a surrogate pair
            return [orjson.dumps(each, _wrapper, orjson.OPT_PASSTHROUGH_DATETIME).decode() for each in values]
    return list(map(to_json, values))


def from_json(text: str) -> Any:
    """The value that JSON or Extended JSON spells, in the relaxed, canonical or legacy form."""
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise DataError(TOO_DEEP) from None
    except ValueError as error:
        raise DataError(f"{show(text)} is not JSON: {error}.") from None
    check_depth(value, text, 0, len(text))
    return value


def check_depth(value: Any, text: str, start: int, end: int) -> None:
    """Refuses a value past `MAX_DEPTH`. `text[start:end]` is its JSON, which spares nearly all values the walk."""
    nests = end - start > 2 * MAX_DEPTH and text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH
    if nests and limits.excess(value) == limits.TOO_DEEP:
        raise DataError(TOO_DEEP)


def check_values(text: str) -> None:
    """Refuses the JSON of a record, or its start, past `MAX_VALUES`. Parsed, it could take 25 times the memory."""
    if most_values(text) > MAX_VALUES and most_values(_without_strings(text)) > MAX_VALUES:
        raise DataError(f"a record {limits.TOO_MANY}. Split it.")


def most_values(text: str) -> int:
    """The most values that a piece of JSON can hold, since one of these marks comes before each."""
    return sum(map(text.count, ",[{"))


def iso_text(moment: date) -> str:
    """A moment in UTC, as 2024-01-31T10:20:30Z."""
    if type(moment) is datetime and moment.tzinfo is UTC:  # as every store gives it
        return orjson.dumps(moment, None, orjson.OPT_UTC_Z)[1:-1].decode()
    return as_utc(moment).isoformat()[:-6] + "Z"


def _are_ordinary(level: list[Any]) -> bool:
    """Whether the encoder can be left to wrap the values, as `_wrap` would change no dict and refuse nothing."""
    for _ in range(MAX_DEPTH):
        kinds = set(map(type, level))
        if float in kinds and not isfinite(sum([item for item in level if type(item) is float])):
            break  # orjson would write null
        if str in kinds and sum([len(item) for item in level if type(item) is str]) > _MOST_ORDINARY_TEXT:
            break
        if not kinds & {dict, list}:
            return kinds <= _ORDINARY
        names = set().union(*(item for item in level if type(item) is dict))
        if len(level) > MAX_VALUES or not kinds <= _ORDINARY or any(type(n) is not str or "$" in n for n in names):
            break
        if sum(map(len, names)) > _MOST_ORDINARY_TEXT:
            break
        level = gc.get_referents(*(item for item in level if type(item) is dict or type(item) is list))
    return False


def _wrap(value: Any, room: int) -> Any:
    if isinstance(value, float):
        return value if isfinite(value) else {"$numberDouble": json.dumps(value)}
    if isinstance(value, dict | list | tuple):
        if not room:
            raise DataError(TOO_DEEP)
        if not isinstance(value, dict):
            return [item if type(item) in _PLAIN else _wrap(item, room - 1) for item in value]
        try:
            names = "".join(value)
        except TypeError:
            raise DataError(f"{show(value)} has a key that is not text, which JSON would change. Use str().") from None
        wrapped = {name: item if type(item) in _PLAIN else _wrap(item, room - 1) for name, item in value.items()}
        # Extended JSON has no way to say that a dict only looks like a wrapper, so this one is our own.
        return {"$dict": list(wrapped.items())} if "$" in names and tuple(value) in _UNWRAP else wrapped
    for kind in type(value).__mro__:
        if kind in _WRAP:
            return _WRAP[kind](value)
    if type(plain := from_numpy(value)) is not type(value):
        return _wrap(plain, room)
    raise DataError(f"{show(value)} is a {type(value).__name__}, which a file cannot hold. Convert it first.")


_WRAP: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys([str, int, type(None)], lambda value: value),
    **dict.fromkeys([date, datetime], lambda value: {"$date": iso_text(value)}),
    Decimal: lambda value: {"$numberDecimal": str(value)},
    bytes: lambda value: {"$binary": {"base64": b64encode(value).decode(), "subType": "00"}},
    UUID: lambda value: {"$uuid": str(value)},
    ObjectId: lambda value: {"$oid": str(value)},
}
_ORDINARY = {*_WRAP, bool, float, dict, list} - {UUID}  # which orjson would not wrap


def _wrapper(value: Any) -> Any:
    return _WRAP[type(value)](value)


def _moment(value: Any) -> datetime:
    if type(value) in (int, float):
        return EPOCH + timedelta(milliseconds=value)
    return as_utc(datetime.fromisoformat(value))


def _decimal(value: Any) -> Decimal:
    if abs((number := Decimal(str(value))).adjusted()) > _LARGEST_EXPONENT:
        raise ValueError(value)
    return number


def _binary(text: str, subtype: str | int) -> bytes | UUID:
    data = b64decode(text, validate=True)
    return UUID(bytes=data) if int(str(subtype), 16) == 4 else data


# By the keys of the wrapper. One for a type that records lack, such as $timestamp, stays a dict.
_UNWRAP: dict[tuple[str, ...], Callable[..., Any]] = {
    ("$oid",): lambda value: ObjectId(str(value)),
    ("$date",): _moment,
    ("$numberInt",): lambda value: int(str(value)),
    ("$numberLong",): lambda value: int(str(value)),
    ("$numberDouble",): lambda value: float(str(value)),
    ("$numberDecimal",): _decimal,
    ("$uuid",): lambda value: UUID(str(value)),
    ("$binary",): lambda value: _binary(value["base64"], value["subType"]),
    ("$binary", "$type"): _binary,
    ("$type", "$binary"): lambda subtype, text: _binary(text, subtype),
    ("$symbol",): lambda value: value + "",
    ("$undefined",): lambda value: {True: None}[value],
    ("$dict",): lambda pairs: _distinct([(name + "", value) for name, value in pairs]),
}


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        values = [value for key, value in pairs if key == name]
        raise DataError(f'an object repeats the key "{name}", with the values {show(values)}. Rename or remove one.')
    return fields


def _unwrap(pairs: list[tuple[str, Any]]) -> Any:
    if len(fields := dict(pairs)) < len(pairs):
        return _distinct(pairs)
    if len(fields) > 2 or (unwrap := _UNWRAP.get(tuple(fields))) is None:
        return fields
    try:
        return unwrap(*fields.values())
    except (ValueError, TypeError, KeyError, ArithmeticError, InvalidId):
        raise DataError(f"{show(fields)} is not valid Extended JSON. Correct the value, or rename its key.") from None


def _finite(text: str) -> float:
    if isfinite(number := float(text)):
        return number
    raise DataError(f"the number {show(text)} is too large for a float. Write it as text, or as a $numberDecimal.")


DECODER = json.JSONDecoder(object_pairs_hook=_unwrap, parse_float=_finite)
_encode = json.JSONEncoder(
    ensure_ascii=False,
    check_circular=False,
    allow_nan=False,
    separators=(",", ":"),
).encode
