"""A local copy of the columns that a query reads from a dataset, brought up to date from the dataset's changes.

A copy is an Arrow file whose last column has the token of each record's id. Its notes have its bookmark,
and its witnesses: the ids of the records that decided its types. If those no longer give the same types, a full read
might give others, so one is made.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from dataflow.engine import caches
from dataflow.engine.refreshing.arrays import integers
from dataflow.engine.refreshing.tokens import of_ids
from dataflow.engine.shapes import Tally
from dataflow.engine.sql.drafts import Draft, opened
from dataflow.records import tables
from dataflow.records.batches import Batches, Read
from dataflow.records.values import Record, id_keys
from dataflow.stores.snapshot import NeedsRebuild, Snapshot

Sink = Callable[[pa.Schema, Iterator[pa.RecordBatch]], list[str]]
FEWEST_ROWS = 1000
_MOST_CHANGES = 200_000
_MOST_WITNESSES = 100_000
_OUT_OF_ORDER = 10_000
_BYTES_PER_CHANGE = 10_000  # writing that much of a copy costs what reading a change again does
_CURRENT_SECONDS = 3600  # an older copy is written anew, before the history since it can be lost
_TOKENS = pa.field("", pa.int64())


class Reading(NamedTuple):
    fields: list[str] | None
    wanted: Callable[[str], bool]
    always: Sequence[str]
    declared: Mapping[str, str]
    worked_on: frozenset[str]
    label: str  # differs where `wanted` or `worked_on` does

    def run(self, read: Read, sink: Any, widened: Callable[[], None] | None = None) -> Any:
        return tables.load(read, sink, self.wanted, self.always, self.declared, widened, self.worked_on)


def load(source: Snapshot, reading: Reading, sink: Sink, tally: Tally) -> list[str] | None:
    """Gives the sink the source's columns, and returns what it does. None for a source that is not worth a copy."""
    if source.bookmark() is None or source.rows < FEWEST_ROWS or not (folder := caches.made(caches.columns())):
        return None
    label = source.place(), reading.fields, reading.always, sorted(reading.declared.items()), reading.label
    path = folder / xxhash.xxh3_128_hexdigest(ascii(label).encode())
    if tally.distrusts:
        return _read_anew(path, source, reading, sink, tally)
    try:
        schema, batches = _brought_up_to_date(path, source, reading, tally)
    except (NeedsRebuild, OSError, pa.ArrowException):
        return _read_anew(path, source, reading, sink, tally)
    return sink(schema, map(_without_tokens, batches))


