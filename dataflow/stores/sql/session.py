"""A connection to a SQL server: what each kind of server must be able to do."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy import Connection

from dataflow.stores.sql.dialect import Dialect
from dataflow.stores.sql.tables import Column, Table

Row = Sequence[Any]
LOCK_WAIT_SECONDS = 600


def split_name(name: str) -> tuple[str, str]:
    """The schema, which is empty for the default one, and the table."""
    schema, dot, bare = name.partition(".")
    return (schema, bare) if dot else ("", name)


class Session(Dialect):
    longest_line = 2**30 - 1024  # in bytes
    shares_snapshots = True  # or else joining one means reading the table, to see that it is the same

    def __init__(self, connection: Connection, database: str) -> None:
        self.connection, self.database = connection, database
        self.raw: Any = connection.connection.driver_connection

    def run(self, statement: str) -> Any:
        return self.connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def value(self, query: str) -> Any:
        return self.run(query).scalar()

    def has_rows(self, path: str, condition: str = "TRUE") -> bool:
        return bool(self.value(f"SELECT 1 FROM {path} WHERE {condition} LIMIT 1"))

    def count(self, path: str, condition: str = "TRUE") -> int:
        return self.value(f"SELECT count(*) FROM {path} WHERE {condition}")

    def copy(self, path: str, picks: Mapping[str, str], source: str) -> None:
        """Inserts the rows of `source`. `picks` has an expression for each column."""
        self.run(f"INSERT INTO {path} ({self.listed(picks)}) SELECT {', '.join(picks.values())} FROM {source}")

    @abstractmethod
    def has_database(self, name: str) -> bool: ...

    @abstractmethod
    def create_database(self, name: str) -> None: ...

    @abstractmethod
    def path(self, name: str) -> str:
        """A dataset's name, which may be `schema.table`, in a statement."""

    @abstractmethod
    def describe(self, name: str) -> Table | None: ...

    @abstractmethod
    def tables(self, prefix: str) -> list[str]:
        """The names of the datasets that start with the prefix."""

    @abstractmethod
    def create(self, name: str, body: str, exists_ok: bool = False) -> object:
        """Creates a table of ours, and its schema if need be. Other writers may be doing the same."""

    @abstractmethod
    def create_as(self, name: str, query: str, made_ids: bool, ordered: bool) -> int:
        """Creates a table of ours from a query. Returns the number of its rows."""

    @abstractmethod
    def result_columns(self, query: str) -> list[Column]: ...

    def in_full(self, query: str, columns: Sequence[Column], ordered: bool) -> str:
        """The query, such that the server sends every digit."""
        return query

    @abstractmethod
    def sort_terms(self, table: Table, column: Column, descending: bool) -> str | None:
        """What sorts a comparable column as `rank` does. None if the server cannot."""

    @abstractmethod
    def load(self, path: str, names: Sequence[str], lines: list[str]) -> None: ...

    @abstractmethod
    def stream(self, query: str, columns: Sequence[Column]) -> AbstractContextManager[Callable[[int], list[Row]]]:
        """Gives a function that fetches that many more rows. It needs a transaction."""

    @abstractmethod
    def checksum(self, table: Table, names: Iterable[str]) -> str:
        """Of the values in these columns, in any order of the rows."""

    def mark(self, table: Table, made_rows: int | None = None) -> str:
        """Differs after any change to the rows. `made_rows` is their number, if `create_as` has just made them."""
        return self.checksum(table, table.with_id)

    @abstractmethod
    def share_snapshot(self, table: Table) -> str:
        """A token with which `join_snapshot` can see the table as this transaction does."""

    @abstractmethod
    def join_snapshot(self, table: Table, token: str) -> bool: ...

    @abstractmethod
    def claim(self, key: int) -> AbstractContextManager[None]:
        """Marks this connection as a writer that `evict` will end."""

    def filling(self, key: int) -> AbstractContextManager[None]:
        """`claim`, for one of several writers, on a server where a paused one could hold a lock on its staging."""
        return self.claim(key)

    @abstractmethod
    def evict(self, key: int) -> None: ...

    @abstractmethod
    def indexes(self, table: Table) -> Iterator[tuple[str, bool, list[str]]]:
        """The name, uniqueness and columns of each index but the primary key."""

    @abstractmethod
    def drop_index(self, table: Table, name: str) -> None: ...

    def finish_ids(self, table: Table) -> None:
        """Adds what `made_id` leaves for when the rows are in."""

    def by_index(self) -> AbstractContextManager[None]:
        """For a transaction's many lookups, each of which the server might think large enough for a scan."""
        return nullcontext()

    @abstractmethod
    def retype(self, table: Table, column: Column, values: str) -> None: ...

    @abstractmethod
    def update(self, path: str, source: str, match: str, names: Iterable[str]) -> int:
        """Copies the columns from the rows of `source`, known as n, to those of the table, t, that `match` them."""

    @abstractmethod
    def is_attached(self, table: Table) -> bool:
        """Whether others have added something to it that a table renamed into its place would lack."""

    @abstractmethod
    def cascades(self, table: Table) -> Iterable[Row]:
        """The schema, table and column of each other table's foreign key that changes its rows when this one's go."""

    def exclude_writers(self, table: Table) -> None:
        """Until the transaction ends, on a server where deleting every row does not do so."""

    @abstractmethod
    def rename(self, staged: str, name: str, replace: bool) -> None:
        """Atomically. It ends the transaction, if the server's DDL does."""
