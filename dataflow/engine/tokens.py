"""Ids and keys as 64-bit integers that are the same in every process."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any
from zlib import crc32

import bson
from bson import ObjectId
from xxhash import xxh3_64_intdigest

from dataflow.stores.mongodb import codec

NONE = -1  # the token of a null key, and the missing side of an unmatched record. No hash gives it.


def of_keys(keys: Sequence[Hashable]) -> Sequence[int]:
    """Equal keys get equal tokens. Unequal ones may too, which only makes them travel together."""
    if set(map(type, keys)) == {int}:
        return list(map(hash, keys))
    return [NONE if key is None else _stable_hash(key) for key in keys]


def of_ids(ids: Sequence[Any]) -> tuple[Sequence[int], dict[int, bytes]]:
    """A natural number is its own token. Any other id gets a negative one, and a spelling that `id_from` reads."""
    if set(map(type, ids)) == {int} and min(ids) >= 0 and max(ids) < 2**63:
        return ids, {}
    spelt = [b"o" + each.binary if type(each) is ObjectId else _spelling(each) for each in ids]
    tokens = [each if isinstance(each, int) else -2 - (xxh3_64_intdigest(each) >> 2) for each in spelt]
    return tokens, {token: each for token, each in zip(tokens, spelt, strict=True) if isinstance(each, bytes)}


def id_from(spelling: bytes) -> Any:
    kind, rest = spelling[:1], spelling[1:]
    return ObjectId(rest) if kind == b"o" else rest.decode() if kind == b"s" else codec.decode(rest)[""]


def _spelling(value: Any) -> int | bytes:
    if type(value) is str:
        return b"s" + value.encode(errors="replace")
    if type(value) in (int, float, Decimal) and value == value and 0 <= value < 2**63 and value == int(value):
        return int(value)
    try:
        return b"b" + bson.encode({"": value}, codec_options=codec.OPTIONS)
    except (bson.errors.BSONError, ArithmeticError):  # a SQL store may hold it. No refresh will find it by this name.
        return b"s" + ascii(value).encode()


def _stable_hash(key: Any) -> int:
    """Equal for equal keys in every process, which `hash` is only for numbers."""
    if isinstance(key, str):
        return crc32(key.encode(errors="surrogatepass"))
    if isinstance(key, tuple):
        return hash(tuple(map(_stable_hash, key)))
    if hasattr(key, "as_integer_ratio"):
        return hash(key)
    if hasattr(key, "timestamp"):
        return hash(key.timestamp())
    if isinstance(key, frozenset):
        return sum(map(_stable_hash, key)) % 2**63
    return crc32(key if isinstance(key, bytes) else repr(key).encode())
