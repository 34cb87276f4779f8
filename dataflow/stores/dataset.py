"""The interface of every store. Nothing outside `stores` asks which one it has."""

from __future__ import annotations

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dataflow.errors import DataflowError
from dataflow.records.batches import Batches
from dataflow.records.values import Record
from dataflow.records.where import Condition
from dataflow.stores.snapshot import NeedsRebuild, Snapshot
from dataflow.stores.staging import Staging

_NONCE = secrets.token_hex(6)
UNSEEN = "?"  # ends a version that moved because the history was lost, not because a write was seen
MISSING = "missing"  # the version of a dataset that does not exist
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


class Index(NamedTuple):
    keys: tuple[str, ...]
    unique: bool = False


class Patch(NamedTuple):
    """The records that leave a dataset, and those that enter it. An id in both is replaced."""

    removed: Sequence[Any]
    ids: Sequence[Any]  # of the `records`. Unless those have an `_id`, these are made ids.
    records: list[Record]


class Patched(NamedTuple):
    version: str
    rows: int  # how many were written. One that replaces its equal is not.
    digest_shift: int | None  # what that adds to the unordered digest, where the store can tell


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

    def trial(self, folder: Path) -> Staging:
        """A staging that is only asked whether it `repeats`, and to `read_back`. It may keep files in `folder`."""
        return self.staging()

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
