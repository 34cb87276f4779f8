"""Records to BSON and back, a batch at a time, with every value intact."""

from __future__ import annotations

import struct
import sys
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal, DecimalException
from itertools import chain, count, repeat
from typing import Any

import bson
from bson import DBRef, Decimal128, Int64
from bson.binary import UuidRepresentation
from bson.codec_options import CodecOptions, TypeDecoder, TypeRegistry
from bson.errors import BSONError

from dataflow.errors import DataError
from dataflow.records.values import EPOCH, Record, as_utc, from_numpy, show

MAX_RECORD_BYTES = 16 * 2**20 - 1024
ID_BYTES = 13  # of a made id, as the first element of a document
_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)
_UNSTORABLE = (BSONError, OverflowError, ValueError, TypeError, RecursionError, DecimalException)
_size_at = struct.Struct("<i").unpack_from
_header = struct.Struct("<i").pack
_header_with_id = struct.Struct("<i5sq").pack


def _decoder(kind: type, convert: Any) -> TypeDecoder:
    return type("Decoder", (TypeDecoder,), {"bson_type": kind, "transform_bson": staticmethod(convert)})()


def _storable(value: Any) -> Any:
    if isinstance(value, Decimal):
        return Decimal128(value)
    if isinstance(value, date):
        return as_utc(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    plain = from_numpy(value)
    return as_utc(plain) if isinstance(plain, date) else plain


OPTIONS: CodecOptions[Record] = CodecOptions(
    uuid_representation=UuidRepresentation.STANDARD,
    type_registry=TypeRegistry(
        [
            _decoder(datetime, lambda naive: EPOCH + (naive - _NAIVE_EPOCH)),  # a third of the cost of `tz_aware`
            _decoder(Int64, int),
            _decoder(Decimal128, Decimal128.to_decimal),
            _decoder(DBRef, lambda reference: dict(reference.as_doc())),
        ],
        fallback_encoder=_storable,
    ),
)


def decode(document: bytes) -> Record:
    try:
        return bson.decode(document, OPTIONS)
    except BSONError as error:
        raise DataError(f"a stored record has a value that Python cannot hold: {error}") from None


def from_body(body: bytes) -> Record:
    return decode(documents([body], None))


def document(record: Record) -> bytes:
    """What `decode` reads."""
    return documents(encode([record]), None)


def encode(records: list[Record]) -> list[bytes]:
    """Each record as a BSON document without its leading size. One call for the batch is twice as fast as one each."""
    try:
        data = bson.encode({"": records}, codec_options=OPTIONS)
    except _UNSTORABLE as error:
        raise next(_refusals(records), DataError(f"cannot store the records: {error}")) from None
    bodies = bodies_in(data, 6)  # past the outer size, and the array's type and empty name
    if len(data) > MAX_RECORD_BYTES:
        _refuse_large(records, bodies)
    return bodies


def bodies_in(data: bytes, array_at: int = 0) -> list[bytes]:
    """The documents of a BSON array, each without its leading size."""
    bodies = []
    end, last = array_at + 4, array_at + _size_at(data, array_at)[0] - 1
    for header in _item_headers():
        if end >= last:
            break
        start = end + header
        end = start + _size_at(data, start)[0]
        bodies.append(data[start + 4 : end])
    return bodies


def _item_headers() -> Iterator[int]:
    """The bytes before each item of an array: its type, its number as text, and a NUL."""
    return chain.from_iterable(repeat(digits + 2, 9 * 10 ** (digits - 1) + (digits == 1)) for digits in count(1))


def documents(bodies: list[bytes], first_id: int | None) -> bytes:
    """Whole documents, end to end. With `first_id`, each gets the next integer as its `_id`."""
    if first_id is None:
        return b"".join([_header(len(body) + 4) + body for body in bodies])
    pieces = bodies * 2
    pieces[::2] = map(_header_with_id, [len(body) + 17 for body in bodies], repeat(b"\x12_id\0"), count(first_id))
    pieces[1::2] = bodies
    return b"".join(pieces)


def with_id(body: bytes, made_id: int) -> bytes:
    return _header_with_id(0, b"\x12_id\0", made_id)[4:] + body


def _refuse_large(records: list[Record], bodies: list[bytes]) -> None:
    for record, body in zip(records, bodies, strict=True):
        if len(body) > MAX_RECORD_BYTES:
            largest = max(record, key=lambda name: len(bson.encode({"": record[name]}, codec_options=OPTIONS)))
            raise DataError(
                f"the record {show(record)} takes {len(body):,} bytes, and MongoDB holds 16 MB at most. "
                f'Its largest field is "{largest}": split it, or keep it in a file.'
            )


def _refusals(records: list[Record]) -> Iterator[DataError]:
    for record in records:
        if found := _unstorable(record, ""):
            path, value = found
            yield DataError(
                f'MongoDB cannot hold {show(value)} ({type(value).__name__}) in the field "{path}" of the record '
                f"{show(record)}. {_remedy(value)}"
            )


def _unstorable(value: Any, path: str) -> tuple[str, Any] | None:
    try:
        bson.encode({"": value}, codec_options=OPTIONS)
    except RecursionError:
        if path:
            return path, value
    except _UNSTORABLE:
        pass
    else:
        return None
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
    for name, child in children:
        inner = f"{path}.{name}" if path else str(name)
        if isinstance(value, dict) and (not isinstance(name, str) or "\0" in name):
            return inner, {name: child}
        if found := _unstorable(child, inner):
            return found
    return path, value


def _remedy(value: Any) -> str:
    if isinstance(value, dict | list):
        return "Field names must be text with no NUL, and a value cannot contain itself."
    if isinstance(value, int | Decimal):
        return "Integers have 64 bits and decimals 34 digits: round it, or store it as text."
    return "Convert it to text, a number, a datetime, a list or a dict."
