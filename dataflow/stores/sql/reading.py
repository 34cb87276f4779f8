"""Rows as records, and the transaction that keeps them at one version."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

from dataflow.errors import DataChanged, DataflowError
from dataflow.records.batches import next_size, records_from
from dataflow.records.values import Record
from dataflow.stores.read_ahead import read_ahead
from dataflow.stores.sql.database import SqlDatabase
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import Column, Table

Fetched = Generator[list[Record], None, None]
_FIRST_ROWS = 16
_FIRST_BATCHES = 3  # a shorter read needs no thread
_CHANGED = "the data changed during the read. Try again."


def fetched(session: Session, query: str, columns: Sequence[Column]) -> Fetched:
    """The query's rows, in batches of a few megabytes. The first is small, since a row may be any size."""
    names, size = [column.name for column in columns], _FIRST_ROWS
    with session.stream(query, columns) as fetch:
        while rows := fetch(size):
            records = records_from(names, zip(*rows, strict=True), len(rows))  # a row of no columns holds a filler
            last, size = len(rows) < size, next_size(records)
            yield records
            if last:
                break


def selected(session: Session, columns: Sequence[Column], source: str) -> Fetched:
    """`source` is all that follows FROM."""
    return fetched(session, f"SELECT {', '.join(map(session.selected, columns)) or 1} FROM {source}", columns)


def unhurried(batches: Fetched) -> Iterator[list[Record]]:
    """Frees the table in good time, however slow the reader is: a publish has to wait for it."""
    first = list(islice(batches, _FIRST_BATCHES))
    if len(first) < _FIRST_BATCHES:
        yield from first
        return
    rest = read_ahead(batches)
    first += islice(rest, 1)  # which starts its thread
    yield from first
    yield from rest


class Pin:
    """An open transaction that sees one version of a table, and locks it only during a read.

    Its copy in a worker reads through a transaction of its own, which joins this one.
    """

    def __init__(self, database: SqlDatabase, name: str, table: Table) -> None:
        self.database, self._name, self._table = database, name, table
        self._token: str | None = None
        self._held: Session | None = database.connect()
        self._free = threading.Lock()
        weakref.finalize(self, _end, self._held, self._free, os.getpid())
        with database.errors():
            self._held.run(self._held.begin_snapshot)
            self._held.run("SELECT 1")  # from which the version counts

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_token": self.shared(), "_held": None, "_free": None}

    def shared(self) -> str:
        if self._token is None and self._held:
            with self._free, self.database.errors():
                self._token = self._held.share_snapshot(self._table)
        return self._token or ""

    @contextmanager
    def session(self) -> Iterator[Session]:
        if self._held is None:
            with self.database.session() as session:
                session.run(session.begin_snapshot)
                if not session.join_snapshot(self._table, self.shared()):
                    raise DataChanged(_CHANGED)
                yield self._confirmed(session)
                session.run("ROLLBACK")
            return
        with self._free, self.database.errors():
            self._held.run("SAVEPOINT reading")
            try:
                yield self._confirmed(self._held)
            finally:
                with suppress(DataflowError), self.database.errors():  # the next read reports a lost connection
                    self._held.run("ROLLBACK TO SAVEPOINT reading")  # which frees the table
                    self._held.run("RELEASE SAVEPOINT reading")

    def _confirmed(self, session: Session) -> Session:
        """A swap, a TRUNCATE and an ALTER show even in an older transaction."""
        session.has_rows(self._table.path, "FALSE")
        if session.describe(self._name) != self._table:
            raise DataChanged(_CHANGED)
        return session


def _end(session: Session, free: threading.Lock, owner: int) -> None:
    if os.getpid() == owner and free.acquire(blocking=False):  # it is taken if the program ends during a read
        with suppress(Exception), session.connection:
            session.run("ROLLBACK")
