"""Cursors that hand over each batch as bytes, so that one C call decodes it."""

from __future__ import annotations

import struct
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import bson
from bson import Int64
from bson.raw_bson import RawBSONDocument
from pymongo.errors import PyMongoError

from dataflow.errors import DataError
from dataflow.records.batches import WARM
from dataflow.records.values import Record
from dataflow.stores.mongodb.codec import OPTIONS, decode
from dataflow.stores.mongodb.collections import Db

SNAPSHOT_TOO_OLD = 239
GONE = (26, 43, 175, 237, SNAPSHOT_TOO_OLD, 246, 361)  # error codes: the collection, its cursor or its snapshot is
_RAW = OPTIONS.with_options(document_class=RawBSONDocument)
BATCH_BYTES = 1_000_000
_WARM_BYTES = 80_000
_around_array = struct.Struct("<i2si").pack


def raw_batches(db: Db, command: dict[str, Any], batch_size: int, most: int = 0) -> Generator[bytes, None, None]:
    """Runs a `find` or an `aggregate`, and gives each reply's BSON array of documents.

    Small documents, as a projection makes them, let a batch grow to the `most`.
    """
    name = next(iter(command.values()))
    cursor_id = 0
    with db.client.start_session(causal_consistency=False) as session:
        try:
            while True:
                reply: Any = db.command(command, codec_options=_RAW, session=session)
                array, cursor_id = _take_apart(reply["cursor"].raw)
                yield array
                if not cursor_id:
                    return
                if len(array) < BATCH_BYTES // 2:
                    batch_size = max(batch_size, min(most, 2 * batch_size))
                command = {"getMore": Int64(cursor_id), "collection": name, "batchSize": batch_size}
        finally:
            if cursor_id:
                with suppress(PyMongoError):
                    db.command("killCursors", name, cursors=[Int64(cursor_id)], session=session)


def records_in(array: bytes) -> list[Record]:
    return _decoded(memoryview(array)[4:-1])


def slices_in(array: bytes) -> Iterator[list[Record]]:
    """The array's records, as many at a time as stay warm. An item starts with its type and its number."""
    view, start = memoryview(array), 4
    each = int.from_bytes(view[7:11], "little")  # the size of the first, after its type and its number
    size = max(WARM, _WARM_BYTES // max(1, each))
    for number in count(size, size) if size * each < len(array) else ():
        if (stop := array.find(b"\x03%d\0" % number, start)) < 0:
            break
        try:
            records = _decoded(view[start:stop])
        except DataError:  # those bytes were inside a record
            break
        yield records
        start = stop
    yield _decoded(view[start:-1])


def _decoded(items: memoryview) -> list[Record]:
    return decode(b"".join([_around_array(len(items) + 12, b"\x04\0", len(items) + 5), items, b"\0\0"]))[""]


def _take_apart(cursor: bytes | memoryview) -> tuple[bytes, int]:
    """The batch and the id of a cursor document. The driver would make an object for each record on the way."""
    view = memoryview(cursor)
    head = bytes(view[:1024])
    element = head.find(b"\x04nextBatch\0")
    first = head.find(b"\x04firstBatch\0")
    element = min(at for at in (element, first) if at >= 0)
    start = head.index(0, element) + 1
    end = start + int.from_bytes(view[start : start + 4], "little")
    others = b"".join([view[4:element], view[end:]])
    return bytes(view[start:end]), bson.decode((len(others) + 4).to_bytes(4, "little") + others)["id"]
