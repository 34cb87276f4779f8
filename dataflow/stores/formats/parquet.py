"""Parquet files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO, Any

from dataflow.errors import DataError
from dataflow.records.values import Record, as_read_back
from dataflow.stores.formats.packing import Batches, Source

_ROW_GROUP_BYTES = 16_000_000
_BYTES_PER_VALUE = 10  # a dictionary can encode a column in next to nothing


def read(source: Source) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from dataflow.records.tables import table_batches

    try:
        with source.open() as stream:
            for batch in pq.ParquetFile(stream, arrow_extensions_enabled=True).iter_batches(2000):
                yield from chain.from_iterable(map(as_read_back, table_batches(batch)))
    except pa.ArrowException as error:
        raise DataError(f"this is not a whole Parquet file: {error}") from None


def estimate(source: Source) -> tuple[int, int]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException), source.open() as stream:
        found = pq.read_metadata(stream)
        unpacked = sum(found.row_group(at).total_byte_size for at in range(found.num_row_groups))
        return found.num_rows, unpacked + found.num_rows * found.num_columns * _BYTES_PER_VALUE
    return 0, 0


def write(stream: IO[bytes], read: Batches, fields: Sequence[str] | None) -> int:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from dataflow.records.tables import load

    def sink(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> int:
        aside.seek(0)
        aside.truncate()
        rows = 0
        group: list[Any] = []
        with pq.ParquetWriter(aside, schema) as writer:
            for batch in batches:
                rows += len(batch)
                group.append(batch)
                if sum(each.nbytes for each in group) > _ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group = []
            writer.write_table(pa.Table.from_batches(group, schema))
        return rows

    with tempfile.TemporaryFile() as aside:  # a late record can change the columns, and a packed stream cannot rewind
        rows = load(read, sink, fields.__contains__ if fields else None, fields or ())
        aside.seek(0)
        shutil.copyfileobj(aside, stream)
    return rows
