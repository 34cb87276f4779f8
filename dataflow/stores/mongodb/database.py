"""Versions of MongoDB collections.

A version is the collection's UUID and a mark. On a replica set the mark is the time of the last write under the
collection's name. Elsewhere it is a checksum of the contents.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash
from bson import Timestamp

from dataflow.errors import UsageError
from dataflow.stores.dataset import MISSING, RESERVED_PREFIX, UNSEEN, Database, Dataset, Index, Unsettled
from dataflow.stores.mongodb import spans
from dataflow.stores.mongodb.client import client, repeated
from dataflow.stores.mongodb.clock import now
from dataflow.stores.mongodb.collections import Db, describe, pending_names
from dataflow.stores.mongodb.cursors import raw_batches

_CHECKSUM_BATCH = 10_000


class MongoDatabase(Database):
    @property
    def db(self) -> Db:
        return client(self.url)[self.name]

    @property
    def replicated(self) -> bool:
        return client(self.url).replicated

    def now(self) -> Timestamp:
        return now(self.url, self.name)

    def dataset(self, name: str, indexes: Sequence[Index], options: Mapping[str, Any]) -> Dataset:
        from dataflow.stores.mongodb.dataset import MongoDataset  # which needs this class

        return MongoDataset(self, name, tuple(indexes), options.get("schema") or {})

    def check_name(self, name: str) -> None:
        database = self.name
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

    def versions_can_recur(self) -> bool:
        return not self.replicated

    def observe(self, names: Sequence[str], memory: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        return repeated(lambda: self._observe(names, memory))

    def _observe(self, names: Sequence[str], memory: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        pending = {waiting: name for name in names for waiting in pending_names(name)}
        # Listed before the marks are taken: a collection that is swapped in between then reads as changed later.
        found = describe(self.db, [*names, *pending]) if names else {}
        if unsettled := [pending[waiting] for waiting in found if waiting in pending]:
            raise Unsettled(*unsettled)
        if self.replicated:
            memory = spans.advanced(self.db, memory, names, self.now())
        marks = {name: (last, packed) for name, last, packed in memory.get("writes", ())}
        versions = {}
        for name in names:
            collection = found.get(name)
            if self.replicated and (collection is None or collection.uuid):
                mark = mark_of(marks[name][0]) + UNSEEN * spans.is_unseen(marks[name][1])
            else:
                mark = self.checksum(name) if collection else ""
            versions[name] = f"{collection.identity if collection else MISSING}/{mark}"
        return versions, memory

    def checksum(self, name: str) -> str:
        digest = xxhash.xxh3_128()
        for array in raw_batches(self.db, {"find": name, "batchSize": _CHECKSUM_BATCH}, _CHECKSUM_BATCH):
            digest.update(array)
        return digest.hexdigest()


def mark_of(time: Timestamp) -> str:
    return f"{time.time}.{time.inc}"
