"""`where` and `sort` in SQL, wherever the server gives exactly the answer that Python would."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from dataflow.records.paths import column as values_at
from dataflow.records.paths import splits
from dataflow.records.values import TYPE_NAMES, Record, as_utc, family, from_numpy, key_of, keys_of
from dataflow.records.where import ONE_OF, Condition, parse
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import Column, Table

_FAMILIES = {name: family(kind) for kind, name in TYPE_NAMES.items()}
_NAN = key_of(float("nan"))
_CONVERSIONS: dict[str, Any] = {"integer": int, "float": float, "decimal": Decimal, "datetime": as_utc}
_CONVERSIONS["date"] = lambda moment: as_utc(moment).date()


def columns_for(table: Table, paths: Iterable[str]) -> list[Column]:
    """The columns in which these paths could be."""
    names = {name for path in paths for name, _ in splits(path)}
    return [column for column in table.with_id.values() if column.name in names]


def narrowing(session: Session, table: Table, conditions: Sequence[Condition]) -> tuple[str, bool]:
    """A test that every matching row passes, and whether only those do."""
    tests = [_test(session, table, condition) for condition in conditions]
    return " AND ".join(f"({test})" for test in tests if test) or "TRUE", all(tests)


def having_keys(session: Session, table: Table, records: list[Record], keys: Sequence[str]) -> str:
    """A test that every row with the keys of one of the records passes."""
    values = {path: values_at(records, path) for path in keys}

    def is_plain(path: str) -> bool:
        held = None if "." in path else table.columns.get(path)
        kinds = {TYPE_NAMES.get(each) for each in set(map(type, values[path]))}
        return bool(held and held.comparable and kinds == {held.kind.name})

    if len(keys) > 1 and all(map(is_plain, keys)):  # a list for each field would let all their combinations through
        with suppress(ValueError, ArithmeticError):
            return session.among([table.columns[path] for path in keys], records)
    return narrowing(session, table, parse(values))[0]


def ordering(session: Session, table: Table, sort: Mapping[str, int]) -> list[str] | None:
    """The terms of an ORDER BY. None if Python must sort."""
    terms = []
    for path, way in sort.items():
        for column in columns_for(table, [path]):
            if not (column.name == path and column.comparable and (term := session.sort_terms(table, column, way < 0))):
                return None
            terms.append(term)
    return terms


def _test(session: Session, table: Table, condition: Condition) -> str | None:
    path, operator, operand, test = condition
    if not columns_for(table, [path]):
        return "TRUE" if test(None) else "FALSE"
    column = table.with_id.get(path)
    if column is None or not column.comparable:
        return None
    name = session.quote(path)
    try:
        if operator in (ONE_OF, "!="):
            listed = operand if isinstance(operand, list | tuple | set | frozenset | range) else [operand]
            among = _among(session, column, _literals(session, column, listed))
            among = among if operator == ONE_OF else f"{name} IS NOT NULL AND NOT ({among})"
            return f"{among} OR {name} IS NULL" if test(None) else among
        if operator in ("<", "<=", ">", ">="):
            bound = _literals(session, column, [operand])
            return session.compared(column, operator, bound) if bound else "FALSE"
    except (ValueError, ArithmeticError):
        pass
    return None


def _among(session: Session, column: Column, literals: str) -> str:
    """The bare column comes first, since only that can use an index."""
    names = dict.fromkeys([session.quote(column.name), session.exact(column)])
    return " AND ".join(f"{name} IN ({literals})" for name in names) if literals else "FALSE"


def _literals(session: Session, column: Column, values: Iterable[Any]) -> str:
    """Leaves out the values that do not compare with the column's. Raises ValueError for one that it would round."""
    kind = column.kind.name
    values = list(map(from_numpy, values))
    comparing = {each for each in set(map(type, values)) if family(each) == _FAMILIES[kind]}
    values = [value for value in values if type(value) in comparing]
    converted = list(map(_CONVERSIONS[kind], values)) if kind in _CONVERSIONS else values
    if (keys := keys_of(values)) != keys_of(converted) or _NAN in keys:
        raise ValueError(values)
    return ", ".join(session.literals(kind, converted)) if converted else ""
