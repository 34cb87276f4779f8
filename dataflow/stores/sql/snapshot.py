"""One version of a table or view."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from dataflow.errors import DataChanged, UsageError
from dataflow.records.paths import project
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.records.where import Condition, parse
from dataflow.stores.dataset import MISSING
from dataflow.stores.snapshot import Identified, Page, Snapshot
from dataflow.stores.sorting import sorted_batches
from dataflow.stores.sql import queries
from dataflow.stores.sql.database import SqlDatabase
from dataflow.stores.sql.reading import Fetched, Pin, selected, unhurried
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID, Table

_SAMPLE_RECORDS = 15
_NO_LIMIT = 2**63 - 1


@dataclass
class SqlSnapshot(Snapshot):
    table: Table | None
    pin: Pin | None
    part: int = 0
    parts: int = 1

    @classmethod
    def take(cls, database: SqlDatabase, name: str) -> SqlSnapshot:
        table = database.describe(name)
        return cls(table, Pin(database, name, table) if table else None)

    @property
    def rows(self) -> int:  # type: ignore[override]
        return self._extent[0] // self.parts

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._extent[1] // self.parts

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """The whole table's rows and size."""
        rows, sample = self.count([]), next(self.read(Query(limit=_SAMPLE_RECORDS)), [])
        return rows, len(repr(sample)) * rows // max(1, len(sample))

    @property
    def travels(self) -> bool:  # type: ignore[override]
        return self.pin is None or self.pin.database.session_type.shares_snapshots

    @property
    def splits_freely(self) -> bool:  # type: ignore[override]
        return self.travels

    @property
    def shows_ids(self) -> bool:  # type: ignore[override]
        return self.table is not None and ID in self.table.columns

    def scan(self, fields: Sequence[str] | None = None) -> Iterator[list[Record]]:
        return unhurried(self._fetch(Query(), fields))

    def read(self, query: Query) -> Iterator[list[Record]]:
        return unhurried(self._fetch(query, query.fields))

    def identified(self) -> Iterator[Identified]:
        for batch in self.read(Query(fields=list(self.table.with_id))) if self.table else ():
            yield [record[ID] if self.shows_ids else record.pop(ID) for record in batch], batch

    def count(self, conditions: list[Condition]) -> int:
        if self.table is None or self.pin is None:
            return 0
        with self.pin.session() as session:
            test, exact = queries.narrowing(session, self.table, conditions)
            if exact:
                return len(self._share(session, self.table, test))
        return sum(map(len, self.read(Query(conditions, fields=[]))))

    def page(self, query: Query, size: int, cursor: str | None) -> Page:
        identity = self.table.identity if self.table else MISSING
        by_id = self.table is not None and self.table.made_ids and not query.sort  # which a delete does not shift
        place = re.fullmatch(r"(\w+)-(\d{1,19})", str(cursor or f"{identity}-0"))
        if place is None:
            raise UsageError("`cursor` must be the one that the last page gave, or None.")
        if place[1] != identity:
            raise DataChanged("the data was replaced since the last page. Start again with no cursor.")
        start = int(place[2])
        if by_id and self.table:
            fields = list(self.table.columns) if query.fields is None else query.fields
            conditions = [*query.conditions, *parse({ID: {">=": start}})]
            found = list(chain.from_iterable(self.read(Query(conditions, [*fields, ID], limit=size + 1))))
            records = [project(record, fields) for record in found]
        else:
            found = records = list(chain.from_iterable(self.read(replace(query, offset=start, limit=size + 1))))
        if len(found) <= size:
            return Page(records, None)
        return Page(records[:size], f"{identity}-{found[size][ID] if by_id else start + size}")

    def split(self, parts: int) -> list[Snapshot]:
        if parts < 2 or self.table is None or self.pin is None:
            return [self]
        with self.pin.session() as session:
            key = session.row_key(self.table)
        if not key or any(column.kind.name == "json" for column in key):
            return [self]
        self.pin.shared()
        shares = [replace(self, part=part, parts=parts) for part in range(parts)]
        for share in shares:
            share._extent = self._extent  # or each would join the snapshot once more to find it
        return list(shares)

    def _share(self, session: Session, table: Table, test: str) -> range:
        """This part's places among the rows that pass the test."""
        rows = session.count(table.path, test)
        return range(rows * self.part // self.parts, rows * (self.part + 1) // self.parts)

    def _fetch(self, query: Query, paths: Sequence[str] | None) -> Fetched:
        if (table := self.table) is None or self.pin is None or query.limit == 0:
            return
        with self.pin.session() as session:
            key = session.row_key(table)
            sort = query.sort | {c.name: query.sort.get(c.name, 1) for c in key if c.kind.name == "json"}
            test, exact = queries.narrowing(session, table, query.conditions)
            by_server = queries.ordering(session, table, sort) if self.parts == 1 or not sort else None
            null_first = table.ours and self.shows_ids and session.has_rows(table.path, f"{ID} IS NULL")
            order = [*(by_server or ()), *[f"{ID} IS NOT NULL"] * null_first, *map(session.exact, key)]
            query = replace(query, conditions=[]) if exact else query
            tested = [*(condition.path for condition in query.conditions), *(sort if by_server is None else ())]
            columns = queries.columns_for(table, [*(table.columns if paths is None else paths), *tested])
            if paths is None and table.made_ids and ID in tested:
                query = replace(query, fields=list(table.columns))
            if query.fields is not None and set(query.fields) == {column.name for column in columns}:
                columns, query = [table.with_id[name] for name in query.fields], replace(query, fields=None)
            source = f"{table.path} WHERE {test}"
            source += f" ORDER BY {', '.join(order)}" if order else ""
            if self.parts > 1:
                share = self._share(session, table, test)
                source += f" LIMIT {len(share)} OFFSET {share.start}"
            elif exact and by_server is not None and (query.limit or query.offset):
                source += f" LIMIT {min(query.limit or _NO_LIMIT, _NO_LIMIT)} OFFSET {min(query.offset, _NO_LIMIT)}"
                query = replace(query, offset=0, limit=None)
            with closing(selected(session, columns, source)) as batches:
                yield from query.finish(sorted_batches(batches, sort) if by_server is None else batches)
