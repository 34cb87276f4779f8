"""Batches as the lines that a server loads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dataflow.errors import DataError
from dataflow.records.batches import Batches, enlarged
from dataflow.records.values import show
from dataflow.stores.sql.kinds import Batch, Layout
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID

MIXED_IDS = "in one dataset, either every record has an `_id` or none has"
_UNSTORABLE = (ValueError, OverflowError, DataError)


def checked(batches: Batches, schema: Mapping[str, str], given_ids: bool | None = None) -> Iterator[Batch]:
    """`given_ids` says whether the dataset's records have an `_id`; None lets the first record."""
    for records in enlarged(batches):
        batch = Batch(records, schema)
        given_ids = ID in records[0] if given_ids is None else given_ids
        for record in records if given_ids or ID in batch.layout else ():
            if (ID in record) != given_ids:
                raise DataError(f"the record {show(record)} has {'no' if given_ids else 'an'} `_id`, but {MIXED_IDS}.")
        yield batch


def lines_of(session: Session, batch: Batch, layout: Layout) -> list[str]:
    """A line for each record, with a cell for each field of `layout`, whose kinds are at least the batch's."""
    count = len(batch.records)
    cells = [
        _cells(session, batch, name, kind.name) if name in batch.columns else [session.null] * count
        for name, kind in layout.items()
    ]
    lines = list(map(session.separator.join, zip(*cells, strict=True))) if cells else [""] * count
    for record, line in zip(batch.records, lines, strict=True) if max(map(len, lines)) > 1_000_000 else ():
        if len(line.encode()) > session.longest_line:
            largest = max(record, key=lambda name: len(repr(record[name])))
            raise DataError(
                f"the record {show(record)} takes more than the {session.longest_line:,} bytes that this "
                f'{session.title} server accepts. Its largest field is "{largest}": split it, or keep it in a file.'
            )
    return lines


def _cells(session: Session, batch: Batch, name: str, kind: str) -> Iterable[str]:
    values: list[Any] = batch.columns[name]
    present = [value for value in values if value is not None] if name in batch.with_nulls else values
    try:
        texts = iter(session.render(kind, present) if present else ())
    except _UNSTORABLE:
        for record, value in zip(batch.records, values, strict=True):
            try:
                if value is not None:
                    session.render(kind, [value])
            except _UNSTORABLE as error:
                raise DataError(
                    f'{session.title} cannot hold {show(value)} in the field "{name}" of the record {show(record)}: '
                    f"{str(error).partition(', which a file')[0].rstrip('.')}. Convert or remove the value."
                ) from None
        raise
    return texts if len(present) == len(values) else [session.null if v is None else next(texts) for v in values]
