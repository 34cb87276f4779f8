"""Fills a hidden collection, then renames it into place."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import xxhash
from bson.binary import UUID_SUBTYPE, Binary
from pymongo.errors import OperationFailure

from dataflow.errors import DataChanged, DataError
from dataflow.stores.dataset import MISSING, Batches, Index, Staging, Written
from dataflow.stores.mongodb import collections, indexes
from dataflow.stores.mongodb.client import DURABLE
from dataflow.stores.mongodb.database import MongoDatabase
from dataflow.stores.mongodb.inserts import MIXED_IDS, Chunk, chunks_of, insert

_IDS_PER_PART = 2**40
_SENDERS = 2  # the server takes longer to store a chunk than we take to encode one
_NAMESPACE_NOT_FOUND, _NAMESPACE_EXISTS = 26, 48
_TAKEN_OVER = "another writer took over while this one was paused. Nothing was published."


@dataclass
class MongoStaging(Staging):
    database: MongoDatabase
    target: str
    declared: Sequence[Index]
    schema: dict[str, str]
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    identity: str | None = None

    @property
    def name(self) -> str:
        return collections.staging_prefix(self.target) + self.token

    def write(self, batches: Batches, part: int = 0) -> Written:
        return self.write_chunks(chunks_of(batches, self.schema), part * _IDS_PER_PART)

    def write_chunks(self, chunks: Iterable[Chunk], first_id: int) -> Written:
        rows, unordered, ordered = 0, 0, xxhash.xxh3_128()
        uuid = None
        sending: deque[Future[None]] = deque()
        with ThreadPoolExecutor(_SENDERS, "dataflow-write") as senders:
            for chunk in chunks:
                if uuid is None:
                    uuid = self._create(chunk.made_ids)
                    insert(self.database.db, self.name, uuid, chunk, first_id)  # most writes need no thread
                else:
                    sending.append(senders.submit(insert, self.database.db, self.name, uuid, chunk, first_id + rows))
                rows += len(chunk.bodies)
                unordered += sum(map(xxhash.xxh3_64_intdigest, chunk.bodies))
                ordered.update(b"".join(chunk.bodies))
                if len(sending) > _SENDERS:
                    sending.popleft().result()
            for sent in sending:
                sent.result()
        return Written(rows, unordered, ordered.intdigest(), uuid.hex() if uuid else None)

    def seal(self, written: Sequence[Written]) -> str:
        identities = {part.identity for part in written if part.identity} or {self._create(made_ids=True).hex()}
        if len(identities) > 1:
            raise DataChanged(_TAKEN_OVER)
        indexes.build(self.database.db, self.name, self.declared, indexes.existing(self.database.db, self.target))
        self.identity = identities.pop()
        return self.identity

    def swap(self, version_before: str) -> str:
        identity_before, _, mark = version_before.partition("/")
        if not self.database.replicated:
            mark = self.database.checksum(self.name)
        self.rename(self.target, replace=identity_before != MISSING)
        return f"{self.identity}/{mark}"

    def rename(self, name: str, replace: bool = False) -> None:
        db = self.database.db
        try:
            db.client.admin.command(
                "renameCollection",
                f"{db.name}.{self.name}",
                to=f"{db.name}.{name}",
                dropTarget=replace,
                collectionUUID=Binary(bytes.fromhex(self.identity or ""), UUID_SUBTYPE),
                writeConcern=DURABLE,
            )
        except OperationFailure as error:
            if error.code == _NAMESPACE_EXISTS:
                raise DataChanged("another program created the data meanwhile. Nothing was changed.") from None
            if error.code in (_NAMESPACE_NOT_FOUND, 361):
                raise DataChanged(_TAKEN_OVER) from None
            raise

    def discard(self) -> None:
        self.database.db.drop_collection(self.name)

    def _create(self, made_ids: bool) -> Binary:
        try:
            uuid = collections.create(self.database.db, self.name, made_ids)
        except OperationFailure as error:
            if error.code != _NAMESPACE_EXISTS:
                raise
            raise DataError(f"some records have an `_id` and others do not: in one dataset, {MIXED_IDS}.") from None
        if uuid is None:
            raise DataChanged(_TAKEN_OVER)
        return uuid
