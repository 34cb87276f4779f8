"""A file's records, as a data node is to take them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf
from pathlib import Path
from typing import Any

from dataflow.catalog import reads
from dataflow.catalog.catalog import Catalog, Document
from dataflow.errors import DataError
from dataflow.records.query import Query
from dataflow.records.values import Record, show
from dataflow.stores.files.headers import header
from dataflow.stores.formats.files import read_records


def records_for(
    catalog: Catalog, node: Document, path: Path, replace: bool, options: Mapping[str, Any]
) -> Iterator[Record]:
    """A CSV file is typed from its own cells, and its key 200 would not replace the "200" that an earlier one gave."""

    def held(name: str, lowest: Any) -> Any:
        found = reads.snapshot(catalog, node).read_all(Query.of({name: {">=": lowest}}, [name], limit=1))
        return found[0][name] if found else None

    def checked(record: Record) -> Record:
        for name, number in numbers.items():
            if isinstance(record.get(name), str):
                raise DataError(
                    f'{path} gives the key "{name}" as text, such as {show(record[name])}, but the node holds '
                    f'{show(number)}. Correct the stray cell, or import every file again with it as "string".'
                )
        return record

    types, schema, numbers = options.get("types") or {}, dict(node["schema"] or {}), {}
    keys = {*node.get("_keys", ())} - {*types, *schema} if isinstance(types, Mapping) and not replace else set()
    for name in keys and keys.intersection(header(path, options)):
        text, number = held(name, ""), held(name, -inf)
        if number is None and text is not None:
            schema[name] = "string"
        elif text is None and number is not None:
            numbers[name] = number
    records = read_records(path, schema, **options)
    return map(checked, records) if numbers else records
