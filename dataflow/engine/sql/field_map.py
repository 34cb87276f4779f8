"""`v`, as in `v['uid']`: a map from text to text of a record's fields, on any table with no field of that name."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlglot
from bson import ObjectId
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from dataflow.engine.sql.analysis import analyse
from dataflow.records.extended_json import to_json
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.evaluated import EvaluatedSnapshot
from dataflow.stores.snapshot import Snapshot

NAME = "v"
AS_MAP = f"ALTER {NAME} TYPE MAP(VARCHAR, VARCHAR) USING {NAME}::VARCHAR::JSON"
_encode = json.JSONEncoder().encode


@dataclass(frozen=True)
class WithMap(EvaluatedSnapshot):
    """A table's records, each with the map as JSON text. `AS_MAP` converts that column once it is loaded."""

    table: Snapshot
    keys: Sequence[str] | None  # those that the query can ask for; None for any

    def scan(self, fields: Sequence[str] | None = None) -> Iterator[list[Record]]:
        for batch in self.table.scan(None if fields is None or self.keys is None else [*fields, *self.keys]):
            for record in batch:
                texts = {key: _text(record[key]) for key in self.keys or record if key in record}
                record[NAME] = _encode(texts)
            yield batch


def with_maps(query: str, snapshots: Sequence[Snapshot]) -> tuple[str, list[Snapshot]]:
    """The snapshots, with the map where the query means it, and the query with `*` made to leave it out."""
    analysis = analyse(query)
    if NAME not in map(str.lower, analysis.names):
        return query, list(snapshots)
    tree = sqlglot.parse_one(query, "duckdb")
    places = {(table.db.lower(), table.name.lower()): at for at, table in enumerate(analysis.tables)}
    scopes = [(scope, _tables_in(scope, places)) for scope in traverse_scope(tree)]
    owners = {at for at, snapshot in enumerate(snapshots) if _has_own(snapshot)}
    # A bare name that could mean anything else does, so that the map never changes what a query gives.
    is_taken = bool(owners) or any(map(_defines_name, tree.find_all(exp.Identifier)))
    asked: dict[int, set[str | None]] = {}
    for scope, tables in scopes:
        for column in (column for column in scope.columns if column.name.lower() == NAME):
            key = _key_of(column)
            for alias, at in tables.items():
                is_meant = column.table.lower() == alias if column.table else not is_taken
                if is_meant and at not in owners and (key is not None or _has_records(snapshots[at])):
                    asked.setdefault(at, set()).add(key)
    mapped = list(snapshots)
    for at, keys in asked.items():
        mapped[at] = WithMap(snapshots[at], None if None in keys else sorted(map(str, keys)))
    changed = [_leave_out(scope, alias) for scope, tables in scopes for alias, at in tables.items() if at in asked]
    return tree.sql("duckdb") if any(changed) else query, mapped


def _tables_in(scope: Scope, places: dict[tuple[str, str], int]) -> dict[str, int]:
    found = {alias.lower(): source for alias, (_, source) in scope.selected_sources.items()}
    names = {alias: (t.db.lower(), t.name.lower()) for alias, t in found.items() if isinstance(t, exp.Table)}
    return {alias: places[name] for alias, name in names.items() if name in places}


def _has_own(snapshot: Snapshot) -> bool:
    spellings = [NAME, NAME.upper()]
    return any(not set().union(*batch).isdisjoint(spellings) for batch in snapshot.scan(spellings))


def _has_records(snapshot: Snapshot) -> bool:
    return bool(next(snapshot.read(Query(limit=1)), None))


def _defines_name(name: exp.Identifier) -> bool:
    return name.name.lower() == NAME and not isinstance(name.parent, exp.Column)


def _key_of(column: exp.Column) -> str | None:
    keys = column.parent.expressions if isinstance(column.parent, exp.Bracket) else []
    return keys[0].name if len(keys) == 1 and keys[0].is_string else None


def _leave_out(scope: Scope, alias: str) -> bool:
    stars = [star for star in scope.find_all(exp.Star) if not isinstance(star.parent, exp.Count)]
    stars = [star for star in stars if not isinstance(star.parent, exp.Column) or star.parent.table.lower() == alias]
    for star in stars:
        star.append("except_", exp.column(NAME, None if isinstance(star.parent, exp.Column) else alias, quoted=True))
    return bool(stars)


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if type(value) in (int, float, Decimal, UUID, ObjectId):
        return str(value)
    return value.isoformat() if isinstance(value, date) else to_json(value)
