"""Ids and keys as 64-bit integers that are the same in every process."""

from __future__ import annotations

import pickle
from collections.abc import Hashable, Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any
from zlib import crc32

from bson import ObjectId
from xxhash import xxh3_64_intdigest

from dataflow.records.values import digest_of, in_field_order

NONE = -1  # the token of a null key, and the missing side of an unmatched record. No hash gives it.


def of_keys(keys: Sequence[Hashable]) -> Sequence[int]:
    """Equal keys get equal tokens. Unequal ones may too, which only makes them travel together."""
    if type(None) in set(map(type, keys)):
        return [NONE if key is None else _stable_hash(key) for key in keys]
    return _stable_hashes(keys)


def of_ids(ids: Sequence[Any]) -> tuple[Sequence[int], dict[int, bytes]]:
    """A natural number is its own token. Any other id gets a negative one, and a spelling that `id_from` reads."""
    if set(map(type, ids)) == {int} and min(ids) >= 0 and max(ids) < 2**63:
        return ids, {}
    tokens, spellings = [], {}
    for each in ids:
        if type(each) is ObjectId:
            spelling = name = b"o" + each.binary
        elif type(each) is str:
            spelling = name = b"s" + each.encode(errors="replace")
        elif type(each) in (int, float, Decimal) and each == each and 0 <= each < 2**63 and each == int(each):
            tokens.append(int(each))
            continue
        else:
            spelling, name = b"p" + pickle.dumps(each), digest_of(in_field_order(each))
        tokens.append(token := -2 - (xxh3_64_intdigest(name) >> 2))
        spellings[token] = spelling
    return tokens, spellings


def id_from(spelling: bytes) -> Any:
    kind, rest = spelling[:1], spelling[1:]
    return ObjectId(rest) if kind == b"o" else rest.decode() if kind == b"s" else pickle.loads(rest)


def _stable_hashes(keys: Sequence[Any]) -> list[int]:
    """`_stable_hash` for each, with no Python call for the usual keys."""
    kinds = set(map(type, keys))
    if kinds == {int}:
        return list(map(hash, keys))
    if kinds == {str}:
        return list(map(crc32, map(str.encode, keys, repeat("utf-8"), repeat("surrogatepass"))))
    if kinds == {tuple} and keys[0] and len(set(map(len, keys))) == 1:
        return list(map(hash, zip(*map(_stable_hashes, zip(*keys, strict=True)), strict=True)))
    return list(map(_stable_hash, keys))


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
