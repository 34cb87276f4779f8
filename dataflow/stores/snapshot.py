"""How every store is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from dataflow.errors import DataflowError
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.records.where import Condition

Identified = tuple[Sequence[Any], list[Record]]
NO_STREAM = "is in a store with no change stream"


class NeedsRebuild(DataflowError):
    """A refresh cannot do the work. The message says why."""


class Page(NamedTuple):
    records: list[Record]
    cursor: str | None  # None after the last page


class Snapshot(ABC):
    """One version of a dataset, or a part of one. It can be sent to a worker.

    A read gives that version whole, or raises DataChanged.
    """

    rows: int  # `rows` and `size`, in bytes, are estimates
    size: int
    shows_ids: bool
    own_ids = False  # whether `traced` gives each record an id of its own
    splits_freely = True  # whether `split` needs no pass over the records
    travels = True  # false if a write meanwhile would spoil it for a worker, but not for this process
    guesses_types = False  # whether it has several pieces, each of which gets its types from its own text
    carries = False  # whether it came from `carrying`
    reusable = False  # whether it holds nothing open, and stays readable for a while whatever is written

    @abstractmethod
    def read(self, query: Query) -> Iterator[list[Record]]:
        """The records that the query asks for, in batches that are never empty."""

    def read_all(self, query: Query) -> list[Record]:
        return list(chain.from_iterable(self.read(query)))

    @abstractmethod
    def scan(self, fields: Sequence[str] | None = None) -> Iterator[list[Record]]:
        """All records, with at least the paths in `fields`. The fastest read."""

    @abstractmethod
    def count(self, conditions: list[Condition]) -> int: ...

    @abstractmethod
    def page(self, query: Query, size: int, cursor: str | None) -> Page: ...

    @abstractmethod
    def split(self, parts: int) -> list[Snapshot]:
        """At most `parts` consecutive parts of about equal size, which hold each record once."""

    def bodies(self) -> Iterator[list[bytes]] | None:
        """The records of `scan` as `codec.encode` gives them, from a store that keeps them so."""
        return None

    def columns(self, wanted: Callable[[str], bool]) -> Iterator[Any] | None:
        """The `wanted` fields as Arrow batches of one schema, from a store that keeps them by column."""
        return None

    def carrying(self, paths: Sequence[str]) -> Snapshot | None:
        """The same records with only `paths` decoded, for a staging that `takes_carried`. None if that is no gain."""
        return None

    # What a refresh needs. Records may share an id, and then change together. By default they all do.

    def traced(self, query: Query | None = None, fields: Sequence[str] | None = None) -> Iterator[Identified]:
        """The batches of `read(query)`, or else of `scan(fields)`, each after the ids of its records."""
        return (([0] * len(batch), batch) for batch in (self.read(query) if query else self.scan(fields)))

    def identified(self) -> Iterator[Identified]:
        """All records, after their `_id`s, from a dataset that can be patched."""
        return self.traced()

    def only(self, ids: Sequence[Any]) -> Snapshot:
        """The records with these ids, of which there is at least one, in their usual order."""
        return self

    def bookmark(self) -> Any:
        """Names this version to a later one's `changes`, in plain values. None if the store cannot tell changes."""
        return None

    def place(self) -> str:
        """Tells this dataset from others that have bookmarks, whatever its version. It holds no password."""
        return ""

    def changes(self, bookmark: Any, most: int) -> tuple[list[Any], Snapshot]:
        """The ids that were added, changed or deleted since the bookmark, or NeedsRebuild if they are over `most`.

        With them comes this snapshot, in the form that reads them fastest.
        """
        raise NeedsRebuild(NO_STREAM)

    def last_ids(self, count: int) -> list[Any]:
        """The ids of the last records, in any order, from a snapshot that has a bookmark."""
        return []
