"""Records to Arrow and back, with every value intact or an error that names the field."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, TypeVar

import pyarrow as pa

from dataflow.errors import DataError
from dataflow.records.batches import Read, head, records_from
from dataflow.records.columns import Column
from dataflow.records.extended_json import from_json
from dataflow.records.paths import field
from dataflow.records.schema import field_names
from dataflow.records.values import EPOCH, Record, as_read_back

T = TypeVar("T")
MAX_COLUMNS = 10_000
_FLAT = {"boolean", "integer", "float", "string", "binary", "datetime", "date"}
_FLAT_TYPES = {str(kind): kind for kind in (pa.null(), pa.bool_(), pa.float64(), pa.string(), pa.binary(), pa.date32())}
_FLAT_TYPES |= dict.fromkeys(["int8", "int16", "int32", "int64"], pa.int64())
_FLAT_TYPES |= dict.fromkeys(["timestamp[ms]", "timestamp[us]"], pa.timestamp("us", "UTC"))
_FLAT_TYPES |= {"large_string": pa.string(), "float": pa.float64()}
_BATCH_RECORDS = 5000
_BATCH_BYTES = 4_000_000


def load(
    read: Read,
    sink: Callable[[pa.Schema, Iterator[pa.RecordBatch]], T],
    wanted: Callable[[str], bool] | None = None,
    always: Sequence[str] = (),
    declared: Mapping[str, str] | None = None,
    widened: Callable[[], None] | None = None,
    worked_on: Container[str] = (),
) -> T:
    """Streams the `wanted` fields into `sink`, with columns and types that fit all the records.

    The first batch usually shows them. When a later one does not fit, the records are read and sunk once more.
    The columns in `always` exist even if no record has them, and `declared` types those that hold only nulls.
    `widened` is called when the batch just read has changed the columns or their types. For `worked_on`, see `Column`.
    """
    columns = {name: Column() for name in always}
    known = None

    def see(batch: list[Record]) -> dict[str, list[Any]]:
        nonlocal known
        for name in filter(wanted, field_names(batch)) if wanted else field_names(batch):
            columns.setdefault(name, Column())
        if len(columns) > MAX_COLUMNS:
            raise DataError(f"the records have over {MAX_COLUMNS:,} distinct fields. Name the fields that you need.")
        values = {name: field(batch, name) for name in columns}
        for name, column in columns.items():
            column.see(values[name])
        if widened and known != (known := current_schema()):
            widened()
        return values

    def current_schema() -> pa.Schema:
        kinds = {name: column.type_at(name, worked_on) for name, column in columns.items()}
        return pa.schema({n: _declared_type(n, declared) if kind == pa.null() else kind for n, kind in kinds.items()})

    def convert(batch: Any, values: dict[str, list[Any]], rest: Iterator[list[Record]]) -> Iterator[pa.RecordBatch]:
        while batch:
            if current_schema() == schema:
                arrays = [columns[column.name].array(values[column.name], column.type) for column in schema]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema) if arrays else _no_columns(len(batch))
            if batch := next(rest, None):
                values = see(batch)

    while True:
        batches = filter(None, read())
        first = next(batches, [])
        values = see(first)
        schema = current_schema()
        result = sink(schema, convert(first, values, batches))
        if current_schema() == schema:
            return result


def to_table(read: Read, always: Sequence[str] = (), declared: Mapping[str, str] | None = None) -> pa.Table:
    return load(read, lambda schema, batches: pa.Table.from_batches(enlarged(batches), schema), None, always, declared)


def enlarged(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Batches of some megabytes from small ones, for whoever pays for each."""
    while some := head(batches, lambda batch: batch.get_total_buffer_size(), _BATCH_BYTES)[0]:
        yield pa.concat_batches(some) if len(some) > 1 else some[0]


def flat(batch: list[Record]) -> pa.RecordBatch | None:
    """The batch by column, if each field holds values of one plain type, which come back as they were."""
    arrays = {}
    with suppress(pa.ArrowException, DataError, OverflowError, TypeError, ValueError):  # `load` says what is wrong
        for name in field_names(batch):
            column, values = Column(), field(batch, name)
            column.see(values)
            if len(column.examples) > 1 or not column.examples.keys() <= _FLAT:
                return None
            arrays[name] = column.array(values, column.type_at(name))
        return pa.record_batch(arrays) if arrays and set(map(type, arrays)) == {str} else None
    return None


