"""A SQL table or view as a dataset.

The table `dataflow.fences` has a row for each token. A write inserts it in its own transaction, and `settle` inserts
it as not applied, so whichever comes first decides for good.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import xxhash

from dataflow.errors import DataChanged, DataflowError
from dataflow.records.batches import Batches
from dataflow.records.values import Record
from dataflow.records.where import Condition
from dataflow.stores.dataset import Dataset, Index, Patch, Patched
from dataflow.stores.spool import spooled
from dataflow.stores.sql import columns, indexes, patches
from dataflow.stores.sql.changes import Changes
from dataflow.stores.sql.database import TAKEN_OVER, SqlDatabase, beside
from dataflow.stores.sql.kinds import Batch, as_stored, declared_layout, merged
from dataflow.stores.sql.lines import checked
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.snapshot import SqlSnapshot
from dataflow.stores.sql.tables import FIRST_ADDED_ID, ID, Column
from dataflow.stores.staging import Staging


@dataclass(frozen=True)
class SqlDataset(Dataset):
    database: SqlDatabase

    @property
    def key(self) -> int:
        return xxhash.xxh3_64_intdigest(repr((self.database.name, self.name)).encode()) >> 1

    @property
    def staging_prefix(self) -> str:
        return beside(self.name, f"{self.key:016x}-")

    def snapshot(self) -> SqlSnapshot:
        return SqlSnapshot.take(self.database, self.name)

    def info(self) -> dict[str, Any]:
        snapshot = self.snapshot()
        if snapshot.table is None:
            return {"size": 0, "indexes": []}
        with self.database.session() as session:
            return {"size": snapshot.size, "indexes": indexes.described(session, snapshot.table, self.indexes)}

    def as_stored(self, records: list[Record]) -> list[Record]:
        return as_stored(records)

    def exists(self) -> bool:
        return self.database.describe(self.name) is not None

    def is_empty(self) -> bool:
        return not self.holds_others({})

    def holds_others(self, published: dict[str, int]) -> bool:
        if (table := self.database.describe(self.name)) is None:
            return False
        with self.database.session() as session:
            rows = published.get(table.identity, 0)
            if session.value(f"SELECT 1 FROM {table.path} LIMIT 1 OFFSET {rows}"):
                return True
            return table.made_ids and session.has_rows(table.path, f"{ID} >= {FIRST_ADDED_ID}")

    def staging(self) -> Staging:
        from dataflow.stores.sql.staging import SqlStaging  # which needs this class

        return SqlStaging(self)

    def append(self, batches: Batches, token: str | None = None) -> int:
        return self.upsert(batches, (), token)

    def upsert(self, batches: Batches, keys: Sequence[str], token: str | None = None) -> int:
        """The records are all seen first, so that the columns change once, and no lock waits on the user's code."""
        table = self.database.describe(self.name)
        given_ids = ID in table.columns if table and table.ours and not self.is_empty() else None
        layout, rows = declared_layout(self.schema), 0

        def seen() -> Batches:
            nonlocal layout, rows
            for batch in checked(batches, self.schema, given_ids):
                layout, rows = merged([layout, batch.layout]), rows + len(batch.records)
                yield batch.records

        with spooled(seen()) as read:
            if table and not rows:
                return 0
            self.database.create()
            with self.writer() as session:
                wanted = session.columns(layout)
                if token:
                    self._unless_decided(session, token)
                if table is None:
                    columns.create(session, self.name, [c for c in wanted if c.name == ID], ID not in layout)
                    if ID not in layout:
                        session.finish_ids(columns.current(session, self.name))
                with self.fitted(session, wanted) as changing, session.by_index():
                    for records in read():
                        changing.upsert(records, keys) if keys else changing.insert(Batch(records, self.schema))
                    if token and not self._decide(session, token, True):
                        raise DataChanged(TAKEN_OVER)
        return rows

    def delete(self, conditions: list[Condition]) -> int:
        if not self.exists():
            return 0
        with self.writer() as session:
            session.run("BEGIN")
            rows = Changes(session, columns.changeable(session, self.name)).delete(conditions)
            session.run("COMMIT")
        return rows

    def patch(self, patch: Patch, version: str, token: str) -> Patched:
        return patches.apply(self, patch, version)

    def settle(self, token: str | None = None) -> bool:
        if token:
            self.database.create()
        elif not self.database.exists():
            return False
        with self.database.session() as session:
            session.evict(self.key)  # a paused writer would otherwise hold its locks for ever
            self.drop_all(session, self.staging_prefix)
            if not token:
                return False
            self._create_fences(session)
            self._decide(session, token, False)
            return session.has_rows(session.path(self._fences), f"applied AND token = {session.text(token)}")

    def reindex(self, before: Sequence[Index]) -> None:
        if table := self.database.describe(self.name):
            with self.database.session() as session:
                indexes.build(session, table, self.indexes)
                indexes.drop(session, table, set(before) - {*self.indexes, indexes.GIVEN_IDS})

    def drop(self) -> None:
        if self.exists():
            with self.database.session() as session:
                session.run(f"DROP TABLE {columns.current(session, self.name).path}")

    def drop_all(self, session: Session, prefix: str) -> None:
        for name in session.tables(prefix):
            session.run(f"DROP TABLE IF EXISTS {session.path(name)}")

    @contextmanager
    def writer(self) -> Iterator[Session]:
        with self.database.session() as session, session.claim(self.key):
            yield session

    @contextmanager
    def fitted(
        self, session: Session, wanted: Sequence[Column] | None, first: Callable[[Session], object] | None = None
    ) -> Iterator[Changes]:
        """A transaction on the table, with room for the `wanted` columns, that starts with `first`."""

        def begin() -> None:
            session.run("BEGIN")
            if first:
                first(session)

        before = columns.changeable(session, self.name)
        if session.transactional_ddl:
            begin()
        table = before if wanted is None else columns.fit(session, self.name, wanted, self.indexes)
        if not session.transactional_ddl:
            begin()
        try:
            yield Changes(session, table)
            indexes.refuse_null_ids(session, table)
        except Exception:
            if not session.transactional_ddl:
                with suppress(DataflowError), self.database.errors():
                    session.run("ROLLBACK")
                    columns.drop(session, table, table.columns.keys() - before.with_id.keys(), self.indexes)
            raise
        session.run("COMMIT")

    @property
    def _fences(self) -> str:
        return beside(self.name, "fences")

    def _create_fences(self, session: Session) -> None:
        if not session.describe(self._fences):
            session.create(self._fences, "token varchar(64) PRIMARY KEY, applied boolean NOT NULL", exists_ok=True)

    def _unless_decided(self, session: Session, token: str) -> None:
        self._create_fences(session)
        if session.has_rows(session.path(self._fences), f"token = {session.text(token)}"):
            raise DataChanged(TAKEN_OVER)

    def _decide(self, session: Session, token: str, applied: bool) -> bool:
        """False if the token's fate was already decided."""
        insert = session.insert_new.format(f"{session.path(self._fences)} VALUES ({session.text(token)}, {applied})")
        return bool(session.run(insert).rowcount)
