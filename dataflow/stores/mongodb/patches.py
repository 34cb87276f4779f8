"""Replaces some records of a collection, by id, in one transaction."""

from __future__ import annotations

from itertools import compress
from typing import Any

from bson import Timestamp
from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure
from xxhash import xxh3_64_intdigest

from dataflow.records.values import Record, id_keys
from dataflow.stores.dataset import TOO_LARGE, UNSEEN, Dataset, Patch, Patched
from dataflow.stores.mongodb import codec, pending, picking, spans
from dataflow.stores.mongodb.collections import Collection
from dataflow.stores.mongodb.cursors import raw_batches
from dataflow.stores.mongodb.database import MongoDatabase, mark_of
from dataflow.stores.mongodb.inserts import Chunk, chunks_of, insert
from dataflow.stores.mongodb.transactions import transact
from dataflow.stores.snapshot import NeedsRebuild

_TOO_LARGE_CODES = (257, 334, 388)  # for the oplog, or for the server's cache
_AT_ONCE = 10_000


def apply(database: MongoDatabase, dataset: Dataset, patch: Patch, version: str, token: str) -> Patched:
    db, name = database.db, dataset.name
    identity, _, mark = version.partition("/")
    collection = Collection.ours(identity)
    made = collection.made_ids
    chunks = list(chunks_of([patch.records], dataset.schema))
    if chunks and chunks[0].made_ids != made:
        raise NeedsRebuild("its records gain or lose their own `_id`")
    numbers = iter(patch.ids)
    new = [[codec.with_id(body, next(numbers)) for body in each.bodies] if made else each.bodies for each in chunks]

    def stored(wanted: Record) -> list[bytes]:
        arrays = raw_batches(db, {"find": name, "filter": wanted, "batchSize": _AT_ONCE}, _AT_ONCE)
        return [body for array in arrays for body in codec.bodies_in(array)]

    removed = picking.in_order(patch.removed)
    old = set(picking.found(removed, stored))
    if len(old) != len(patch.removed):
        raise NeedsRebuild("its target lacks records that it wrote")

    # A record that replaces its equal stays as it is. A second copy of it is inserted, for the server to refuse.
    leaving, stays = set(old), []
    for body in (body for bodies in new for body in bodies):
        stays.append(body in leaving)
        leaving.discard(body)
    kept, flags = set(id_keys(compress(patch.ids, stays))), iter(stays)
    entering = [[body for body in bodies if not next(flags)] for bodies in new]
    if not leaving and not any(entering):
        return Patched(version, 0, 0)
    deleted = [each for each, key in zip(removed, id_keys(removed), strict=True) if key not in kept]

    def write(session: ClientSession) -> Any:
        pending.delete(db, name, deleted, session)
        for bodies in entering:
            insert(db, name, collection.uuid, Chunk(bodies, made_ids=False), 0, session)
        return session.session_id["id"]

    try:
        session, time = transact(db, name, token, write)
    except OperationFailure as error:
        if error.code in _TOO_LARGE_CODES:
            raise NeedsRebuild(TOO_LARGE) from None
        raise
    try:  # another program's write just before this one would be hidden by its mark
        spans.changes(
            db, name, database.recall(), Timestamp(*map(int, mark.rstrip(UNSEEN).split("."))), time, 0, but=session
        )
        mark = mark_of(time)
    except NeedsRebuild:
        mark = "mixed"
    skip = codec.ID_BYTES * made
    shift = sum(xxh3_64_intdigest(body[skip:]) for bodies in entering for body in bodies)
    shift -= sum(xxh3_64_intdigest(body[skip:]) for body in leaving)
    return Patched(f"{identity}/{mark}", sum(map(len, entering)), shift)
