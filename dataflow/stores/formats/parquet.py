"""Parquet files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import IO, Any

from dataflow.errors import DataError
from dataflow.records.limits import MAX_VALUES, TOO_MANY
from dataflow.records.values import Record, as_read_back
from dataflow.stores.formats.packing import Batches, Source, check_unpacked

MAX_DEPTH = 40  # Arrow writes deeper types than it can read
_BATCH_RECORDS, _BATCH_BYTES = 2000, 4_000_000
_ROW_GROUP_BYTES = 16_000_000
_BYTES_PER_VALUE = 10  # a dictionary can encode a column in next to nothing


def read(source: Source) -> Iterator[Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from dataflow.records.tables import table_batches

    try:
        with source.open() as stream:
            file = pq.ParquetFile(stream, arrow_extensions_enabled=True)
            _check_sizes(source, file.metadata)
            # A dictionary can repeat a long value in next to nothing, so only rows that were read tell their size.
            for batch in file.iter_batches(1):
                fitting = _BATCH_BYTES * len(batch) // max(1, batch.nbytes)
                file.reader.set_batch_size(max(1, min(fitting, 8 * len(batch), _BATCH_RECORDS)))
                yield from chain.from_iterable(map(as_read_back, table_batches(batch)))
    except (pa.ArrowException, UnicodeError) as error:
        raise DataError(f"this is not a whole Parquet file: {error}") from None


def _check_sizes(source: Source, metadata: Any) -> None:
    """Goes by the footer, so that nothing is unpacked."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    check_unpacked(source.path, sum(group.total_byte_size for group in groups))
    for group in groups:
        longest = max((group.column(at).num_values for at in range(group.num_columns)), default=0)
        if longest > MAX_VALUES * max(1, group.num_rows):
            raise DataError(f"a record {TOO_MANY}. Split it.")


def _depth(kind: Any) -> int:
    return max((1 + _depth(kind.field(at).type) for at in range(kind.num_fields)), default=0)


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
        for field in schema:
            if _depth(field.type) >= MAX_DEPTH:
                raise DataError(
                    f'a record is nested more than {MAX_DEPTH} levels deep in the field "{field.name}". '
                    "Flatten it, or use JSON."
                )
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
