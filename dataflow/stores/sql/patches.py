"""Replaces some rows of a table, by id, in one transaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from decimal import Decimal
from math import isfinite
from typing import TYPE_CHECKING, Any

from dataflow.errors import DataError
from dataflow.records.batches import cut
from dataflow.records.query import Query
from dataflow.records.values import Record, as_read_back, key_of
from dataflow.records.where import Condition, parse
from dataflow.stores.dataset import Patch, Patched
from dataflow.stores.snapshot import NeedsRebuild
from dataflow.stores.sql.changes import Changes
from dataflow.stores.sql.database import version_of
from dataflow.stores.sql.kinds import NULL, Batch, Kind, as_stored, declared_layout, merged, plain, widened
from dataflow.stores.sql.lines import checked
from dataflow.stores.sql.reading import selected
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID, Table

if TYPE_CHECKING:
    from dataflow.stores.sql.dataset import SqlDataset

_AT_ONCE = 5000
_SAMPLE = 500


def apply(dataset: SqlDataset, patch: Patch, version: str) -> Patched:
    """It needs no token: a paused writer is evicted, or finds another version."""
    snapshot = dataset.snapshot()
    table = snapshot.table
    layouts = [batch.layout for batch in checked(cut(iter(patch.records)), dataset.schema)]
    if table is None or not table.ours or any((ID in layout) == table.made_ids for layout in layouts):
        raise NeedsRebuild("its records gain or lose their own `_id`")
    old = {
        key_of(record[ID]): record
        for conditions in _among(patch.removed)
        for batch in snapshot.read(Query(conditions, fields=list(table.with_id)))
        for record in batch
    }
    if len(old) != len(patch.removed):
        raise NeedsRebuild("its target lacks records that it wrote")
    entering = []
    for each, record in zip(patch.ids, patch.records, strict=True):
        [row] = as_stored([{ID: each, **record}])
        if (key := key_of(row[ID])) in old and _spelt(old[key]) == _spelt(row):
            del old[key]
        else:
            entering.append({ID: each, **record})
    gone = [record[ID] for record in old.values()]
    emptied = {name for record in old.values() for name, value in record.items() if value is not None}
    if not gone and not entering:
        return Patched(version, 0, 0)

    def confirm(session: Session) -> None:
        session.exclude_writers(table)
        if version_of(session, table) != version:
            raise NeedsRebuild("its target's columns must change, or it was changed meanwhile")

    with dataset.writer() as session:
        layout = merged([declared_layout(dataset.schema), *layouts])
        wanted = session.columns(layout) if entering else None
        with dataset.fitted(session, wanted, first=confirm) as changes:
            try:
                with session.by_index():
                    deleted = sum(map(changes.delete, _among(gone)))
            except DataError:
                deleted = 0
            if deleted != len(gone):
                raise NeedsRebuild("its target cannot find its rows by their `_id`")
            with_ids = Changes(session, changes.table._replace(columns=changes.table.with_id))
            for records in cut(iter(entering)):
                with_ids.insert(Batch(records, {}))
            for name in emptied.intersection(table.columns).difference(dataset.schema):
                _confirm_needed(session, changes.table, name, layout.get(name, NULL))
            version = version_of(session, changes.table)
    return Patched(version, len(entering), None)


def _confirm_needed(session: Session, table: Table, name: str, entering: Kind) -> None:
    """A rebuild would drop or narrow a column that only the removed rows called for."""
    column = table.columns[name]
    if entering != NULL and session.column(name, entering).type == column.type:
        return
    source = f"{table.path} WHERE {session.quote(name)} IS NOT NULL LIMIT {_SAMPLE}"
    sample = [{name: _narrowest(row[name])} for rows in selected(session, [column], source) for row in rows]
    if not sample or session.column(name, widened(Batch(sample, {}).layout[name], entering)).type != column.type:
        raise NeedsRebuild(f'the column "{name}" of its target may have to change')


def _narrowest(value: Any) -> Any:
    """What a value may have been before its column widened it."""
    if isinstance(value, float | Decimal) and isfinite(value):
        return int(value) if value == int(value) else value.normalize() if isinstance(value, Decimal) else value
    return value


def _among(ids: Sequence[Any]) -> Iterator[list[Condition]]:
    return (parse({ID: list(map(plain, ids[at : at + _AT_ONCE]))}) for at in range(0, len(ids), _AT_ONCE))


def _spelt(record: Record) -> str:
    """Equal only for records that read back alike."""
    return repr(sorted((name, value) for name, value in as_read_back(record).items() if value is not None))
