"""Replaces records by key, with one query and one bulk write for each batch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from bson.raw_bson import RawBSONDocument
from pymongo import DeleteOne, InsertOne, ReplaceOne
from pymongo.client_session import ClientSession
from pymongo.errors import BulkWriteError

from dataflow.errors import DataError
from dataflow.records.paths import keys_at
from dataflow.records.values import show
from dataflow.stores.mongodb import codec, queries
from dataflow.stores.mongodb.collections import Collection, Db
from dataflow.stores.mongodb.inserts import Chunk, insert, refusal


def apply(
    db: Db,
    name: str,
    collection: Collection,
    chunk: Chunk,
    keys: Sequence[str],
    next_id: int,
    session: ClientSession | None = None,
) -> int:
    """Upserts the chunk, and returns the next free id. Doing it again changes nothing."""
    records = chunk.records()
    latest: dict[Hashable, int] = dict(zip(keys_at(records, keys), range(len(records)), strict=True))
    wanted = queries.projection(["_id", *keys], with_id=True)
    found = list(db[name].find(queries.by_keys(records, keys), wanted, batch_size=len(records), session=session))
    ids = {key: old["_id"] for key, old in zip(keys_at(found, keys), found, strict=True) if key in latest}
    replaced = [(ids[key], place) for key, place in latest.items() if key in ids]
    for old_id, place in () if collection.made_ids else replaced:
        if records[place]["_id"] != old_id:
            raise DataError(
                f"the record {show(records[place])} would replace one whose `_id` is {show(old_id)}, and an `_id` "
                "cannot change. Give it the same one, or rename that field."
            )
    writes: list[tuple[Any, int]] = []
    for old_id, place in replaced:
        same, new_form = {"_id": old_id}, _raw(chunk, place, old_id)
        if "\0$" in "\0".join(["", *records[place]]):  # a replacement may have no field that starts with $
            writes += [(DeleteOne(same), place), (InsertOne(new_form), place)]
        else:
            writes.append((ReplaceOne(same, new_form), place))
    try:
        if writes:
            db[name].bulk_write([write for write, _ in writes], session=session)
    except BulkWriteError as error:
        for first in error.details["writeErrors"]:
            raise refusal(first, records[writes[first["index"]][1]]) from None
        raise
    if new := [chunk.bodies[place] for key, place in latest.items() if key not in ids]:
        insert(db, name, collection.uuid, Chunk(new, chunk.made_ids), next_id, session)
    return next_id + len(new)


def _raw(chunk: Chunk, place: int, old_id: Any) -> RawBSONDocument:
    """With its `_id`, or the server would take the same record for a change."""
    return RawBSONDocument(
        codec.documents([chunk.bodies[place]], old_id if chunk.made_ids and type(old_id) is int else None)
    )
