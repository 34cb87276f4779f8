"""One read of a dataset, checked."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataflow.errors import UsageError
from dataflow.records.paths import projected
from dataflow.records.values import Record, show
from dataflow.records.where import Condition, matching, parse


@dataclass(frozen=True)
class Query:
    conditions: list[Condition] = field(default_factory=list)
    fields: list[str] | None = None
    sort: dict[str, int] = field(default_factory=dict)
    limit: int | None = None
    offset: int = 0

    @classmethod
    def of(
        cls,
        where: Mapping[str, Any] | None = None,
        fields: Sequence[str] | None = None,
        sort: Mapping[str, int] | None = None,
        limit: int | None = None,
        offset: int | None = None,
    ) -> Query:
        """A query from a user's arguments, or an error that says which is wrong."""
        names = [fields] if isinstance(fields, str) else None if fields is None else list(fields)
        if not all(isinstance(name, str) for name in names or ()):
            raise UsageError(f"`fields` must be a list of field paths, not {show(fields)}.")
        if sort and not (isinstance(sort, Mapping) and all(way in (1, -1) for way in sort.values())):
            raise UsageError(f'`sort` must give 1 or -1 for each field, such as {{"age": -1}}, not {show(sort)}.')
        for name, number in (("limit", limit), ("offset", offset)):
            if number is not None and (not isinstance(number, int) or number < 0):
                raise UsageError(f"`{name}` must be a whole number from 0, not {show(number)}.")
        return cls(parse(where), names, dict(sort or {}), limit, offset or 0)

    def paths(self) -> list[str] | None:
        """The paths that a store must fetch; None for whole records."""
        return None if self.fields is None else [*self.fields, *(condition.path for condition in self.conditions)]

    def finish(self, batches: Iterable[list[Record]]) -> Iterator[list[Record]]:
        """Filters, cuts and projects sorted batches. Gives no empty batch."""
        skip, left = self.offset, self.limit
        for batch in batches:
            batch = matching(batch, self.conditions)
            batch, skip = batch[skip:][:left], max(0, skip - len(batch))
            if batch:
                yield batch if self.fields is None else projected(batch, self.fields)
            if left is not None and (left := left - len(batch)) == 0:
                return