def flat_schema(columns: Iterable[pa.Field]) -> pa.Schema | None:
    """What `flat` would make of these columns' records, if a cast gives the same."""
    kinds = {each.name: _FLAT_TYPES.get(_without_zone(each.type)) for each in columns}
    return None if any(kind is None for kind in kinds.values()) else pa.schema(kinds)


def _without_zone(kind: pa.DataType) -> str:
    return str(pa.timestamp(kind.unit) if pa.types.is_timestamp(kind) else kind)


def to_pandas(table: pa.Table) -> Any:
    """A data frame in which integers beside a null stay exact, and nested values are lists and dicts."""
    import pandas as pd

    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    series = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            series[name] = pd.Series(_values(name, column), dtype=object)
        else:
            series[name] = column.to_pandas(types_mapper=nullable.get if column.null_count else None)
    return pd.DataFrame(series, index=pd.RangeIndex(table.num_rows))


def table_batches(table: Any) -> Iterator[list[Record]]:
    """The records of a pandas, Polars or Arrow table."""
    if hasattr(table, "iloc"):
        if table.ndim == 1:
            raise DataError("expected records or a table, but got a pandas Series. Call its `reset_index()` first.")
        yield from _frame_batches(table)
        return
    try:
        reader = pa.RecordBatchReader.from_stream(table.collect() if hasattr(table, "collect") else table)
    except pa.ArrowException as error:
        raise DataError(f"expected records or a table, but cannot read this {type(table).__name__}: {error}") from None
    for batch in reader:
        size = max(1, min(_BATCH_RECORDS, _BATCH_BYTES * len(batch) // max(1, batch.nbytes)))
        for start in range(0, len(batch), size):
            part = batch.slice(start, size)
            names = part.schema.names
            yield records_from(names, map(_values, names, part.columns), len(part))


def _frame_batches(frame: Any) -> Iterator[list[Record]]:
    """Goes around Arrow, which would refuse or convert a column of mixed objects. What pandas calls missing is None."""
    index = frame.index
    levels = {at: name for at, name in enumerate(index.names) if name not in frame.columns}
    if any(name is not None or index.get_level_values(at).inferred_type != "integer" for at, name in levels.items()):
        frame = frame.reset_index(list(levels))  # only unnamed row numbers are no data
    names = list(frame.columns)
    for start in range(0, len(frame), _BATCH_RECORDS):
        part = frame.iloc[start : start + _BATCH_RECORDS]
        columns = [
            [None if missing else value for value, missing in zip(series.tolist(), series.isna().tolist(), strict=True)]
            for _, series in part.items()
        ]
        yield records_from(names, columns, len(part))


def _values(name: str, column: Any) -> list[Any]:
    kind = column.type
    try:
        if pa.types.is_timestamp(kind):
            with suppress(pa.ArrowInvalid):  # it has nanoseconds. Arrow's own conversion takes ten times as long.
                counts = column.cast(pa.timestamp("us", kind.tz)).cast(pa.int64()).to_pylist()
                return [None if count is None else EPOCH + timedelta(0, 0, count) for count in counts]
        elif not kind.num_fields and not pa.types.is_dictionary(kind):
            values = column.to_pylist()
            return [value and from_json(value) for value in values] if isinstance(kind, pa.JsonType) else values
        return as_read_back(column.to_pylist(maps_as_pydicts="strict"))
    except (ValueError, KeyError, OverflowError) as error:
        raise DataError(f'the column "{name}" holds a value that a record cannot: {error}') from None


def _declared_type(name: str, declared: Mapping[str, str] | None) -> pa.DataType:
    kind = (declared or {}).get(name, "list")
    return pa.null() if kind in ("list", "dict") else Column({kind: None}).type_at(name)


def _no_columns(rows: int) -> pa.RecordBatch:
    return pa.record_batch({"_": pa.nulls(rows)}).select([])
