"""Reads Parquet files."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from dataflow.errors import DataError
from dataflow.records.limits import MAX_VALUES, TOO_MANY
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.formats.packing import Source, check_unpacked
from dataflow.stores.formats.parquet_pandas import Notes

_BATCH_RECORDS, _BATCH_BYTES = 2000, 4_000_000
_PICKED_RECORDS = 50_000
_BYTES_PER_VALUE = 10  # a dictionary can encode a column in next to nothing


def read(source: Source, fields: Sequence[str] | None = None) -> Iterator[Record]:
    """A span stands for the same share of the rows. Only the columns that hold the paths `fields` are unpacked."""
    from dataflow.records.tables import table_batches

    return chain.from_iterable(chain.from_iterable(map(table_batches, _batches(source, fields))))


def schema_of(path: Path) -> Any:
    """None for a file that cannot be read, repeats a name or has more than its columns. Its records must be read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException, OSError, UnicodeError), path.open("rb") as stream:
        file = pq.ParquetFile(stream, arrow_extensions_enabled=True)
        schema = file.schema_arrow
        return schema if len(set(schema.names)) == len(schema) and not Notes(file) else None
    return None


def picked(path: Path, query: Query) -> Iterator[Any] | None:
    """The query's rows as `tables.flat` would make them, with only the tested columns passing through Python.

    None for a file that has other types.
    """
    import pyarrow as pa

    from dataflow.records.tables import flat_schema, table_batches

    def pick(wanted: Any, batch: Any) -> Any:
        for name, _, _, test in query.conditions:
            values = (record[name] for some in table_batches(batch.select([name])) for record in some)
            batch = batch.filter(pa.array(list(map(test, values)), pa.bool_()))
        return batch.select(wanted.names).cast(wanted)

    if (schema := schema_of(path)) is None:
        return None
    names, tested = query.fields or schema.names, [condition.path for condition in query.conditions]
    if not {*names, *tested} <= {*schema.names}:
        return None
    wanted = flat_schema(map(schema.field, dict.fromkeys(names)))
    return map(partial(pick, wanted), _batches(Source(path), query.paths(), _PICKED_RECORDS)) if wanted else None


def _batches(source: Source, fields: Sequence[str] | None, most: int = _BATCH_RECORDS) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with source.whole().open() as stream:
            file = pq.ParquetFile(stream, arrow_extensions_enabled=True)
            _check_sizes(source, file.metadata)
            start, stop = _rows_in(source, file.metadata.num_rows)
            ends = list(accumulate(file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)))
            first = bisect_right(ends, start)
            at = ends[first - 1] if first else 0
            notes = Notes(file)
            for batch in file.iter_batches(1, range(first, len(ends)), _columns(file.schema_arrow.names, fields)):
                # A dictionary can repeat a long value in next to nothing, so only rows that were read tell their size.
                fitting = _BATCH_BYTES * len(batch) // max(1, batch.nbytes)
                file.reader.set_batch_size(max(1, min(fitting, 8 * len(batch), most)))
                yield notes.applied(batch, at)[max(0, start - at) : stop - at]
                if (at := at + len(batch)) >= stop:
                    return
    except (pa.ArrowException, UnicodeError) as error:
        raise DataError(f"this is not a whole Parquet file: {error}") from None


def _rows_in(source: Source, rows: int) -> tuple[int, int]:
    size = source.path.stat().st_size
    start, stop = source.span or (0, size)
    return rows * start // size, rows * stop // size


def _columns(names: list[str], fields: Sequence[str] | None) -> list[str] | None:
    """Arrow reads a dot in a name as a step, so a file that has one is read whole."""
    if fields is None or any("." in name for name in names):
        return None
    wanted = {path.partition(".")[0] for path in fields}
    return [name for name in names if name in wanted] or names[:1]


def _check_sizes(source: Source, metadata: Any) -> None:
    """Goes by the footer, so that nothing is unpacked."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    check_unpacked(source.path, sum(group.total_byte_size for group in groups))
    for group in groups:
        longest = max((group.column(at).num_values for at in range(group.num_columns)), default=0)
        if longest > MAX_VALUES * max(1, group.num_rows):
            raise DataError(f"a record {TOO_MANY}. Split it.")


def estimate(source: Source) -> tuple[int, int]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException), source.whole().open() as stream:
        found = pq.read_metadata(stream)
        start, stop = _rows_in(source, found.num_rows)
        unpacked = sum(found.row_group(at).total_byte_size for at in range(found.num_row_groups))
        each = unpacked / max(1, found.num_rows) + found.num_columns * _BYTES_PER_VALUE
        return stop - start, int((stop - start) * each)
    return 0, 0
