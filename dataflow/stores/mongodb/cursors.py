"""Cursors that hand over each batch as bytes, so that one C call decodes it."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import bson
from bson import Int64
from bson.raw_bson import RawBSONDocument
from pymongo.errors import PyMongoError

from dataflow.errors import DataError
from dataflow.records.values import Record
from dataflow.stores.mongodb.codec import OPTIONS, decode
from dataflow.stores.mongodb.collections import Db

SNAPSHOT_TOO_OLD = 239
GONE = (26, 43, 175, 237, SNAPSHOT_TOO_OLD, 246, 361)  # error codes: the collection, its cursor or its snapshot is
_RAW = OPTIONS.with_options(document_class=RawBSONDocument)


def raw_batches(db: Db, command: dict[str, Any], batch_size: int) -> Generator[bytes, None, None]:
    """Runs a `find` or an `aggregate`, and gives each reply's BSON array of documents."""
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
                command = {"getMore": Int64(cursor_id), "collection": name, "batchSize": batch_size}
        finally:
            if cursor_id:
                with suppress(PyMongoError):
                    db.command("killCursors", name, cursors=[Int64(cursor_id)], session=session)


def records_in(array: bytes) -> list[Record]:
    return decode(_document(b"\x04\0" + array))[""]


def slices_in(array: bytes, size: int) -> Iterator[list[Record]]:
    """The array's records, `size` at a time. An item starts with its type and its number, so a search finds it."""
    start = 4
    for number in count(size, size):
        if (stop := array.find(b"\x03%d\0" % number, start)) < 0:
            break
        try:
            records = records_in(_document(array[start:stop]))
        except DataError:  # those bytes were inside a record
            break
        yield records
        start = stop
    yield records_in(_document(array[start:-1]))


def _take_apart(cursor: bytes | memoryview) -> tuple[bytes, int]:
    """The batch and the id of a cursor document. The driver would make an object for each record on the way."""
    view = memoryview(cursor)
    head = bytes(view[:1024])
    element = head.find(b"\x04nextBatch\0")
    first = head.find(b"\x04firstBatch\0")
    element = min(at for at in (element, first) if at >= 0)
    start = head.index(0, element) + 1
    end = start + int.from_bytes(view[start : start + 4], "little")
    others = bson.decode(_document(bytes(view[4:element]) + bytes(view[end:-1])))
    return bytes(view[start:end]), others["id"]


def _document(elements: bytes) -> bytes:
    return b"".join([(len(elements) + 5).to_bytes(4, "little"), elements, b"\0"])
