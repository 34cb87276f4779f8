"""Fills a hidden collection, then renames it into place."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import xxhash
from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure

from dataflow.errors import DataChanged, DataError
from dataflow.records.batches import Batches, head
from dataflow.stores.dataset import MISSING, Index
from dataflow.stores.mongodb import collections, indexes
from dataflow.stores.mongodb.client import DURABLE, write
from dataflow.stores.mongodb.collections import Collection
from dataflow.stores.mongodb.database import MongoDatabase, mark_of
from dataflow.stores.mongodb.inserts import MIXED_IDS, Chunk, chunks_of, insert
from dataflow.stores.mongodb.tracing import TracedCollection
from dataflow.stores.mongodb.transactions import TAKEN_OVER, transact
from dataflow.stores.senders import Senders
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.staging import Staging, Written

IDS_PER_PART = 2**40
_DIGESTED_AT_ONCE = 20  # each may take 16 MB
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_SENDERS = 2  # the server takes longer to store a chunk than we take to encode one
_NAMESPACE_NOT_FOUND, _NAMESPACE_EXISTS = 26, 48
SMALL_BYTES, SMALL_ROWS = 30_000, 200  # up to here, a transaction is quicker than a new collection


@dataclass
class MongoStaging(Staging):
    """A few records are only held, and then replace a few others in one transaction: that needs no new file."""

    database: MongoDatabase
    target: str
    declared: Sequence[Index]
    schema: dict[str, str]
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    identity: str | None = None
    _in_place: tuple[Collection, Chunk, int] | None = None
    _swapped_in: Snapshot | None = None

    @property
    def name(self) -> str:
        return collections.staging_prefix(self.target) + self.token

    @property
    def takes_carried(self) -> bool:  # type: ignore[override]
        return not self.schema

    @property
    def is_local(self) -> bool:  # type: ignore[override]
        return all(host.endswith(".sock") or host in _THIS_MACHINE for host, _ in self.database.db.client.nodes)

    def write(self, batches: Batches, part: int = 0) -> Written:
        chunks = chunks_of(batches, self.schema)
        first, few = head(chunks, Chunk.weight, SMALL_BYTES)
        if few and first and not part:
            held = Chunk([body for chunk in first for body in chunk.bodies], first[0].made_ids)
            return digested([held])._replace(notes=held)
        return self.write_chunks(chain(first, chunks), part * IDS_PER_PART)

    def write_chunks(self, chunks: Iterable[Chunk], first_id: int) -> Written:
        made: Collection | None = None

        def sent() -> Iterator[Chunk]:
            nonlocal made, first_id
            sending: deque[Future[None]] = deque()
            with Senders(_SENDERS, "dataflow-write") as senders:
                for chunk in chunks:
                    made = made or self._create(chunk.made_ids)
                    sending.append(senders.submit(insert, self.database.db, self.name, made.uuid, chunk, first_id))
                    first_id += len(chunk.bodies)
                    yield chunk
                    if len(sending) > _SENDERS:
                        sending.popleft().result()
                for each in sending:
                    each.result()

        return digested(sent())._replace(identity=made.identity if made else None)

    def snapshot(self, written: Sequence[Written]) -> Snapshot:
        self._materialize(written)
        return TracedCollection.take(self.database, self.name)

    def repeats(self, written: Sequence[Written], ordered: bool, unknown: bool) -> bool:
        old = TracedCollection.take(self.database, self.target) if unknown else None
        if old is None or old.rows != sum(part.rows for part in written):
            return False
        bodies = chain.from_iterable(old.bodies())
        held = [digested(_chunks(islice(bodies, part.rows))) for part in written]
        if next(bodies, None) or [part.rows for part in held] != [part.rows for part in written]:
            return False
        if ordered:
            return [part.ordered_digest for part in held] == [part.ordered_digest for part in written]
        return sum(part.unordered_digest for part in held) == sum(part.unordered_digest for part in written)

    def seal(self, written: Sequence[Written], version_before: str, rows_before: int | None) -> str:
        held = next((part.notes for part in written if part.notes), None)
        sent = self.identity or any(part.identity for part in written)
        if held and not sent and rows_before is not None and rows_before <= SMALL_ROWS and self.database.replicated:
            identity = version_before.partition("/")[0]
            if Collection.ours(identity).made_ids == held.made_ids:
                self._in_place, self.guarded = (Collection.ours(identity), held, rows_before), True
                return identity
        identity = self._materialize(written)
        indexes.build(self.database.db, self.name, self.declared, indexes.existing(self.database.db, self.target))
        return identity

    def swap(self, version_before: str) -> str:
        if self._in_place:
            return self._replace_in_place(*self._in_place)
        identity_before, _, mark = version_before.partition("/")
        if not self.database.replicated:
            mark = self.database.checksum(self.name)
        self.rename(self.target, replace=identity_before != MISSING)
        return f"{self.identity}/{mark}"

    def first_id(self, part: int) -> int | None:
        return part * IDS_PER_PART if self.database.replicated else None

    def swapped_in(self) -> Snapshot | None:
        return self._swapped_in

    def _materialize(self, written: Sequence[Written]) -> str:
        if self.identity is None:
            parts = [self.write_chunks([part.notes], 0) if part.notes else part for part in written]
            identities = {part.identity for part in parts if part.identity} or {self._create(made_ids=True).identity}
            if len(identities) > 1:
                raise DataChanged(TAKEN_OVER)
            self.identity = identities.pop()
        return self.identity

    def _replace_in_place(self, found: Collection, held: Chunk, rows_before: int) -> str:
        db, rows = self.database.db, len(held.bodies)

        def rewrite(session: ClientSession) -> None:
            if db[self.target].delete_many({}, session=session).deleted_count > rows_before:
                raise DataChanged("another program added records meanwhile. Nothing was changed: try again.")
            insert(db, self.target, found.uuid, held, 0, session)

        _, time = transact(db, self.target, self.token, rewrite)
        snapshot = TracedCollection(self.database, self.target, found, time, None, rows, sum(map(len, held.bodies)))
        # Another program's insert can slip in beside the transaction. Its time is earlier, so no mark would show it.
        if snapshot.count([]) != rows:
            return f"{found.identity}/mixed"
        self._swapped_in = replace(snapshot, rewritten=True)
        return f"{found.identity}/{mark_of(time)}"

    def rename(self, name: str, replace: bool = False) -> None:
        db = self.database.db
        command = {"renameCollection": f"{db.name}.{self.name}", "to": f"{db.name}.{name}", "dropTarget": replace}
        try:
            write(db.client.admin, {**command, "collectionUUID": Collection.ours(self.identity or "").uuid}, DURABLE)
        except OperationFailure as error:
            if error.code == _NAMESPACE_EXISTS:
                raise DataChanged("another program created the data meanwhile. Nothing was changed.") from None
            if error.code in (_NAMESPACE_NOT_FOUND, 361):
                raise DataChanged(TAKEN_OVER) from None
            raise

    def discard(self) -> None:
        if not self._in_place:
            self.database.db.drop_collection(self.name)

    def _create(self, made_ids: bool) -> Collection:
        try:
            made = collections.create(self.database.db, self.name, made_ids)
        except OperationFailure as error:
            if error.code != _NAMESPACE_EXISTS:
                raise
            raise DataError(f"some records have an `_id` and others do not: in one dataset, {MIXED_IDS}.") from None
        if made is None:
            raise DataChanged(TAKEN_OVER)
        return made


def _chunks(bodies: Iterator[bytes]) -> Iterator[Chunk]:
    while some := list(islice(bodies, _DIGESTED_AT_ONCE)):
        yield Chunk(some, made_ids=False)


def digested(chunks: Iterable[Chunk]) -> Written:
    rows, unordered, ordered = 0, 0, xxhash.xxh3_128()
    for chunk in chunks:
        rows += len(chunk.bodies)
        unordered += sum(map(xxhash.xxh3_64_intdigest, chunk.bodies))
        ordered.update(b"".join(chunk.bodies))
    return Written(rows, unordered, ordered.intdigest(), None)
