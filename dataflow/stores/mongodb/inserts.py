"""Encodes batches and sends them as raw `insert` commands."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import bson
from bson import Binary
from bson.raw_bson import RawBSONDocument
from pymongo.client_session import ClientSession

from dataflow.errors import DataChanged, DataError, DataflowError, ServerError
from dataflow.records.batches import Batches
from dataflow.records.schema import check_records
from dataflow.records.values import Record, show
from dataflow.stores.mongodb import carried, codec
from dataflow.stores.mongodb.client import DURABLE, write
from dataflow.stores.mongodb.collections import Db

DUPLICATE_KEY = 11000
MIXED_IDS = "either every record has an `_id` or none has"
_WRONG_COLLECTION = 361
RECORD_WEIGHT = 100  # what a record costs the server beyond its bytes
_FULL_BYTES, _FULL_RECORDS = 2_000_000, 10_000  # worth a command
_CHUNK_BYTES = 4_000_000
_CHUNK_RECORDS = 20_000


class Chunk(NamedTuple):
    """Encoded records, few enough for one command."""

    bodies: list[bytes]
    made_ids: bool

    def records(self) -> list[Record]:
        """The records as they will read back."""
        return bson.decode_all(codec.documents(self.bodies, None), codec.OPTIONS)

    def weight(self) -> int:
        return sum(map(len, self.bodies)) + RECORD_WEIGHT * len(self.bodies)


class _Documents(RawBSONDocument):
    """Many documents that the driver takes for one. The wire format puts them end to end, so the server sees many."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @property
    def raw(self) -> bytes:
        return self._data


def chunks_of(batches: Batches, schema: Mapping[str, str], made_ids: bool | None = None) -> Iterator[Chunk]:
    """Checks and encodes the records. `made_ids` says which kind the dataset has; None lets the first record."""
    bodies: list[bytes] = []
    size = 0
    for batch in filter(None, batches):
        if made_ids is None:
            made_ids = "_id" not in batch[0]
        if odd := [record for record in batch if ("_id" in record) is made_ids]:
            raise DataError(
                f"the record {show(odd[0])} has {'an' if made_ids else 'no'} `_id`, unlike the others: in one dataset, "
                f"{MIXED_IDS}. {'Rename or drop that field' if made_ids else 'Give it one'}."
            )
        if not made_ids and set(map(next, map(iter, batch))) != {"_id"}:  # the server puts it first
            batch = [{"_id": None, **record} for record in batch]
        check_records(batch, schema)
        bodies += (encoded := carried.encode(batch))
        if (size := size + sum(map(len, encoded))) >= _FULL_BYTES or len(bodies) >= _FULL_RECORDS:
            yield from _limited(bodies, size, made_ids)
            bodies, size = [], 0
    if bodies:
        yield Chunk(bodies, bool(made_ids))


def _limited(bodies: list[bytes], size: int, made_ids: bool) -> Iterator[Chunk]:
    if len(bodies) <= _CHUNK_RECORDS and size <= _CHUNK_BYTES:
        yield Chunk(bodies, made_ids)
        return
    weights = accumulate(max(len(body), _CHUNK_BYTES // _CHUNK_RECORDS) for body in bodies)
    for _, group in groupby(zip(weights, bodies, strict=True), lambda pair: pair[0] // _CHUNK_BYTES):
        yield Chunk([body for _, body in group], made_ids)


def insert(
    db: Db, name: str, uuid: Binary | None, chunk: Chunk, first_id: int, session: ClientSession | None = None
) -> None:
    """Inserts a chunk. Naming the collection's UUID keeps a late write from recreating one that was dropped.

    It waits for the disk: a server that restarted or failed over would otherwise publish a staging that lacks it.
    """
    if not chunk.bodies:
        return
    data = codec.documents(chunk.bodies, first_id if chunk.made_ids else None)
    command: Record = {"insert": name, "documents": [_Documents(data)], "collectionUUID": uuid}
    reply = write(db, command, DURABLE, session)
    for error in reply.get("writeErrors", ()):
        raise refusal(error, codec.from_body(chunk.bodies[error["index"]]))
    if reply["n"] != len(chunk.bodies):
        raise ServerError(f"MongoDB stored {reply['n']} of {len(chunk.bodies)} records. Nothing was published.")


def refusal(error: Mapping[str, Any], record: Record | None = None) -> DataflowError:
    """Our error for one of the server's write errors."""
    if error["code"] == _WRONG_COLLECTION:
        return DataChanged("another writer replaced the data during this write. Nothing was changed: try again.")
    if error["code"] != DUPLICATE_KEY:
        return DataError(f"MongoDB refused the record {show(record)}: {error['errmsg']}")
    key = error.get("keyValue") or (record and {"_id": record.get("_id")}) or error["errmsg"]
    return DataError(f"two records have {show(key)}, which must be unique. Nothing was changed: remove the repeat.")
