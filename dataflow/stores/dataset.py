"""The interface of every store. Nothing outside `stores` asks which one it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dataflow.errors import DataflowError
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.records.where import Condition

Batches = Iterable[list[Record]]
MISSING = "missing"  # the version of a dataset that does not exist
RESERVED_PREFIX = "dataflow."  # of the catalog's collections, and of staging datasets


class Unsettled(DataflowError):
    """A large write to the named datasets has committed but is not all applied. `settle` them under their lease."""

    def __init__(self, *names: str) -> None:
        super().__init__(*names)
        self.names = names


class Index(NamedTuple):
    keys: tuple[str, ...]
    unique: bool = False


class Written(NamedTuple):
    """What one writer put into a staging dataset. The digests leave out ids that dataflow made."""

    rows: int
    unordered_digest: int  # a sum over the records, so that parts add up however the work was split
    ordered_digest: int
    identity: str | None  # of the staging dataset; None when nothing was written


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

    @abstractmethod
    def read(self, query: Query) -> Iterator[list[Record]]:
        """The records that the query asks for, in batches that are never empty."""

    @abstractmethod
    def scan(self, fields: Sequence[str] | None = None) -> Iterator[list[Record]]:
        """All records, with at least the top-level `fields`. The fastest read."""

    @abstractmethod
    def count(self, conditions: list[Condition]) -> int: ...

    @abstractmethod
    def page(self, query: Query, size: int, cursor: str | None) -> Page: ...

    @abstractmethod
    def split(self, parts: int) -> list[Snapshot]:
        """At most `parts` consecutive parts of about equal size, which hold each record once."""


class Staging(ABC):
    """A hidden dataset that is filled, then swapped in whole. It can be sent to a worker."""

    @abstractmethod
    def write(self, batches: Batches, part: int = 0) -> Written:
        """Adds records. Each writer has its own `part`, and the parts follow one another in the result."""

    @abstractmethod
    def seal(self, written: Sequence[Written]) -> str:
        """Builds the indexes once every writer is done, and returns the identity that the dataset will have."""

    @abstractmethod
    def swap(self, version_before: str) -> str:
        """Makes this the dataset, atomically, and returns the dataset's new version."""

    @abstractmethod
    def discard(self) -> None: ...


@dataclass(frozen=True)
class Database(ABC):
    """The datasets whose versions are observed together."""

    url: str = field(repr=False)
    name: str

    @abstractmethod
    def observe(self, names: Sequence[str], memory: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        """Each dataset's version, which differs after any write by anyone, and the `memory` to pass next time.

        A version is only comparable with later ones once its memory has been kept.
        """

    @abstractmethod
    def versions_can_recur(self) -> bool:
        """Whether a version is a checksum, which comes back when a change is undone."""


@dataclass(frozen=True)
class Dataset(ABC):
    """A collection or table. Callers hold its lease for every write."""

    database: Database
    name: str
    indexes: tuple[Index, ...] = ()
    schema: dict[str, str] = field(default_factory=dict, compare=False)

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """The current version. A dataset that does not exist reads as empty."""

    @abstractmethod
    def info(self) -> dict[str, Any]:
        """Its `size` in bytes, and its `indexes`."""

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def holds_others(self, published: dict[str, int]) -> bool:
        """Whether it holds records that are not among those `published`: a row count by identity."""

    @abstractmethod
    def staging(self) -> Staging:
        """A new, empty staging dataset."""

    @abstractmethod
    def append(self, batches: Batches) -> int:
        """Adds all the records or none, to a dataset that exists. Returns their number."""

    @abstractmethod
    def delete(self, conditions: list[Condition]) -> int:
        """Deletes all the matching records or none. Returns their number."""

    @abstractmethod
    def settle(self) -> None:
        """Completes or undoes an interrupted write, and drops every staging dataset, so that none can be swapped in."""

    @abstractmethod
    def reindex(self, before: Sequence[Index]) -> None:
        """Builds the declared indexes, and drops those that were only declared `before`."""

    @abstractmethod
    def drop(self) -> None: ...
