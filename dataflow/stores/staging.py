"""How every store is rebuilt: aside, and then swapped in."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from dataflow.records.batches import Batches
from dataflow.records.query import Query
from dataflow.stores.snapshot import Snapshot


class Written(NamedTuple):
    """What one writer put into a staging dataset. The digests leave out ids that dataflow made."""

    rows: int
    unordered_digest: int  # a sum over the records, so that parts add up however the work was split
    ordered_digest: int
    identity: str | None  # of the staging dataset; None when nothing was written to it
    notes: Any = None  # whatever else the store's `seal` needs from this writer. It must pickle.


class Staging(ABC):
    """A hidden dataset that is filled, then swapped in whole. It can be sent to a worker."""

    token: str  # names this write to `Dataset.settle`
    takes_carried = False  # whether `write` takes records from `Snapshot.carrying`
    is_local = False  # whether it is known that its server needs this machine's processors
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
