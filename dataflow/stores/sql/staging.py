"""Fills hidden tables, then makes their rows the dataset's.

Writers whose records need the same columns share a table. One that meets a new field or a wider value moves on to
another, so no writer waits for an ALTER. The tables are merged when all are done; usually there is just one.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

import xxhash

from dataflow.errors import DataChanged, DataError
from dataflow.records.batches import Batches
from dataflow.records.query import Query
from dataflow.stores.dataset import MISSING
from dataflow.stores.senders import Senders
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.sql import columns, indexes, queries
from dataflow.stores.sql.database import TAKEN_OVER, SqlDatabase, version_of
from dataflow.stores.sql.dataset import SqlDataset
from dataflow.stores.sql.in_place import replace_rows
from dataflow.stores.sql.kinds import NULL, Layout, declared_layout, merged
from dataflow.stores.sql.lines import MIXED_IDS, checked, lines_of
from dataflow.stores.sql.loading import Loader
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.snapshot import SqlSnapshot
from dataflow.stores.sql.tables import ID, Table
from dataflow.stores.staging import Staging, Written

_IDS_PER_PART = 2**36
LEAST_COPIED_ROWS = 5000  # fewer pass through Python in less time than it takes to compare two tables


@dataclass
class SqlStaging(Staging):
    """A writer's notes give the layout of each table that it wrote, or None for one that a query made."""

    dataset: SqlDataset
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    _name: str | None = None  # of the table that has all the rows
    _layout: Layout | None = None
    _made_rows: int | None = None  # by a query
    _in_place = False
    _keeps_ids = True

    @property
    def prefix(self) -> str:
        return self.dataset.staging_prefix + self.token

    def write(self, batches: Batches, part: int = 0) -> Written:
        layout, tables = declared_layout(self.dataset.schema), dict[str, Layout]()
        rows, unordered, ordered = 0, 0, xxhash.xxh3_128()
        self.dataset.database.create()
        with (
            self.dataset.database.session() as session,
            session.filling(self.dataset.key),
            Senders(1, "dataflow-write") as sender,
        ):
            loader = Loader(session, sender)
            for batch in checked(batches, self.dataset.schema):
                layout = merged([layout, batch.layout])
                name, lines = self._table_for(session, layout), lines_of(session, batch, layout)
                heading, encoded = name.removeprefix(self.prefix), list(map(str.encode, lines))
                seed = int(heading[1:], 16)
                unordered += sum([xxhash.xxh3_64_intdigest(line, seed) for line in encoded])
                for piece in (b"" if name in tables else heading.encode(), b"\n".join(encoded), b"\n"):
                    ordered.update(piece)
                if ID not in layout:
                    gap = session.separator * bool(layout)
                    lines = [f"{n}{gap}{line}" for n, line in enumerate(lines, 1 + part * _IDS_PER_PART + rows)]
                if name not in tables:
                    loader.flush()
                    self._create(session, name, layout)
                tables[name], rows = layout, rows + len(lines)
                loader.add(session.path(name), [ID] * (ID not in layout) + list(layout), lines)
            loader.flush()
        return Written(rows, unordered, ordered.intdigest(), self.token if rows else None, tables)

    def copy(self, source: Snapshot, query: Query) -> Written | None:
        """Only from a table of ours, whose columns have the types that its records would be given."""
        if not isinstance(source, SqlSnapshot) or not source.pin or not self.can_select_from(source.pin.database):
            return None
        if not (table := source.table) or not table.made_ids or source.rows < LEAST_COPIED_ROWS:
            return None
        names = dict.fromkeys(table.columns if query.fields is None else query.fields)
        with self.dataset.database.session() as session:
            test, exact = queries.narrowing(session, table, query.conditions)
            if not (exact and names and names.keys() <= table.columns.keys()):
                return None
            select = f"SELECT {session.listed(names)} FROM {table.path} WHERE {test} ORDER BY {ID}"
            return self.select(session, select, made_ids=True, ordered=True)

    def can_select_from(self, database: SqlDatabase) -> bool:
        """A schema is checked in Python."""
        return database == self.dataset.database and not self.dataset.schema

    def select(self, session: Session, query: str, made_ids: bool, ordered: bool) -> Written:
        """Does all the writing, inside the database."""
        with session.claim(self.dataset.key):
            rows = session.create_as(self.prefix, query, made_ids, ordered)
        unknown = secrets.randbits(64)  # `repeats` compares the tables instead
        return Written(rows, unknown, unknown, self.token, {self.prefix: None})

    def snapshot(self, written: Sequence[Written]) -> Snapshot:
        return SqlSnapshot.take(self.dataset.database, self._merge(written))

    def repeats(self, written: Sequence[Written], ordered: bool, unknown: bool) -> bool:
        tables = {name: layout for part in written for name, layout in (part.notes or {}).items()}
        if len(tables) < 2 and None not in tables.values() and not unknown:
            return False
        name = self._merge(written)
        with self.dataset.database.session() as session:
            old, new = session.describe(self.dataset.name), columns.current(session, name)
            if old is None or (old.made_ids, [*old.columns.values()]) != (new.made_ids, [*new.columns.values()]):
                return False
            if session.count(old.path) != sum(part.rows for part in written):
                return False
            names = list(new.with_id if ordered else new.columns)
            return session.checksum(old, names) == session.checksum(new, names)

    def seal(self, written: Sequence[Written], version_before: str, rows_before: int | None) -> str:
        name = self._merge(written)
        with self.dataset.writer() as session:
            old, new = session.describe(self.dataset.name), columns.current(session, name)
            if old and not new.columns and not session.has_rows(new.path):
                self._in_place = True  # so that its columns stay, for the queries that name them
            else:
                self._in_place = old is not None and self._must_stay(session, old)
            if new.made_ids and not self._in_place:
                session.finish_ids(new)
            indexes.build(session, new, self.dataset.indexes)
            indexes.refuse_null_ids(session, new)
            return old.identity if old and self._in_place else new.identity

    def swap(self, version_before: str) -> str:
        name, replace = self.dataset.name, not version_before.startswith(f"{MISSING}/")
        with self.dataset.writer() as session:
            new = columns.current(session, self._name or "")
            if self._in_place:
                version, self._keeps_ids = replace_rows(self.dataset, session, new, self._layout)
                return version
            version = version_of(session, new, self._made_rows)  # while no other program can write to it
            session.run("BEGIN")
            if old := replace and session.describe(name):
                session.exclude_writers(old)
                if self._must_stay(session, old):
                    raise DataChanged("another program changed the table meanwhile. Nothing was changed: try again.")
            session.rename(self._name or "", name, bool(old))
            session.run("COMMIT")
            return version

    def first_id(self, part: int) -> int | None:
        return 1 + part * _IDS_PER_PART if self._keeps_ids else None

    def discard(self) -> None:
        if self.dataset.database.exists():
            with self.dataset.database.session() as session:
                self.dataset.drop_all(session, self.prefix)

    def _must_stay(self, session: Session, old: Table) -> bool:
        return not old.ours or session.is_attached(old) or indexes.has_others(session, old)

    def _table_for(self, session: Session, layout: Layout) -> str:
        types = [column[:2] for column in session.columns(layout)]
        return f"{self.prefix}-{xxhash.xxh3_64_hexdigest(ascii(types).encode())}"

    def _create(self, session: Session, name: str, layout: Layout) -> None:
        columns.create(session, name, session.columns(layout), ID not in layout, True)

    def _merge(self, written: Sequence[Written]) -> str:
        if self._name:
            return self._name
        noted = [each for part in written for each in (part.notes or {}).items()]
        if noted and noted[0][1] is None:
            self._name, self._made_rows = noted[0][0], written[0].rows
            return noted[0][0]
        if len({ID in layout for _, layout in noted}) > 1:
            raise DataError(f"some records have an `_id` and others do not: {MIXED_IDS}.")
        layout = merged([declared_layout(self.dataset.schema), *(layout for _, layout in noted)])
        self.dataset.database.create()
        with self.dataset.writer() as session:
            name = self._table_for(session, layout)
            self._create(session, name, layout)
            for other in {table for table, _ in noted} - {name}:
                held = merged(layout for table, layout in noted if table == other)
                picks = {n: session.converted(session.column(n, k), layout[n]) for n, k in held.items() if k != NULL}
                picks.setdefault(ID, ID)
                session.copy(session.path(name), picks, session.path(other))
                session.run(f"DROP TABLE {session.path(other)}")
            # A writer that was paused through a `settle` makes its table anew, without the earlier rows.
            if session.count(session.path(name)) != sum(part.rows for part in written):
                raise DataChanged(TAKEN_OVER)
        self._name, self._layout = name, layout
        return name
