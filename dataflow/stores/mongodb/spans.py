"""When each collection was written, so that a search for its changes can skip the rest of the history.

A database's memory is the time `until` which its history has been read, and for each name the time of its last write
and its spans: (after, last, entries), packed, since most readers need none of them.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any

from bson import Timestamp

from dataflow.errors import DataError
from dataflow.records.values import id_keys
from dataflow.stores.mongodb import codec
from dataflow.stores.mongodb.collections import Db
from dataflow.stores.mongodb.history import DELETED, INSERTED, HistoryLost, records_written, writes_to
from dataflow.stores.snapshot import NeedsRebuild

Memory = dict[str, Any]
Known = dict[Any, bytes | None]  # by the key of an id: its record's body, which is empty if it is gone; or None
TOO_MANY = "changed so much that a rebuild is cheaper"
_SPAN = struct.Struct("<QQQ")
_MOST_SPANS = 8  # then the two oldest become one
_KNOWN_BYTES = 30_000_000
_REPEATS = 10_000  # writes to the same ids that are still worth reading


def advanced(db: Db, memory: Memory, names: Sequence[str], until: Timestamp) -> Memory:
    """Brings every name ever asked for up to `until`. One with no known history may have been written at any time."""
    known = {name: rest for name, *rest in memory.get("writes", ())}
    written = writes_to(db, list(known), memory["until"], until) if known else {}
    for name, (first, last, entries) in (written or {}).items():
        spans = known[name][1] + _SPAN.pack(number(first) - 1, number(last), entries)
        if len(spans) > _MOST_SPANS * _SPAN.size:
            oldest, second = _SPAN.iter_unpack(spans[: 2 * _SPAN.size])
            spans = _SPAN.pack(oldest[0], second[1], oldest[2] + second[2]) + spans[2 * _SPAN.size :]
        known[name] = [last, spans]
    unknown = dict.fromkeys([*names, *known], (until, _SPAN.pack(0, number(until), 0)))
    entries_of = unknown | ({} if written is None else known)
    return {"until": until, "writes": [[name, *rest] for name, rest in entries_of.items()]}


def changes(
    db: Db, name: str, memory: Memory, after: Timestamp, until: Timestamp, most: int, but: Any = None
) -> tuple[list[Any], Known]:
    """The ids written in that span, `but` not by that session. Raises NeedsRebuild past `most`, or if unknown.

    The history also has the last form of a record that was inserted or deleted, which is then known without a read.
    """
    found: dict[Any, Any] = {}
    known: Known = {}
    room = _KNOWN_BYTES
    try:
        for start, stop in _worth_reading(name, memory, number(after), number(until), most):
            for writes in records_written(db, name, _time(start), _time(stop), but):
                ids = [document["_id"] for _, document in writes]
                documents = [document for kind, document in writes if kind == INSERTED and room > 0]
                bodies = codec.encode(documents) if documents else []
                room, inserted = room - sum(map(len, bodies)), iter(bodies)
                for key, each, (kind, _) in zip(id_keys(ids), ids, writes, strict=True):
                    found[key], known[key] = (
                        each,
                        next(inserted, None) if kind == INSERTED else b"" if kind == DELETED else None,
                    )
                if len(found) > most:
                    raise NeedsRebuild(TOO_MANY)
    except HistoryLost:
        raise NeedsRebuild("has changes that the server's history no longer holds") from None
    except DataError:
        raise NeedsRebuild("has had a record that Python cannot hold") from None
    return list(found.values()), known


def is_unseen(packed: bytes) -> bool:
    """Whether no write has been seen since the history became known."""
    return len(packed) == _SPAN.size


def number(time: Timestamp) -> int:
    return time.time << 32 | time.inc


def _time(packed: int) -> Timestamp:
    return Timestamp(*divmod(packed, 2**32))


def _worth_reading(name: str, memory: Memory, after: int, until: int, most: int) -> Iterator[tuple[int, int]]:
    if after > until:
        raise HistoryLost
    packed = next((entry[2] for entry in memory.get("writes", ()) if entry[0] == name), None)
    spans = [*_SPAN.iter_unpack(packed), (number(memory["until"]), until, 0)] if packed else [(0, until, 0)]
    if sum(entries for start, _, entries in spans if after <= start < until) > most + _REPEATS:
        raise NeedsRebuild(TOO_MANY)
    clipped = ((max(start, after), min(stop, until)) for start, stop, _ in spans)
    return ((start, stop) for start, stop in clipped if start < stop)
