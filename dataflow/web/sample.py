"""A look at a node's records that takes no longer for a large node."""

from __future__ import annotations

from itertools import chain
from typing import Any, NamedTuple

from dataflow.catalog import reads
from dataflow.catalog.catalog import Catalog, Document
from dataflow.errors import DataflowError, UsageError
from dataflow.nodes.params import as_read
from dataflow.records import schema
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.mongodb.client import driver_errors
from dataflow.stores.snapshot import Snapshot

_SCHEMA_RECORDS, _SCHEMA_BYTES = 1000, 5_000_000
_COUNTED_BYTES = 5_000_000


class Sample(NamedTuple):
    records: list[Record] = []
    more: bool = False
    total: str = ""  # of all the records, as a phrase: "about 1,200,000"
    schema: dict[str, dict[str, Any]] = {}
    schema_of: int | None = None  # how many records it was inferred from, unless from all
    problem: str | None = None


def sample(catalog: Catalog, data: Document, offset: int, limit: int) -> Sample:
    def read(offset: int, limit: int) -> list[Record]:
        return list(chain.from_iterable(snapshot.read(Query(offset=offset, limit=limit))))

    try:
        refuse_code(data)
        with driver_errors():
            snapshot = reads.snapshot(catalog, as_read(catalog, data))
            record_bytes = snapshot.size // snapshot.rows if snapshot.rows > 0 else 0
            wanted = min(_SCHEMA_RECORDS, _SCHEMA_BYTES // (record_bytes + 1) + 1)
            first = read(0, wanted)
            whole = len(first) < wanted
            page = first[offset:] if whole or offset + limit < wanted else read(offset, limit + 1)
            count = f"{len(first):,}" if whole else _count(snapshot, wanted)
    except DataflowError as error:
        return Sample(problem=str(error))
    return Sample(page[:limit], len(page) > limit, count, schema.infer([first]), None if whole else wanted)


def _count(snapshot: Snapshot, seen: int) -> str:
    if 0 < snapshot.size <= _COUNTED_BYTES:
        return f"{snapshot.count([]):,}"
    return f"about {snapshot.rows:,}" if snapshot.rows >= seen else f"at least {seen:,}"


def refuse_code(data: Document) -> None:
    if data["db_backend"] == "runtime":
        raise UsageError(
            f'reading "{data["name"]}" would run its code, which no page does. `dataflow head` and `dataflow query` do.'
        )
