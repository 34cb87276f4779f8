"""What pandas says only in its notes on a Parquet file, where the columns alone would lose it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from dataflow.errors import DataError


class Notes:
    def __init__(self, file: Any) -> None:
        self._counted: dict[str, range] = {}  # a named index in even steps has no column
        self._periods: dict[str, str] = {}  # these columns count from 1970, by this frequency
        schema = file.schema_arrow
        with suppress(LookupError, TypeError, ValueError, OverflowError, AttributeError):  # there are none, or odd ones
            for each in schema.pandas_metadata["index_columns"]:
                if isinstance(each, dict) and isinstance(each["name"], str) and each["name"] not in schema.names:
                    numbers = range(each["start"], each["stop"], each["step"])
                    self._counted |= {each["name"]: numbers} if len(numbers) == file.metadata.num_rows else {}
            for each in schema.pandas_metadata["columns"]:
                if each["numpy_type"].startswith("period[") and _counts(schema.field(each["field_name"]).type):
                    self._periods[each["field_name"]] = each["numpy_type"].removeprefix("period[")[:-1]

    def __bool__(self) -> bool:
        return bool(self._counted or self._periods)

    def applied(self, batch: Any, first_row: int) -> Any:
        import pyarrow as pa

        for name, numbers in self._counted.items():
            batch = batch.append_column(name, pa.array(numbers[first_row : first_row + len(batch)], pa.int64()))
        for name in self._periods.keys() & batch.schema.names:
            texts = pa.array(self._spelt(name, batch[name].to_pylist()), pa.string())
            batch = batch.set_column(batch.schema.get_field_index(name), name, texts)
        return batch

    def _spelt(self, name: str, counts: list[int | None]) -> list[str | None]:
        try:
            from pandas import Period

            texts = {count: str(Period(ordinal=count, freq=self._periods[name])) for count in {*counts} - {None}}
        except (ImportError, ValueError) as error:
            raise DataError(f'the column "{name}" holds periods, which only pandas can read: {error}.') from None
        return list(map(texts.get, counts))


def _counts(kind: Any) -> bool:
    """Another tool may have changed the column, and kept the note."""
    return str(getattr(kind, "storage_type", kind)) == "int64"
