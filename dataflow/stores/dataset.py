"""The interface of every store. Nothing outside `stores` asks which one it has."""

from __future__ import annotations

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from dataflow.errors import DataflowError
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.records.where import Condition

Batches = Iterable[list[Record]]
Identified = tuple[Sequence[Any], list[Record]]
_NONCE = secrets.token_hex(6)
UNSEEN = "?"  # ends a version that moved because the history was lost, not because a write was seen
MISSING = "missing"  # the version of a dataset that does not exist
NO_STREAM = "is in a store with no change stream"
TOO_LARGE = "the change is too large for one transaction"
RESERVED_PREFIX = "dataflow."  # of the catalog's collections, and of staging datasets


def process_name() -> str:
    """How this process introduces itself to servers, so that a later one can end what it left open."""
    return f"dataflow-{_NONCE}-{os.getpid()}"


class Unsettled(DataflowError):
    """A large write to the named datasets has committed but is not all applied. `settle` them under their lease."""

    def __init__(self, *names: str) -> None:
        super().__init__(*names)
        self.names = names


class NeedsRebuild(DataflowError):
    """A refresh cannot do the work. The message says why."""


class Index(NamedTuple):
    keys: tuple[str, ...]
    unique: bool = False


class Written(NamedTuple):
    """What one writer put into a staging dataset. The digests leave out ids that dataflow made."""

    rows: int
    unordered_digest: int  # a sum over the records, so that parts add up however the work was split
    ordered_digest: int
    identity: str | None  # of the staging dataset; None when nothing was written to it
    notes: Any = None  # whatever else the store's `seal` needs from this writer. It must pickle.


class Patch(NamedTuple):
    """The records that leave a dataset, and those that enter it. An id in both is replaced."""

    removed: Sequence[Any]
    ids: Sequence[Any]  # of the `records`. Unless those have an `_id`, these are made ids.
    records: list[Record]


class Patched(NamedTuple):
    version: str
    rows: int  # how many were written. One that replaces its equal is not.
    digest_shift: int | None  # what that adds to the unordered digest, where the store can tell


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
    splits_freely = True  # whether `split` needs no copy of the records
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


class Staging(ABC):
    """A hidden dataset that is filled, then swapped in whole. It can be sent to a worker."""

    token: str  # names this write to `Dataset.settle`
    takes_carried = False  # whether `write` takes records from `Snapshot.carrying`
    guarded = False  # once sealed: whether `swap` itself refuses to replace more than `rows_before` rows

    @abstractmethod
    def write(self, batches: Batches, part: int = 0) -> Written:
        """Adds records. Each writer has its own `part`, and the parts follow one another in the result."""

    def copy(self, source: Snapshot, query: Query) -> Written | None:
        """Does all the writing: what `source.read(query)` gives. None unless it can without making records."""
        return None

    @abstractmethod
    def snapshot(self, written: Sequence[Written]) -> Snapshot:
        """What the writers wrote, once all are done, as the dataset would give it back. `seal` may follow."""

    def read_back(self, written: Sequence[Written]) -> Snapshot:
        """Like `snapshot`, for a store in which only the finished dataset shows what becomes of each value."""
        return self.snapshot(written)

    def repeats(self, written: Sequence[Written], ordered: bool, unknown: bool) -> bool:
        """Whether the dataset already holds just this, for a store whose digests can differ for the same records.

        `unknown` says that there is no digest of the dataset to go by.
        """
        return False

    @abstractmethod
    def seal(self, written: Sequence[Written], version_before: str, rows_before: int | None) -> str:
        """Finishes the staging, indexes included, and returns the identity that the dataset will have.

        `rows_before` is the dataset's row count at `version_before`, where the caller knows it.
        """

    @abstractmethod
    def swap(self, version_before: str) -> str:
        """Makes this the dataset, atomically, and returns its new version. Fails if a `settle` has run meanwhile."""

    @abstractmethod
    def discard(self) -> None: ...

    def renew(self) -> None:
        """Moves to an empty dataset that earlier copies of this one cannot write to. For the stores with a server."""
        self.token = secrets.token_hex(8)

    def first_id(self, part: int) -> int | None:
        """The made id of a writer's first record; the others count on. None if the dataset cannot be patched.

        After `swap`, it is None too if the records did not keep those ids.
        """
        return None

    def swapped_in(self) -> Snapshot | None:
        """The version that `swap` published, where the store knows it without asking the server."""
        return None


