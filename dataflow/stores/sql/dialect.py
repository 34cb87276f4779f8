"""How a server spells names, types and values. No I/O.

Statements are plain text with no parameters. Every name in one goes through `quote`, and every value through `render`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, ClassVar

from dataflow.errors import DataError
from dataflow.records.extended_json import to_json
from dataflow.records.values import as_utc, show
from dataflow.stores.sql.kinds import Kind
from dataflow.stores.sql.tables import ID, Column, Table

_WRAPPERS = {"float": "$numberDouble", "decimal": "$numberDecimal", "uuid": "$uuid"}
_WRAPPERS |= dict.fromkeys(["date", "datetime"], "$date")


class Dialect(ABC):
    title: ClassVar[str]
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
            raise DataError(
                f"{self.title} cannot have a column named {show(column.name)}: {self.name_rule}. Rename it."
            )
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
    def index_terms(self, columns: Sequence[Column]) -> str: ...
