"""The three shapes of computation. A node describes its work as one, and the engine splits and runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from dataflow.records.values import Record
from dataflow.stores.dataset import Batches, Snapshot

Transform = Callable[[Batches], Batches]


@dataclass(frozen=True)
class PerRecord:
    """Each record gives its output alone. `transform(position)` is for the input at that position."""

    transform: Callable[[int], Transform]
    streamed: Sequence[int] = (0,)  # the other inputs are the node's own to read


@dataclass(frozen=True)
class PerKey:
    """The records of one input that share a key give their output together."""

    key: Callable[[Record], Any]
    compute: Callable[[Any, list[Record]], Any]


@dataclass(frozen=True)
class JoinSide:
    name: str
    paths: Sequence[str]
    keep_unmatched: bool
    prepare: Callable[[list[Record]], list[Record]]  # gives the fields that each record contributes


@dataclass(frozen=True)
class PerPair:
    """Per key, over two inputs. Unlike a group, one side can stream past the other."""

    left: JoinSide
    right: JoinSide


@dataclass(frozen=True)
class Whole:
    """All the input gives all the output, in one process."""

    produce: Callable[[Sequence[Snapshot], Tally], Batches]
    ordered: bool
    snapshots: int = 0  # how many of the first inputs `produce` gets; it reads any others through their nodes


Shape = PerRecord | PerKey | PerPair | Whole


@dataclass
class Tally:
    """What one task has read."""

    rows_read: int = 0
    seen: set[tuple[Any, ...]] = field(default_factory=set)  # facts that only all the parts together can judge
    on_rows: Callable[[int], None] | None = None

    def count(self, batches: Batches) -> Iterator[list[Record]]:
        for batch in batches:
            yield batch
            self.rows_read += len(batch)
            if self.on_rows:
                self.on_rows(len(batch))


class Part(Protocol):
    """A share of a node's work. It holds no user code, so it can be sent to a worker, which makes its own shape."""

    def __call__(self, shape: Any, tally: Tally, /) -> Any: ...


RunAll = Callable[[Sequence[Part]], list[Any]]


class RecordFailure(Exception):
    """Says which record the exception that caused this one was about."""

    def __init__(self, record: Any) -> None:
        self.record = record


def outputs(result: Any) -> Iterable[Any]:
    """What user code gave for one record or group: a record, None, or several records."""
    if result is None:
        return ()
    return result if isinstance(result, Iterator | list | tuple) else (result,)