@dataclass(frozen=True)
class Database(ABC):
    """The datasets whose versions are observed together.

    A version is "identity/mark". The identity changes when the dataset is dropped, and is MISSING while it is gone.
    """

    url: str = field(repr=False)
    name: str
    recall: Callable[[], dict[str, Any]] = field(default=dict, repr=False, compare=False)  # the `memory` last kept

    @abstractmethod
    def dataset(self, name: str, indexes: Sequence[Index], options: Mapping[str, Any]) -> Dataset:
        """`options` are those of the data node, its `schema` among them. No I/O."""

    def check_name(self, name: str) -> None:  # noqa: B027 (a store without a server takes any)
        """Raises UsageError unless this database's name and the dataset's `name` are valid. No I/O."""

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
    """A collection, table or file. Callers hold its lease for every write.

    A write that is given a `token` is applied at most once, and never after `settle(token)`.
    """

    database: Database
    name: str
    indexes: tuple[Index, ...] = ()
    schema: dict[str, str] = field(default_factory=dict, compare=False)
    writers_pick_ids = False  # rather than the server, so that even a plain `append` needs a token

    @abstractmethod
    def snapshot(self) -> Snapshot:
        """The current version. A dataset that does not exist reads as empty."""

    @abstractmethod
    def info(self) -> dict[str, Any]:
        """Its `size` in bytes, and its `indexes`."""

    def as_stored(self, records: list[Record]) -> list[Record]:
        """The records as they would read back, for a store that rounds values."""
        return records

    @abstractmethod
    def exists(self) -> bool: ...

    def absence(self, node_name: str) -> str:
        """What to say when it must exist, and does not."""
        return (
            f'"{node_name}" reads "{self.name}" in the database "{self.database.name}", which does not exist. '
            "Check its `db_name`, `dataset_name` and `connection`."
        )

    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def holds_others(self, published: dict[str, int]) -> bool:
        """Whether it holds records that are not among those `published`: a row count by identity."""

    @abstractmethod
    def staging(self) -> Staging:
        """A new, empty staging dataset."""

    @abstractmethod
    def append(self, batches: Batches, token: str | None = None) -> int:
        """Adds all the records or none, and creates the dataset if need be. Returns their number."""

    @abstractmethod
    def upsert(self, batches: Batches, keys: Sequence[str], token: str | None = None) -> int:
        """Like `append`, but a record replaces the one with the same `keys`, and keeps its place. The last wins.

        Keys compare as in `where`, so null equals null and missing. `indexes` has one on the keys.
        """

    @abstractmethod
    def delete(self, conditions: list[Condition]) -> int:
        """Deletes all the matching records or none. Returns their number."""

    def patch(self, patch: Patch, version: str, token: str) -> Patched:
        """Applies it in one transaction to the dataset at `version`, or raises NeedsRebuild and changes nothing."""
        raise NeedsRebuild("its target cannot be changed in place")

    def evict(self, process: str) -> None:  # noqa: B027 (a server that ends them with their connection needs nothing)
        """Aborts the open transactions of the process with this `process_name`, which has lost its lease."""

    @abstractmethod
    def settle(self, token: str | None = None) -> bool:
        """Completes or undoes an interrupted write, and drops every staging dataset, so that none can be swapped in.

        Says whether the `append` or `upsert` with this `token` was applied. The answer never changes.
        """

    @abstractmethod
    def reindex(self, before: Sequence[Index]) -> None:
        """Builds the declared indexes, and drops those that were only declared `before`."""

    @abstractmethod
    def drop(self) -> None: ...
