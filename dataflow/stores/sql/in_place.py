"""Replaces a table's rows and keeps the table, with the views, grants and constraints that are on it."""

from __future__ import annotations

from dataflow.errors import DataError
from dataflow.stores.spool import spooled
from dataflow.stores.sql import columns
from dataflow.stores.sql.changes import Changes
from dataflow.stores.sql.database import version_of
from dataflow.stores.sql.dataset import SqlDataset
from dataflow.stores.sql.kinds import NULL, Batch, Layout
from dataflow.stores.sql.reading import selected
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID, Column, Table


def replace_rows(dataset: SqlDataset, session: Session, staged: Table, layout: Layout | None) -> tuple[str, bool]:
    """Returns the new version, and whether the rows kept their ids.

    `layout` is None if nobody has seen the values, which may then be of any size.
    """
    wanted = [
        each._replace(kind=layout[name] if layout else each.kind._replace(large=each.kind.name == "integer"))
        for name, each in staged.columns.items()
    ]
    old, filled = columns.current(session, dataset.name), session.has_rows(staged.path)
    vanished = old.columns.keys() - {ID, *staged.columns} if filled and old.ours else set()

    def empty(session: Session) -> None:
        session.exclude_writers(old)
        for schema, name, column in session.cascades(old) if filled else ():
            if session.has_rows(session.quote(schema, name), f"{session.quote(column)} IS NOT NULL"):
                raise DataError(
                    f'replacing its rows would delete or change those of "{name}", whose foreign key cascades. '
                    "Nothing was changed: use an UpsertNode, or empty that table first."
                )
        session.run(f"DELETE FROM {old.path}")

    with dataset.fitted(session, wanted if filled else None, first=empty) as changes:
        if session.transactional_ddl:
            columns.drop(session, old, vanished, dataset.indexes)
        left_to_server = {*old.generated, *old.required}  # where no record has a value
        given = [each for each in wanted if each.kind != NULL or each.name not in left_to_server]
        as_staged = not filled or _copy(changes, staged, given)
        kept = {name: each for name, each in changes.table.columns.items() if name not in vanished}
        version = version_of(session, changes.table._replace(columns=kept))
    if not session.transactional_ddl:
        columns.drop(session, old, vanished, dataset.indexes)
    session.run(f"DROP TABLE {staged.path}")
    return version, as_staged and old.ours


def _copy(changes: Changes, staged: Table, wanted: list[Column]) -> bool:
    session, table = changes.session, changes.table

    def surely_fits(new: Column) -> bool:
        old = table.columns[new.name]
        return (
            new.kind == NULL or old.type == new.type or (table.ours and "other" not in (old.kind.name, new.kind.name))
        )

    source = staged.path + f" ORDER BY {ID}" * staged.made_ids
    picks = {each.name: session.converted(each, table.columns[each.name].kind) for each in wanted}
    picks |= {each.name: "NULL" for each in wanted if each.kind == NULL}
    if table.made_ids:
        picks[ID] = ID if staged.made_ids else "row_number() OVER ()"
    if picks and all(map(surely_fits, wanted)):
        session.copy(table.path, picks, source)
        return True
    with spooled(selected(session, wanted, source)) as read:
        for records in read():
            changes.insert(Batch(records, {}))
    return False