def _read_anew(path: Path, source: Snapshot, reading: Reading, sink: Sink, tally: Tally) -> list[str]:
    witnesses: list[Any] = []
    reader = _Reader(source, reading, tally)

    def widened() -> None:
        witnesses.extend(reader.ids if source.own_ids else reader.ids[:1])

    def saving(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> list[str]:
        draft.start(schema.append(_TOKENS))  # again, if the first types turned out too narrow
        return sink(schema, map(_without_tokens, map(draft.add, tables.enlarged(map(reader.with_tokens, batches)))))

    with Draft(path) as draft:
        names = reading.run(reader.read, saving, widened)
        if len(witnesses) <= _MOST_WITNESSES:
            draft.finish({"bookmark": source.bookmark(), "witnesses": witnesses})
    return names


def _brought_up_to_date(
    path: Path, source: Snapshot, reading: Reading, tally: Tally
) -> tuple[pa.Schema, Iterable[pa.RecordBatch]]:
    schema, batches, notes = opened(path)
    found = path.stat()
    changed, source = source.changes(notes["bookmark"], min(_MOST_CHANGES, source.rows // 10))
    if changed:
        new, tokens = _read(source, reading, schema, notes["witnesses"], changed)
        tally.rows_read += len(new)
        hits = [pc.is_in(batch.columns[-1], tokens) for batch in batches]
        before = pa.chunked_array(
            [batch.columns[-1].filter(hit) for batch, hit in zip(batches, hits, strict=True)], pa.int64()
        )
        added = set(new.columns[-1].to_pylist()) - set(before.to_pylist())
        last = _last_ids(source, added)
        if len(last) > len(added):  # some came in before older records, which are then read again too
            new, tokens = _read(source, reading, schema, notes["witnesses"], [*changed, *last])
            hits = [pc.is_in(batch.columns[-1], tokens) for batch in batches]
        batches = list(_changed(zip(batches, hits, strict=True), new, integers(of_ids(last)[0])))
    if len(changed) * _BYTES_PER_CHANGE > found.st_size or time.time() - found.st_mtime > _CURRENT_SECONDS:
        batches = _saved(path, schema, batches, notes | {"bookmark": source.bookmark()})
    return schema.remove(len(schema) - 1), batches


def _read(
    source: Snapshot, reading: Reading, schema: pa.Schema, witnesses: list[Any], changed: list[Any]
) -> tuple[pa.Table, pa.Array]:
    """The changed records that exist, and the tokens of all."""
    ids = [*witnesses, *changed]
    reader = _Reader(source.only(list(dict(zip(id_keys(ids), ids, strict=True)).values())), reading, Tally())
    read = reading.run(reader.read, reader.table)
    if read.schema != schema:
        raise NeedsRebuild("its types may have changed")
    tokens = integers(of_ids(changed)[0])
    return read.filter(pc.is_in(read.columns[-1], tokens)), tokens


def _last_ids(source: Snapshot, added: set[int]) -> list[Any]:
    """The last ids of the source, with all the added ones among them. Ids from several programs come out of order."""
    for count in (len(added), len(added) + _OUT_OF_ORDER):
        last = source.last_ids(count) if added else []
        if added.issubset(of_ids(last)[0]):
            return last
    raise NeedsRebuild("a record was added in the middle")


class _Reader:
    """Reads records, and knows the ids of the batch that it gave last."""

    def __init__(self, source: Snapshot, reading: Reading, tally: Tally) -> None:
        self._source, self._fields, self._tally, self._before = source, reading.fields, tally, tally.rows_read
        self.ids: Sequence[Any] = ()

    def read(self) -> Batches:
        def batches() -> Batches:
            for ids, batch in self._source.traced(None, self._fields):
                self.ids = ids
                yield batch

        self._tally.rows_read = self._before
        return self._tally.count(batches())

    def with_tokens(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.append_column(_TOKENS, integers(of_ids(self.ids)[0]))

    def table(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> pa.Table:
        return pa.Table.from_batches(map(self.with_tokens, batches), schema.append(_TOKENS))


def _changed(old: Iterable[tuple[pa.RecordBatch, pa.Array]], new: pa.Table, last: pa.Array) -> Iterator[pa.RecordBatch]:
    """Each batch comes with which of its rows changed. Those give way to their `new` form, unless it goes `last`."""
    goes_last = pc.is_in(new.columns[-1], last)
    stays = new.filter(pc.invert(goes_last))
    for batch, hit in old:
        if hit.true_count:
            own = pc.indices_nonzero(pc.is_valid(hit)).cast(pa.int64())
            picks = pc.if_else(hit, pc.add(pc.index_in(batch.columns[-1], stays.columns[-1]), len(batch)), own)
            yield from pa.concat_tables([pa.Table.from_batches([batch]), stays]).take(picks.drop_null()).to_batches()
        else:
            yield batch
    yield from new.filter(goes_last).to_batches()


def _without_tokens(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.select(range(batch.num_columns - 1))


def _saved(path: Path, schema: pa.Schema, batches: Iterable[pa.RecordBatch], notes: Record) -> Iterator[pa.RecordBatch]:
    with Draft(path) as draft:
        draft.start(schema)
        yield from map(draft.add, tables.enlarged(iter(batches)))
        draft.finish(notes)
