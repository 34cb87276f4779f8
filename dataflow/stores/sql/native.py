"""Runs a user's SELECT inside the database that holds its tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dataflow.errors import DataError, UsageError
from dataflow.records.values import Record
from dataflow.stores.dataset import Dataset
from dataflow.stores.sql.database import SqlDatabase
from dataflow.stores.sql.kinds import NULL, declared_layout
from dataflow.stores.sql.reading import Fetched, fetched, unhurried
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.staging import SqlStaging
from dataflow.stores.sql.tables import ID, Column
from dataflow.stores.staging import Staging, Written


@dataclass(frozen=True)
class NativeQuery:
    inputs: Sequence[Dataset]
    named: Sequence[Sequence[str]]  # the columns that the query looks for in each input
    spelt: Callable[[Sequence[str]], str]  # the query, given what to write for each input
    ordered: bool

    @property
    def _database(self) -> SqlDatabase:
        database = self.inputs[0].database
        assert isinstance(database, SqlDatabase)
        return database

    def records(self) -> Iterator[list[Record]]:
        def read() -> Fetched:
            with self._prepared() as (session, query, columns):
                session.run(session.begin_snapshot)
                yield from fetched(session, session.in_full(query, columns, self.ordered), columns)
                session.run("ROLLBACK")

        return unhurried(read())

    def fill(self, staging: Staging) -> Written | None:
        """None when the records must pass through Python: to another database, or to be checked against a schema."""
        if not isinstance(staging, SqlStaging) or not staging.can_select_from(self._database):
            return None
        with self._prepared() as (session, query, columns):
            return staging.select(session, query, all(each.name != ID for each in columns), self.ordered)

    @contextmanager
    def _prepared(self) -> Iterator[tuple[Session, str, list[Column]]]:
        with self._database.session() as session:
            query = self.spelt([_source(session, *each) for each in zip(self.inputs, self.named, strict=True)])
            with self._database.errors((UsageError, "the SQL failed: {words}.")):
                columns = session.result_columns(query)
            names = [column.name for column in columns]
            for name in (name for name in names if names.count(name) > 1):
                raise DataError(f'two columns are named "{name}", so one would be lost. Give each its own name.')
            yield session, query, columns


def _source(session: Session, dataset: Dataset, named: Sequence[str]) -> str:
    """A hidden `_id` stays hidden, and an input that has never had records has whatever columns are looked for."""
    table = session.describe(dataset.name)
    if table and table.columns:
        return f"(SELECT {session.listed(table.columns)} FROM {table.path})" if table.made_ids else table.path
    layout = dict.fromkeys(named, NULL) | declared_layout(dataset.schema)
    return f"(SELECT {', '.join(f'NULL AS {session.quote(name)}' for name in layout) or 1} LIMIT 0)"
