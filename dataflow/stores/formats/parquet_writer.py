"""Writes Parquet files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from dataflow.errors import DataError
from dataflow.records.batches import Read, head
from dataflow.records.packing import arrow_in
from dataflow.stores.formats.publishing import publish
from dataflow.stores.spool import Chunk

MAX_DEPTH = 40  # Arrow writes deeper types than it can read
_ROW_GROUP_BYTES = 16_000_000


def write(stream: IO[bytes], read: Read, fields: Sequence[str] | None) -> int:
    from dataflow.records.tables import load

    def sink(schema: Any, batches: Iterator[Any]) -> int:
        aside.seek(0)
        aside.truncate()
        return _write_arrow(aside, schema, batches)

    with tempfile.TemporaryFile() as aside:  # a late record can change the columns, and a packed stream cannot rewind
        rows = load(read, sink, fields.__contains__ if fields else None, fields or ())
        aside.seek(0)
        shutil.copyfileobj(aside, stream)
    return rows


def write_packed(path: Path, chunks: Sequence[Chunk]) -> bool:
    """Writes batches from `pack_for_arrow` without making records of them, if their columns agree. Says if they do."""
    import pyarrow as pa

    from dataflow.records.tables import MAX_COLUMNS

    schema = pa.schema([])
    for chunk in chunks:
        if (batch := arrow_in(chunk.read())) is None:
            return False
        try:
            schema = pa.unify_schemas([schema, batch.schema])
        except pa.ArrowException:
            return False
    if not 0 < len(schema) <= MAX_COLUMNS:
        return False
    blank = pa.Table.from_batches([], schema)
    tables = (pa.concat_tables([blank, arrow_in(each.read()).read_all()], promote_options="default") for each in chunks)
    with publish(path) as stream:
        _write_arrow(stream, schema, (batch for table in tables for batch in table.to_batches()))
    return True


def _write_arrow(stream: IO[bytes], schema: Any, batches: Iterator[Any]) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    for field in schema:
        if _depth(field.type) >= MAX_DEPTH:
            raise DataError(
                f'a record is nested more than {MAX_DEPTH} levels deep in the field "{field.name}". '
                "Flatten it, or use JSON."
            )
    rows = 0
    with pq.ParquetWriter(stream, schema) as writer:
        while group := head(batches, lambda batch: batch.get_total_buffer_size(), _ROW_GROUP_BYTES)[0]:
            writer.write_table(pa.Table.from_batches(group))
            rows += sum(map(len, group))
    return rows


def _depth(kind: Any) -> int:
    return max((1 + _depth(kind.field(at).type) for at in range(kind.num_fields)), default=0)
