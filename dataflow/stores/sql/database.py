"""Connections to a SQL database, its versions, and the one place where the drivers' errors become ours.

A version is the table's identity, and a digest of its columns and its rows.
"""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, ClassVar

import xxhash
from sqlalchemy import URL, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, PendingRollbackError

from dataflow.errors import DataChanged, DataError, DataflowError, ServerError, UsageError
from dataflow.settings import redact
from dataflow.stores.dataset import MISSING, RESERVED_PREFIX, Database, Dataset, Index
from dataflow.stores.sql.driver import Driver
from dataflow.stores.sql.session import Session, split_name
from dataflow.stores.sql.tables import Table

TAKEN_OVER = "another writer took over while this one was paused. Nothing was published."


class _Silent(ServerError):
    """The server did not answer in time, so a second question would only double the wait."""


_ERRORS: dict[str | None, tuple[type[DataflowError], str]] = {
    "gone": (DataChanged, "the data was replaced or dropped meanwhile ({words}). Try again."),
    "evicted": (DataChanged, TAKEN_OVER),
    "exists": (DataChanged, "another program created the data meanwhile. Nothing was changed."),
    "repeat": (DataError, "two records share a key that must be unique ({words}). Nothing was changed: remove one."),
    "refused": (DataError, "{title} refused the data: {words}. Nothing was changed."),
    "depended on": (DataError, "the table must change, but {words}. Drop that view, run again, and create it anew."),
    "unreachable": (ServerError, "cannot reach {title}: {words}. Check the URL, its login, and that the server is up."),
    "silent": (_Silent, "cannot reach {title}: {words}. Check the URL, and that the server is up."),
    None: (ServerError, "{title} refused: {words}."),
}


class SqlDatabase(Database):
    driver: ClassVar[type[Driver]]
    session_type: ClassVar[type[Session]]

    def dataset(self, name: str, indexes: Sequence[Index], options: Mapping[str, Any]) -> Dataset:
        from dataflow.stores.sql.dataset import SqlDataset  # which needs this class

        return SqlDataset(self, name, tuple(indexes), options.get("schema") or {})

    def check_name(self, name: str) -> None:
        dialect = self.session_type
        for each in (self.name, *name.split(".", 1)):
            if not dialect.is_name(each) or "." in each:
                raise UsageError(
                    f'"{each}" cannot name a database or table in {dialect.title}: {dialect.name_rule}, and a dot '
                    "only joins a schema to its table. Choose another name, or give a `dataset_name`."
                )

    def versions_can_recur(self) -> bool:
        return True

    def observe(self, names: Sequence[str], memory: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        def version(name: str) -> str:
            if (table := self.describe(name)) is None:
                return f"{MISSING}/"
            with self.session() as session:
                return version_of(session, table)

        with suppress(DataChanged):  # one was swapped while it was looked at
            return {name: version(name) for name in names}, memory
        return {name: version(name) for name in names}, memory

    def describe(self, name: str) -> Table | None:
        if not self.exists():
            return None
        with self.session() as session:
            return session.describe(name)

    def exists(self) -> bool:
        try:
            with self.session():
                return True
        except _Silent:
            raise
        except ServerError:  # its words depend on the server's language
            with suppress(ServerError), self.session("") as server:
                if not server.has_database(self.name):
                    return False
            raise

    def create(self) -> None:
        if not self.exists():
            with suppress(DataChanged, DataError), self.session("") as server:  # another writer may be first
                server.create_database(self.name)

    def connect(self, database: str | None = None) -> Session:
        """A session that the caller must end. The `database` "" is any other on the server."""
        dialect, driver = self.session_type, self.driver
        try:
            url = make_url(self.url)
        except (ArgumentError, ValueError):
            url = None
        if url is None or url.get_backend_name() not in driver.schemes or "@" in (url.host or ""):
            raise UsageError(
                f"a {dialect.title} URL looks like {driver.schemes[0]}://user:password@host/database, with any @ in "
                "the password written as %40. Check the setting."
            )
        if database == "" and url.database == self.name:
            url = url._replace(database=None)
        address = driver.address(url.set(drivername=driver.name), self.name if database is None else database)
        with self.errors():
            return dialect(_engine(driver, address, os.getpid()).connect(), self.name)

    @contextmanager
    def session(self, database: str | None = None) -> Iterator[Session]:
        """Each statement commits alone, unless a BEGIN came first. A failure closes the connection, and so undoes."""
        session = self.connect(database)
        with self.errors(), session.connection:
            try:
                yield session
            except BaseException:
                session.connection.invalidate()
                raise

    @contextmanager
    def errors(self, instead: tuple[type[DataflowError], str] | None = None) -> Iterator[None]:
        try:
            yield
        except PendingRollbackError:
            raise ServerError(f"the connection to {self.session_type.title} was lost. Try again.") from None
        except (DBAPIError, self.driver.error) as error:
            fault, words = self.driver.diagnose(getattr(error, "orig", error))
            kind, message = instead if instead and fault not in ("unreachable", "silent") else _ERRORS[fault]
            words = redact(" ".join(words.split("\n\t")[0].split())).rstrip(".")
            raise kind(message.format(title=self.session_type.title, words=words)) from None


def version_of(session: Session, table: Table, made_rows: int | None = None) -> str:
    columns = [column[:2] for column in table.columns.values()]
    digest = xxhash.xxh3_128_hexdigest(f"{columns} {session.mark(table, made_rows)}".encode())
    return f"{table.identity}/{digest}"


def beside(name: str, own: str) -> str:
    """The name of a table of dataflow's own, in the schema of the dataset `name`."""
    return f"{split_name(name)[0]}.{RESERVED_PREFIX}{own}"


@cache
def _engine(driver: type[Driver], address: URL, process: int) -> Engine:
    """One pool for each process, since connections must not cross a fork."""
    options = {name: value for name, value in driver.options.items() if name not in address.query}
    engine = create_engine(
        address, connect_args=options, isolation_level="AUTOCOMMIT", pool_pre_ping=True, max_overflow=-1
    )
    event.listen(engine, "do_connect", lambda _dialect, _record, _arguments, given: driver.connect(**given))
    event.listen(engine, "connect", lambda raw, _: driver.prepare(raw))
    atexit.register(lambda: engine.dispose(close=os.getpid() == process))
    return engine
