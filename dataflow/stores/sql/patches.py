"""Replaces some rows of a table, by id, in one transaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dataflow.records.batches import cut
from dataflow.records.query import Query
from dataflow.records.values import Record, as_read_back, key_of
from dataflow.records.where import Condition, parse
from dataflow.stores.dataset import NeedsRebuild, Patch, Patched
from dataflow.stores.sql.changes import Changes, as_stored
from dataflow.stores.sql.database import version_of
from dataflow.stores.sql.kinds import Batch, declared_layout, merged, plain
from dataflow.stores.sql.lines import checked
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID

if TYPE_CHECKING:
    from dataflow.stores.sql.dataset import SqlDataset

_AT_ONCE = 5000


def apply(dataset: SqlDataset, patch: Patch, version: str) -> Patched:
    """It needs no token: a paused writer is evicted, or finds another version."""
    snapshot = dataset.snapshot()
    table = snapshot.table
    layouts = [batch.layout for batch in checked(cut(iter(patch.records)), dataset.schema)]
    if table is None or not table.ours or any((ID in layout) == table.made_ids for layout in layouts):
        raise NeedsRebuild("its records gain or lose their own `_id`")
    old = {
        key_of(record[ID]): _spelt(record)
        for conditions in _among(patch.removed)
        for batch in snapshot.read(Query(conditions, fields=list(table.with_id)))
        for record in batch
    }
    if len(old) != len(patch.removed):
        raise NeedsRebuild("its target lacks records that it wrote")
    entering, kept = [], set()
    for each, record in zip(patch.ids, patch.records, strict=True):
        [row] = as_stored([{ID: each, **record}])
        if old.pop(key := key_of(row[ID]), None) == _spelt(row):
            kept.add(key)
        else:
            entering.append({ID: each, **record})
    gone = [each for each in patch.removed if key_of(plain(each)) not in kept]
    if not gone and not entering:
        return Patched(version, 0, 0)

    def confirm(session: Session) -> None:
        session.exclude_writers(table)
        if version_of(session, table) != version:
            raise NeedsRebuild("its target's columns must change, or it was changed meanwhile")

    with dataset.writer() as session:
        layout = merged([declared_layout(dataset.schema), *layouts])
        wanted = [session.column(name, kind) for name, kind in layout.items()] if entering else None
        with dataset.fitted(session, wanted, first=confirm) as changes:
            for conditions in _among(gone):
                changes.delete(conditions)
            with_ids = Changes(session, changes.table._replace(columns=changes.table.with_id))
            for records in cut(iter(entering)):
                with_ids.insert(Batch(records, {}))
            version = version_of(session, changes.table)
    return Patched(version, len(entering), None)


def _among(ids: Sequence[Any]) -> Iterator[list[Condition]]:
    return (parse({ID: list(map(plain, ids[at : at + _AT_ONCE]))}) for at in range(0, len(ids), _AT_ONCE))


def _spelt(record: Record) -> str:
    """Equal only for records that read back alike."""
    return repr(sorted((name, value) for name, value in as_read_back(record).items() if value is not None))
