"""A connection to a SQL server: what every server does alike, and what each must state for itself.

Statements are plain text with no parameters. Every name in one goes through `quote`, and every value through `render`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, ClassVar

from sqlalchemy import URL, Connection

from dataflow.errors import DataError
from dataflow.records.extended_json import to_json
from dataflow.records.values import as_utc
from dataflow.stores.sql.kinds import Kind
from dataflow.stores.sql.tables import ID, Column, Table

Row = Sequence[Any]
LOCK_WAIT_SECONDS = 600
_WRAPPERS = {"float": "$numberDouble", "decimal": "$numberDecimal", "uuid": "$uuid"}
_WRAPPERS |= dict.fromkeys(["date", "datetime"], "$date")


def split_name(name: str) -> tuple[str, str]:
    """The schema, which is empty for the default one, and the table."""
    schema, dot, bare = name.partition(".")
    return (schema, bare) if dot else ("", name)


class Session(ABC):
    title: ClassVar[str]
    schemes: ClassVar[tuple[str, ...]]
    driver: ClassVar[str]
    connect_options: ClassVar[dict[str, Any]]
    driver_error: ClassVar[type[Exception]]
    types: ClassVar[dict[str, str]]  # by kind
    made_id: ClassVar[str]  # the definition of a hidden `_id`
    begin_snapshot: ClassVar[str]
    transactional_ddl: ClassVar[bool]
    null: ClassVar[str]  # and `separator`: in the lines that `load` takes
    separator: ClassVar[str]
    quote_mark: ClassVar[str]
    json_object: ClassVar[str]
    text_type: ClassVar[str]  # in a CAST
    base64: ClassVar[str]
    name_rule: ClassVar[str]
    insert_new: ClassVar[str]  # an INSERT that skips a repeated key
    longest_line = 2**30 - 1024  # in bytes

    def __init__(self, connection: Connection, database: str) -> None:
        self.connection, self.database = connection, database
        self.raw: Any = connection.connection.driver_connection

    def run(self, statement: str) -> Any:
        return self.connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def value(self, query: str) -> Any:
        return self.run(query).scalar()

    def has_rows(self, path: str, condition: str = "TRUE") -> bool:
        return bool(self.value(f"SELECT 1 FROM {path} WHERE {condition} LIMIT 1"))

    @classmethod
    def quote(cls, *names: str) -> str:
        mark = cls.quote_mark
        return ".".join(mark + name.replace(mark, mark * 2) + mark for name in names)

    def listed(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.quote, names))

    def text(self, text: str) -> str:
        return self.literal(text, "string")

    def column(self, name: str, kind: Kind) -> Column:
        """The column that dataflow makes for a kind."""
        return Column(name, self.types[kind.name].format(places=min(kind.places, 30)), kind)

    def definition(self, column: Column) -> str:
        if not isinstance(column.name, str) or not self.is_name(column.name):
            raise DataError(f"{self.title} cannot have a column named {column.name!r}: {self.name_rule}. Rename it.")
        return f"{self.quote(column.name)} {column.type}"

    def render(self, kind: str, values: list[Any]) -> Iterable[str]:
        """Values, none of them null, as `load` takes them. Raises ValueError for one that the server cannot hold."""
        if kind == "datetime":
            if set(map(type, values)) != {datetime} or not {value.tzinfo for value in values} <= {None, UTC}:
                values = list(map(as_utc, values))
            return self.escaped(",".join(map(datetime.isoformat, values)).replace("+00:00", "").split(","))
        if kind in ("integer", "float", "decimal"):
            return map(str, values)
        if kind == "boolean":
            return ["TRUE" if value else "FALSE" for value in values]
        return self.escaped(values if kind == "string" else list(map(to_json if kind == "json" else str, values)))

    def converted(self, column: Column, kind: Kind) -> str:
        """The column's values, for a column of a wider kind."""
        name, was = self.quote(column.name), column.kind.name
        if kind.name != "json" or was == "json":
            return name
        if was == "binary":
            encoded = f"replace({self.base64.format(name)}, {self.text(chr(10))}, '')"
            wrapped = f"{self.json_object}('$binary', {encoded}, '$type', '00')"
        elif was in _WRAPPERS:
            wrapped = f"{self.json_object}('{_WRAPPERS[was]}', CAST({name} AS {self.text_type}))"
        else:
            wrapped = self.as_json(name, was)
        return f"CASE WHEN {name} IS NOT NULL THEN {wrapped} END"

    def row_key(self, table: Table) -> list[Column]:
        """The columns that tell the rows apart, and order them. There are none in a view."""
        names = (ID,) if table.made_ids or (table.ours and ID in table.columns) else table.primary_key
        return [table.with_id[name] for name in names]

    def selected(self, column: Column) -> str:
        return self.quote(column.name)

    def compared(self, column: Column, operator: str, literal: str) -> str:
        return f"{self.exact(column)} {operator} {literal}"

    @staticmethod
    @abstractmethod
    def is_name(name: str) -> bool:
        """Whether the server keeps the name as it is. `name_rule` says so in words."""

    @staticmethod
    @abstractmethod
    def address(url: URL, database: str) -> URL:
        """Where to connect, to work in the database."""

    @staticmethod
    @abstractmethod
    def prepare(raw: Any) -> None:
        """Makes a new connection independent of the server's settings."""

    @staticmethod
    @abstractmethod
    def diagnose(error: Any) -> tuple[str | None, str]:
        """The driver's error as a fault that `database.py` knows, if it is one, and the server's words."""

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

    @abstractmethod
    def escaped(self, texts: list[str]) -> Iterable[str]: ...

    @abstractmethod
    def literal(self, value: Any, kind: str) -> str: ...

    @abstractmethod
    def as_json(self, name: str, kind: str) -> str:
        """A column of booleans, integers or text as JSON."""

    @abstractmethod
    def exact(self, column: Column, table: str = "") -> str:
        """The column, such that text compares by its bytes."""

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

    def mark(self, table: Table) -> str:
        """Differs after any change to the rows."""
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
    def index_terms(self, columns: Sequence[Column]) -> str: ...

    @abstractmethod
    def drop_index(self, table: Table, name: str) -> None: ...

    def finish_ids(self, table: Table) -> None:  # noqa: B027
        """Adds what `made_id` leaves for when the rows are in."""

    @abstractmethod
    def retype(self, table: Table, column: Column, values: str) -> None: ...

    @abstractmethod
    def update(self, path: str, source: str, match: str, names: Iterable[str]) -> int:
        """Copies the columns from the rows of `source`, known as n, to those of the table, t, that `match` them."""

    @abstractmethod
    def is_attached(self, table: Table) -> bool:
        """Whether others have added something to it that a table renamed into its place would lack."""

    def exclude_writers(self, table: Table) -> None:  # noqa: B027
        """Until the transaction ends, on a server where deleting every row does not do so."""

    @abstractmethod
    def rename(self, staged: str, name: str, replace: bool) -> None:
        """Atomically. It ends the transaction, if the server's DDL does."""
