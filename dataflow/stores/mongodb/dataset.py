"""A MongoDB collection as a dataset."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from pymongo.client_session import ClientSession

from dataflow.errors import DataChanged, DataError, UsageError
from dataflow.records.query import Query
from dataflow.records.where import Condition
from dataflow.stores.dataset import RESERVED_PREFIX, Batches, Dataset, Index
from dataflow.stores.mongodb import indexes, pending
from dataflow.stores.mongodb.collections import Collection, Db, describe, pending_names, staging_prefix
from dataflow.stores.mongodb.database import MongoDatabase
from dataflow.stores.mongodb.inserts import Chunk, chunks_of, insert
from dataflow.stores.mongodb.snapshot import MongoSnapshot
from dataflow.stores.mongodb.staging import MongoStaging

TRANSACTION_BYTES = 16_000_000  # fits the smallest cache that a server can have
TRANSACTION_DELETES = 50_000
T = TypeVar("T")


def check_names(database: str, name: str) -> None:
    if not re.fullmatch(r'[^/\\. "$*<>:|?\0]+', database) or len(database.encode()) > 63:
        raise UsageError(f'"{database}" cannot name a database: use up to 63 letters, digits, "_" and "-".')
    if database.lower() in ("admin", "config", "local"):
        raise UsageError(f'the database "{database}" is MongoDB\'s own. Choose another `db_name`.')
    if re.search(r"[$\0]|\.\.|^\.|\.$", name) or name.startswith(("system.", RESERVED_PREFIX)):
        raise UsageError(
            f'"{name}" cannot name a collection, which has no "$" or stray dot, and does not start with "system." '
            f'or "{RESERVED_PREFIX}". Choose another name, or give a `dataset_name`.'
        )
    if len(f"{database}.{name}".encode()) > 255:
        raise UsageError("the database's and the collection's names may take 254 bytes together. Shorten one.")


@dataclass(frozen=True)
class MongoDataset(Dataset):
    database: MongoDatabase

    @property
    def _db(self) -> Db:
        return self.database.db

    def snapshot(self) -> MongoSnapshot:
        return MongoSnapshot.take(self.database, self.name)

    def info(self) -> dict[str, Any]:
        found = map(indexes.as_index, indexes.existing(self._db, self.name))
        listed = [{"key": list(keys) if len(keys) > 1 else keys[0], "unique": unique} for keys, unique in found]
        return {"size": self.snapshot().size, "indexes": listed}

    def is_empty(self) -> bool:
        return self._db[self.name].find_one({}, {"_id": 1}) is None

    def holds_others(self, published: dict[str, int]) -> bool:
        found, collection = self._describe(), self._db[self.name]
        if found is None:
            return False
        rows = published.get(found.identity)
        if rows is None:
            return not self.is_empty()
        if found.made_ids and not isinstance(self._last_id(), int | None):  # ObjectIds and text sort after numbers
            return True
        return collection.estimated_document_count() > rows and collection.count_documents({}) > rows

    def staging(self) -> MongoStaging:
        return MongoStaging(self.database, self.name, self.indexes, self.schema)

    def append(self, batches: Batches) -> int:
        found = self._describe()
        if found is None:
            raise DataChanged("the data was dropped during this write. Nothing was added: try again.")
        first_id = int(self._last_id({"_id": {"$lt": 2**62}}) or 0) + 1 if found.made_ids else 0
        chunks = chunks_of(batches, self.schema, found.made_ids)
        head, small = _head(chunks, lambda chunk: sum(map(len, chunk.bodies)), TRANSACTION_BYTES)
        if head and not (small and self.database.replicated):
            return self._append_through_staging(chain(head, chunks), first_id, found)

        def insert_all(session: ClientSession) -> int:
            rows = 0
            for chunk in head:
                insert(self._db, self.name, found.uuid, chunk, first_id + rows, session)
                rows += len(chunk.bodies)
            return rows

        return self._in_transaction(insert_all) if head else 0

    def delete(self, conditions: list[Condition]) -> int:
        batches = self.snapshot().read(Query(conditions, fields=["_id"]))
        head, small = _head(batches, len, TRANSACTION_DELETES)
        if not head:
            return 0
        if small and self.database.replicated:
            deletes = pending.deletes_of(list(chain.from_iterable(head)))
            return self._in_transaction(lambda s: self._db[self.name].bulk_write(deletes, session=s).deleted_count)
        rows = self._commit(chunks_of(chain(head, batches), {}), 0, pending_names(self.name)[1])
        pending.apply_deletions(self._db, self.name)
        return rows

    def settle(self) -> None:
        additions, deletions = pending_names(self.name)
        prefix = re.compile(f"^{re.escape(staging_prefix(self.name))}")
        # Staging goes first, so that its paused writer cannot commit it after this has looked for pending writes.
        for name in self._db.list_collection_names(filter={"name": prefix}):
            if name not in (additions, deletions):
                self._db.drop_collection(name)
        waiting = describe(self._db, [additions, deletions])
        if deletions in waiting:
            pending.apply_deletions(self._db, self.name)
        if additions in waiting:
            with suppress(DataError):  # it was undone, and its writer was never told that it had succeeded
                pending.apply_additions(self._db, self.name)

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

    def _last_id(self, among: dict[str, Any] | None = None) -> Any:
        last = self._db[self.name].find_one(among, {"_id": 1}, sort=[("_id", -1)])
        return last and last["_id"]

    def _in_transaction(self, work: Callable[[ClientSession], int]) -> int:
        with self._db.client.start_session() as session:
            return session.with_transaction(work)

    def _append_through_staging(self, chunks: Iterable[Chunk], first_id: int, found: Collection) -> int:
        rows = self._commit(chunks, first_id, pending_names(self.name)[0], new_ids=not found.made_ids)
        pending.apply_additions(self._db, self.name)
        return rows

    def _commit(self, chunks: Iterable[Chunk], first_id: int, pending_name: str, new_ids: bool = False) -> int:
        staging = self.staging()
        try:
            written = staging.write_chunks(chunks, first_id)
            if new_ids:
                pending.refuse_known_ids(self._db, staging.name, self.name)
            staging.identity = written.identity
            staging.rename(pending_name)
        except BaseException:
            staging.discard()
            raise
        return written.rows


def _head(items: Iterator[T], weigh: Callable[[T], int], most: int) -> tuple[list[T], bool]:
    """Takes items until they weigh more than `most`, and says whether that was all of them."""
    head, weight = [], 0
    for item in items:
        head.append(item)
        if (weight := weight + weigh(item)) > most:
            return head, False
    return head, True
