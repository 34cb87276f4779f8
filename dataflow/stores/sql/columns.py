"""Adds and widens a table's columns, so that it holds new records too."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dataflow.errors import DataChanged, UsageError
from dataflow.stores.dataset import Index
from dataflow.stores.sql import indexes
from dataflow.stores.sql.database import TAKEN_OVER
from dataflow.stores.sql.kinds import EXACT_IN_FLOAT, NULL, widened
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID, Column, Table


def create(session: Session, name: str, columns: Iterable[Column], made_ids: bool, exists_ok: bool = False) -> None:
    session.create(name, ", ".join([*[session.made_id] * made_ids, *map(session.definition, columns)]), exists_ok)


def current(session: Session, name: str) -> Table:
    """A table that is being written."""
    if (table := session.describe(name)) is None:
        raise DataChanged(TAKEN_OVER)
    if not table.stored:
        raise UsageError(f'"{name}" is a view, which dataflow does not write to. Use a ReadOnlyDataNode.')
    return table


def changeable(session: Session, name: str) -> Table:
    """One whose rows are about to change."""
    if not (table := current(session, name)).undoes:
        raise UsageError(
            f"its table has no transactions, so a failure could lose rows. Run ALTER TABLE {table.path} ENGINE InnoDB."
        )
    return table


def fit(session: Session, name: str, wanted: Sequence[Column], declared: Sequence[Index]) -> Table:
    """Makes room for values like those of `wanted`. Another program's table keeps the types that it has."""
    table = current(session, name)
    given_id = next((column for column in wanted if column.name == ID), None)
    if table.ours and (table.made_ids if given_id else ID in table.columns):
        table = _switch_ids(session, name, table, given_id)
    for new in wanted if table.ours else ():
        old = table.columns.get(new.name)
        if old and (change := _wider(session, table, old, new)):
            indexes.drop(session, table, [index for index in (*declared, indexes.GIVEN_IDS) if old.name in index.keys])
            session.retype(table, *change)
    if added := [f"ADD {session.definition(new)}" for new in wanted if new.name not in table.columns]:
        session.run(f"ALTER TABLE {table.path} {', '.join(added)}")
    table = current(session, name)
    indexes.build(session, table, declared)
    return table


def drop(session: Session, table: Table, names: Iterable[str], declared: Sequence[Index]) -> None:
    for name in names:
        indexes.drop(session, table, [index for index in declared if name in index.keys])
        session.run(f"ALTER TABLE {table.path} DROP {session.quote(name)}")


def _wider(session: Session, table: Table, old: Column, new: Column) -> tuple[Column, str] | None:
    """The column that must take the place of `old`, and its values."""
    if new.kind == NULL or old.type == new.type:
        return None
    name, kind = session.quote(old.name), old.kind
    if (kind.name, new.kind.name) == ("integer", "float"):
        exact = f"{name} BETWEEN -{EXACT_IN_FLOAT} AND {EXACT_IN_FLOAT}"
        kind = kind._replace(large=session.has_rows(table.path, f"NOT {exact}"))
    wider = session.column(old.name, widened(kind, new.kind)) if "other" not in (kind.name, new.kind.name) else None
    if wider and wider.type == old.type:
        return None
    if not session.has_rows(table.path, f"{name} IS NOT NULL"):
        return new, "NULL"
    return (wider, session.converted(old, wider.kind)) if wider else None


def _switch_ids(session: Session, name: str, table: Table, given: Column | None) -> Table:
    if session.has_rows(table.path):
        raise UsageError("its records would gain or lose their own `_id`, which needs an empty table. Clear it first.")
    indexes.drop(session, table, [indexes.GIVEN_IDS])
    for change in [
        "ADD dataflow_spare int",
        f"DROP {ID}",
        f"ADD {session.definition(given) if given else session.made_id}",
        "DROP dataflow_spare",
    ]:
        session.run(f"ALTER TABLE {table.path} {change}")
    if not given:
        session.finish_ids(table)
    return current(session, name)
