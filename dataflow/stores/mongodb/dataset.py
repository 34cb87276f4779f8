"""A MongoDB collection as a dataset."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from pymongo.client_session import ClientSession

from dataflow.errors import DataError
from dataflow.records.batches import Batches, head
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.records.where import Condition
from dataflow.stores.dataset import Dataset, Index, Patch, Patched
from dataflow.stores.mongodb import codec, indexes, patches, pending, transactions, upserts
from dataflow.stores.mongodb.collections import (
    Collection,
    Db,
    describe,
    last_id,
    next_id,
    pending_names,
    staging_prefix,
)
from dataflow.stores.mongodb.database import MongoDatabase
from dataflow.stores.mongodb.inserts import Chunk, chunks_of, insert
from dataflow.stores.mongodb.staging import MongoStaging
from dataflow.stores.mongodb.tracing import TracedCollection
from dataflow.stores.mongodb.trial import Trial

TRANSACTION_BYTES = 16_000_000  # fits the smallest cache that a server can have
TRANSACTION_DELETES = 50_000


@dataclass(frozen=True)
class MongoDataset(Dataset):
    database: MongoDatabase
    writers_pick_ids = True

    @property
    def _db(self) -> Db:
        return self.database.db

    def snapshot(self) -> TracedCollection:
        return TracedCollection.take(self.database, self.name)

    def info(self) -> dict[str, Any]:
        found = map(indexes.as_index, indexes.existing(self._db, self.name))
        listed = [{"key": list(keys) if len(keys) > 1 else keys[0], "unique": unique} for keys, unique in found]
        return {"size": self.snapshot().size, "indexes": listed}

    def as_stored(self, records: list[Record]) -> list[Record]:
        return Chunk(codec.encode(records), made_ids=False).records()

    def exists(self) -> bool:
        return self._describe() is not None

    def is_empty(self) -> bool:
        return self._db[self.name].find_one({}, {"_id": 1}) is None

    def holds_others(self, published: dict[str, int]) -> bool:
        found, collection = self._describe(), self._db[self.name]
        if found is None:
            return False
        rows = published.get(found.identity)
        if rows is None:
            return not self.is_empty()
        if found.made_ids and not isinstance(last_id(self._db, self.name), int | None):  # others sort after numbers
            return True
        return collection.estimated_document_count() > rows and collection.count_documents({}) > rows

    def staging(self) -> MongoStaging:
        return MongoStaging(self.database, self.name, self.indexes, self.schema)

    def trial(self, folder: Path) -> Trial:
        return Trial(self.database, self.name, self.indexes, self.schema, folder=folder)

    def append(self, batches: Batches, token: str | None = None) -> int:
        return self.upsert(batches, (), token)

    def upsert(self, batches: Batches, keys: Sequence[str], token: str | None = None) -> int:
        found = self._describe()
        chunks = chunks_of(batches, self.schema, found.made_ids if found and not self.is_empty() else None)
        first, few = head(chunks, Chunk.weight, TRANSACTION_BYTES)
        made_ids = first[0].made_ids if first else not found or found.made_ids
        collection = found if found and found.made_ids == made_ids else self._start_empty(made_ids, bool(found))
        first_id = next_id(self._db, self.name, collection)
        if first and not (few and self.database.replicated):
            return self._through_staging(chain(first, chunks), keys, token, collection, first_id)

        def write(session: ClientSession) -> None:
            free = first_id
            for chunk in first:
                if keys:
                    free = upserts.apply(self._db, self.name, collection, chunk, keys, free, session)
                else:
                    insert(self._db, self.name, collection.uuid, chunk, free, session)
                    free += len(chunk.bodies)

        if first:
            transactions.transact(self._db, self.name, token, write)
        return sum(len(chunk.bodies) for chunk in first)

    def delete(self, conditions: list[Condition]) -> int:
        batches = self.snapshot().read(Query(conditions, fields=["_id"]))
        first, few = head(batches, len, TRANSACTION_DELETES)
        if not first:
            return 0
        if few and self.database.replicated:
            delete = partial(pending.delete, self._db, self.name, [each["_id"] for batch in first for each in batch])
            return transactions.transact(self._db, self.name, None, delete)[0]
        with self._staged(chunks_of(chain(first, batches), {}), 0) as (staging, rows):
            staging.rename(pending_names(self.name)[1])
        pending.apply_deletions(self._db, self.name)
        return rows

    def patch(self, patch: Patch, version: str, token: str) -> Patched:
        return patches.apply(self.database, self, patch, version, token)

    def evict(self, process: str) -> None:
        transactions.abort_those_of(self._db, process)

    def settle(self, token: str | None = None) -> bool:
        if token:
            transactions.revoke(self._db, self.name, token)
        additions, deletions = pending_names(self.name)
        prefix = re.compile(f"^{re.escape(staging_prefix(self.name))}")
        # Staging goes first, so that its paused writer cannot commit it after this has looked for pending writes.
        for name in self._db.list_collection_names(filter={"name": prefix}):
            if name not in (additions, deletions):
                self._db.drop_collection(name)
        waiting = describe(self._db, [additions, deletions, self.name])
        for name in (additions, deletions) if self.name not in waiting else ():
            if waiting.pop(name, None):
                self._db.drop_collection(name)
        if deletions in waiting:
            pending.apply_deletions(self._db, self.name)
        if additions in waiting:
            with suppress(DataError):  # it was undone, and its writer was never told that it had succeeded
                pending.apply_additions(self._db, self.name, waiting[additions].uuid, resuming=True)
        return bool(token and transactions.was_applied(self._db, self.name, token))

    def reindex(self, before: Sequence[Index]) -> None:
        if self._describe() is None:
            return
        present = indexes.existing(self._db, self.name)
        indexes.build(self._db, self.name, [i for i in self.indexes if i not in map(indexes.as_index, present)])
        for specification in present:
            if indexes.as_index(specification) in set(before) - set(self.indexes):
                self._db[self.name].drop_index(specification["name"])

    def drop(self) -> None:
        self._db.drop_collection(self.name)

    def _describe(self) -> Collection | None:
        return describe(self._db, [self.name]).get(self.name)

    def _start_empty(self, made_ids: bool, replace: bool) -> Collection:
        with self._staged([Chunk([], made_ids)], 0) as (staging, _):
            indexes.build(self._db, staging.name, self.indexes, indexes.existing(self._db, self.name))
            staging.rename(self.name, replace)
        return Collection.ours(staging.identity or "")

    def _through_staging(
        self, chunks: Iterable[Chunk], keys: Sequence[str], token: str | None, collection: Collection, first_id: int
    ) -> int:
        with self._staged(map(pending.wrapped, chunks) if keys else chunks, first_id) as (staging, rows):
            if keys:
                self._rehearse(staging.name, keys, collection)
            elif not collection.made_ids:
                pending.refuse_known_ids(self._db, staging.name, self.name)
            transactions.announce(self._db, self.name, token, keys)
            staging.rename(pending_names(self.name)[0])
        pending.apply_additions(self._db, self.name, Collection.ours(staging.identity or "").uuid)
        return rows

    def _rehearse(self, waiting: str, keys: Sequence[str], collection: Collection) -> None:
        """Upserts cannot be undone. So where the collection could refuse one, they are first tried on a copy."""
        present = indexes.existing(self._db, self.name)
        unique = {each.keys for each in map(indexes.as_index, present) if each.unique}
        if (unique | (set() if collection.made_ids else {("_id",)})) - {tuple(keys)}:
            with self._staged([Chunk([], collection.made_ids)], 0) as (copy, _):
                pending.copy(self._db, self.name, copy.name)
                indexes.build(self._db, copy.name, (), present)
                pending.apply_upserts(self._db, waiting, copy.name, keys)
                copy.discard()

    @contextmanager
    def _staged(self, chunks: Iterable[Chunk], first_id: int) -> Iterator[tuple[MongoStaging, int]]:
        staging = self.staging()
        try:
            written = staging.write_chunks(chunks, first_id)
            staging.identity = written.identity
            yield staging, written.rows
        except BaseException:
            staging.discard()
            raise
