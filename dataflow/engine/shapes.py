"""The three shapes of computation. A node describes its work as one, and the engine splits and runs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from dataflow.engine.refreshing.trail import Traced, Trail
from dataflow.records.batches import Batches, Read
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.staging import Staging, Written

Batch = TypeVar("Batch", bound=Sized)
Keyed = tuple[Sequence[Hashable], list[Record], Any]  # the key of each record, the records, and in a join their ids
Transform = Callable[[Traced, list[int]], Batches]  # appends the id behind each record that it gives to the list


class Output(NamedTuple):
    """What a check may read, once a node's output is staged."""

    new: Read  # the records that this run made
    whole: Read  # all that the target will hold; more than `new` where it accumulates
    linked: Read  # those that must agree with other records: `new`, or in a refresh `whole`


class Need(NamedTuple):
    """Paths that an input, unless it is empty, must each have in some record."""

    input_name: str
    paths: Sequence[str]
    picked: bool = False  # whether it reads just these, which shows a made `_id`
    compared: Sequence[str] = ()  # those by which it matches or orders the records


@dataclass(frozen=True, kw_only=True)
class _Checked:
    checks: Sequence[Callable[[Output], None]] = ()  # each raises CheckFailed
    needs: Sequence[Need] = ()  # for the first inputs, in their order
    quick: bool = False  # whether its code plainly takes about as long as a built-in node's, as `is_quick` finds


@dataclass(frozen=True, kw_only=True)
class _Narrowed(_Checked):
    """A store may spare the work of decoding the other fields."""

    looks_at: Sequence[str] | None = None  # the only paths that it reads, if it gives input records just as they are
    sees: Sequence[str] | None = None  # the only fields that can reach its output, as `fields_read` finds them


@dataclass(frozen=True)
class PerRecord(_Narrowed):
    """Each record gives its output alone. `transform(position)` is for the input at that position."""

    transform: Callable[[int], Transform]
    streamed: Sequence[int] = (0,)  # the other inputs are the node's own to read
    query: Query | None = None  # the records and fields that `transform` needs, which the store then picks
    ordered: bool = False  # whether the order of the output is promised
    only_picks: bool = False  # whether `query` is all that it does


@dataclass(frozen=True)
class PerKey(_Narrowed):
    """The records of one input that share a key give their output together.

    `combine(earlier, later)` gives one record that stands for both. It must be associative: each part then folds its
    own records, so that only one for each key is held or spilt, and `compute` gets a list of one.

    `emit(record)` gives any number of `(key, value)` pairs, which are then grouped in its place: see `pairs.by_pairs`.
    """

    keys: Callable[[list[Record]], Sequence[Hashable]]  # of a batch, as `key_of` makes them
    compute: Callable[[list[Record]], Any]
    combine: Callable[[Record, Record], Record] | None = None
    emit: Callable[[Record], Iterable[Any] | None] | None = None


@dataclass(frozen=True)
class JoinSide:
    name: str
    paths: Sequence[str]
    keep_unmatched: bool
    prepare: Callable[[list[Record]], list[Record]]  # gives the fields that each record contributes
    fields: Sequence[str] | None = None  # the paths that `prepare` needs; None for all
    id_name: str | None = None  # given if all that `prepare` does is to move a visible `_id` to this name


@dataclass(frozen=True)
class PerPair(_Checked):
    """Per key, over two inputs. Unlike a group, one side can stream past the other."""

    left: JoinSide
    right: JoinSide


@dataclass(frozen=True)
class Whole(_Checked):
    """All the input gives all the output, in one process."""

    produce: Callable[[Sequence[Snapshot], Tally], Batches]
    ordered: bool
    snapshots: int = 0  # how many of the first inputs `produce` gets; it reads any others through their nodes
    direct: Callable[[Staging], Written | None] | None = None  # fills the staging inside its store, where it can


Shape = PerRecord | PerKey | PerPair | Whole


@dataclass
class Tally:
    """What one task has read and noted."""

    rows_read: int = 0
    seen: set[tuple[Any, ...]] = field(default_factory=set)  # facts that only all the parts together can judge
    consulted: set[str] = field(default_factory=set)  # the locations of the datasets that the node's own code read
    memory: Record = field(default_factory=dict)  # a function's `state`
    distrusts: bool = False  # whether local copies of the inputs are to be read anew
    trail: Trail = field(default_factory=Trail)
    on_rows: Callable[[int], None] | None = None

    def count(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            self._add(len(batch))

    def read(self, source: Snapshot, query: Query | None = None, fields: Any = None, spell: bool = False) -> Traced:
        for ids, batch in self.trail.read(source, query, fields, spell):
            yield ids, batch
            self._add(len(ids))

    def _add(self, rows: int) -> None:
        self.rows_read += rows
        if self.on_rows:
            self.on_rows(rows)


class Part(Protocol):
    """A share of a node's work. It holds no user code, so it can be sent to a worker, which makes its own shape."""

    def __call__(self, shape: Any, tally: Tally, /) -> Any: ...


RunAll = Callable[[Sequence[Part]], list[Any]]


def outputs(result: Any) -> Iterable[Any]:
    """What user code gave for one record or group: a record, None, or several records."""
    if result is None:
        return ()
    return result if isinstance(result, Iterator | list | tuple) else (result,)
