"""Changes the rows of a table in place, in one transaction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from dataflow.errors import DataError, UsageError
from dataflow.records.paths import keys_at
from dataflow.records.values import Record, key_of, show
from dataflow.records.where import Condition, matching
from dataflow.stores.dataset import RESERVED_PREFIX
from dataflow.stores.spool import spooled
from dataflow.stores.sql import queries
from dataflow.stores.sql.kinds import Batch, Kind, Layout, as_stored, plain
from dataflow.stores.sql.lines import lines_of
from dataflow.stores.sql.reading import Fetched, selected
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID, Column, Table

_PLACE = f"{RESERVED_PREFIX}place"


@dataclass
class Changes:
    """The table already has columns for whatever it is given."""

    session: Session
    table: Table

    def insert(self, batch: Batch) -> None:
        layout = self._layout(batch)
        self._refuse_rounding(batch, layout)
        self.session.load(self.table.path, list(layout), lines_of(self.session, batch, layout))

    def upsert(self, records: list[Record], keys: Sequence[str]) -> None:
        row_key, records = self._row_key(), as_stored(records)
        places = {f"{_PLACE}{n}": each for n, each in enumerate(row_key)}
        latest = dict(zip(keys_at(records, keys), records, strict=True))
        replacing: list[Record] = []
        for found in self._candidates(queries.having_keys(self.session, self.table, records, keys), keys):
            for key, old in zip(keys_at(found, keys), found, strict=True):
                if (new := latest.pop(key, None)) is None:
                    continue
                if ID in new and key_of(new[ID]) != key_of(old.get(ID, new[ID])):
                    raise DataError(
                        f"the record {show(new)} would replace one whose `_id` is {show(old[ID])}, and an `_id` "
                        "cannot change. Give it the same one, or rename that field."
                    )
                replacing.append(new := new.copy())
                for name, each in places.items():
                    new[name] = old[each.name]
        if replacing:
            self._replace(Batch(replacing, {}), places)
        if latest:
            self.insert(Batch(list(latest.values()), {}))

    def delete(self, conditions: list[Condition]) -> int:
        row_key, rows = self._row_key(), 0
        test, _ = queries.narrowing(self.session, self.table, conditions)
        found = self._candidates(test, [condition.path for condition in conditions])
        with spooled(matching(batch, conditions) for batch in found) as read:
            for records in filter(None, read()):
                test = self.session.among(row_key, records)
                rows += self._confirm(self.session.run(f"DELETE FROM {self.table.path} WHERE {test}").rowcount, records)
        return rows

    def _row_key(self) -> list[Column]:
        if row_key := self.session.row_key(self.table):
            return row_key
        raise UsageError("its table has no primary key, so single rows cannot be changed. Add one.")

    def _candidates(self, test: str, paths: Iterable[str]) -> Fetched:
        """The rows that pass the test, locked."""
        wanted = list(dict.fromkeys([*self._row_key(), *queries.columns_for(self.table, [ID, *paths])]))
        return selected(self.session, wanted, f"{self.table.path} WHERE {test} FOR UPDATE")

    def _replace(self, batch: Batch, places: dict[str, Column]) -> None:
        """An UPDATE, since a DELETE would set off the foreign keys of other tables.

        `places` gives the row key, by the fields of the batch that hold it.
        """
        session, layout = self.session, self._layout(batch)
        self._refuse_rounding(batch, layout)
        left_alone = {*self.table.primary_key, *self.table.generated} - layout.keys()
        names = [name for name in self.table.columns if name not in left_alone]
        layout |= {name: each.kind for name, each in places.items()}
        picks = [
            *map(session.quote, names),
            *(f"{session.quote(c.name)} AS {session.quote(n)}" for n, c in places.items()),
        ]
        match = " AND ".join(
            f"{session.keyed(c, 't.')} = {session.keyed(c._replace(name=n), 'n.')}" for n, c in places.items()
        )
        with self._loaded(", ".join(picks), batch, layout) as loaded:
            self._confirm(session.update(self.table.path, loaded, match, names), batch.records)

    def _confirm(self, rows: int, records: list[Record]) -> int:
        if rows != len(records):
            raise DataError("a record whose `_id` is null cannot be changed alone. Replace all the records.")
        return rows

    def _layout(self, batch: Batch) -> Layout:
        """A JSON column takes any value as JSON. For the others, the server converts the text."""
        held = {name: self.table.columns[name].kind for name in batch.layout if name in self.table.columns}
        return {name: kind if kind.name == "json" else batch.layout[name] for name, kind in held.items()}

    def _refuse_rounding(self, batch: Batch, layout: Layout) -> None:
        """Types that dataflow did not choose may round or convert in silence, so the values are tried on them."""
        session = self.session

        def is_safe(each: Column) -> bool:
            chosen = each.kind if self.table.ours and each.kind.name in session.types else layout[each.name]
            return each.type == session.column(each.name, chosen).type

        doubtful = [self.table.columns[name] for name in layout if not is_safe(self.table.columns[name])]
        if not doubtful:
            return
        numbered = Batch([record | {_PLACE: n} for n, record in enumerate(batch.records)], {})
        picks = f"{session.listed(each.name for each in doubtful)}, 0 AS {session.quote(_PLACE)}"
        tried = {each.name: layout[each.name] for each in doubtful} | {_PLACE: Kind("integer")}
        with self._loaded(picks, numbered, tried) as loaded:
            source = f"{loaded} ORDER BY {session.quote(_PLACE)}"
            stored = [row for rows in selected(session, doubtful, source) for row in rows]
        for record, row in zip(batch.records, stored, strict=True):
            for each in doubtful:
                if not _is_same(given := plain(record.get(each.name)), row[each.name]):
                    raise DataError(
                        f'the column "{each.name}" is {each.type}, and would change {show(given)} to '
                        f"{show(row[each.name])} in the record {show(record)}. Convert the value, or alter the column."
                    )

    @contextmanager
    def _loaded(self, picks: str, batch: Batch, layout: Layout) -> Iterator[str]:
        """A temporary table with the batch, in columns like the `picks` of the table."""
        session = self.session
        path = session.path(f".{RESERVED_PREFIX}batch")
        session.run(f"CREATE TEMPORARY TABLE {path} AS SELECT {picks} FROM {self.table.path} LIMIT 0")
        session.load(path, list(layout), lines_of(session, batch, layout))
        yield path
        session.run(f"DROP {'' if session.transactional_ddl else 'TEMPORARY '}TABLE {path}")


def _is_same(given: Any, stored: Any) -> bool:
    """The float 19.99 is the decimal that it prints as."""
    spelt_alike = type(given) is float and isinstance(stored, Decimal) and Decimal(repr(given)) == stored
    return spelt_alike or key_of(given) == key_of(stored)
