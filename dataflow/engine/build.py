"""Computes a node's whole output: decides how many workers it is worth, and runs its parts."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from secrets import token_hex
from typing import Any

from dataflow.catalog.accumulating import Read
from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import DATA
from dataflow.code.loader import Loader
from dataflow.engine import parts
from dataflow.engine.pool import Pool
from dataflow.engine.shapes import Output, Part, PerRecord, Shape, Tally, Whole
from dataflow.engine.tasks import Done, Failure, Recipe, perform, perform_in_worker
from dataflow.errors import UsageError
from dataflow.records.values import Record
from dataflow.stores.dataset import Batches, Snapshot, Staging, Written

SPLIT_SECONDS = 0.6  # work that takes less than this gains nothing from workers, which must start first
_QUICK_SECONDS = 0.15  # work that takes less than this may hold up other nodes
_OWN_PACE = 1e-5  # seconds a record, for a built-in node
_UNKNOWN_PACE = 1e-2  # and for code that has never been timed


class Build:
    """One attempt at a node, on one version of each input."""

    def __init__(
        self, recipe: Recipe, loader: Loader, snapshot: Callable[[Document], Snapshot], pool: Pool | None = None
    ) -> None:
        self._recipe, self._loader, self._pool = recipe, loader, pool
        self._time_left: float | None = recipe.node["timeout"]
        self.shape = recipe.shape(loader)
        self._inputs = self._snapshots(snapshot)
        streamed = self.shape.streamed if isinstance(self.shape, PerRecord) else range(len(self._inputs))
        self.rows = sum(self._inputs[at].rows for at in streamed)
        self._workers, self._remote = 1, False
        self._done: list[Done] = []

    @property
    def rows_read(self) -> int:
        return sum(done.tally.rows_read for done in self._done)

    @property
    def pace(self) -> float:
        """Seconds of work for each input record, or in all if there are none to count."""
        return sum(done.seconds for done in self._done) / max(1, self.rows)

    @property
    def memory(self) -> Record:
        return self._done[0].tally.memory if self._done else {}

    @property
    def ordered(self) -> bool:
        return isinstance(self.shape, Whole | PerRecord) and self.shape.ordered

    def choose_workers(self, pace: float | None, alone: bool) -> None:
        """`pace` is that of the last run of this same code. `alone` says that no other node could run meanwhile."""
        if not self._pool or not self._pool.available:
            if self._time_left:
                raise UsageError("its `timeout` needs a worker process, which a daemon process cannot start.")
            return
        whole = isinstance(self.shape, Whole)
        if pace is None:
            pace = _OWN_PACE if not self._recipe.node["_code"] else math.inf if whole else _UNKNOWN_PACE
        seconds = pace * max(1, self.rows)
        if not whole and seconds > SPLIT_SECONDS:
            allowed = self._recipe.node["max_parallel_processes"] or self._pool.size
            self._workers = max(1, min(self._pool.size, allowed, self.rows, math.ceil(seconds / _QUICK_SECONDS)))
        self._remote = self._workers > 1 or bool(self._time_left) or (not alone and seconds > _QUICK_SECONDS)

    def write(self, staging: Staging | None) -> list[Written]:
        """Puts the output into `staging`. With none, the work is done for its effects."""
        with self._spill_folder(str(self._recipe.node["_id"])) as folder:
            shares = parts.divide(self.shape, self._inputs, self._workers, self._run_all, folder)
            written = self._run_all([partial(_write, part, staging, number) for number, part in enumerate(shares)])
        parts.judge(self.shape, [done.tally for done in self._done])
        return written

    def check(self, new: Snapshot, whole: Callable[[Read], Batches] | None) -> None:
        """Runs the node's checks on its staged output. `whole` adds what the target keeps of its records."""
        done, self._done = self._done, []  # what a check reads is not the node's input
        self._run_all([partial(_check, new, whole)])
        self._done = done

    def first(self, limit: int) -> list[Record]:
        with self._spill_folder(f"preview-{token_hex(4)}") as folder:
            shares = parts.divide(self.shape, self._inputs, 1, self._run_all, folder)
            [records] = self._run_all([partial(_first, shares, limit)])
        if len(records) < limit:
            parts.judge(self.shape, [done.tally for done in self._done])
        return records

    def _snapshots(self, snapshot: Callable[[Document], Snapshot]) -> list[Snapshot]:
        wanted = self.shape.snapshots if isinstance(self.shape, Whole) else None
        if isinstance(self.shape, PerRecord):
            wanted = max(self.shape.streamed) + 1
        taken: dict[Any, Snapshot] = {}
        for node in self._recipe.inputs[:wanted]:
            if node["_kind"] != DATA:
                raise UsageError(f'its dependency "{node["name"]}" has no target to read. Give it a `data_node_id`.')
            taken[node["_id"]] = taken.get(node["_id"]) or snapshot(node)
        return [taken[node["_id"]] for node in self._recipe.inputs[:wanted]]

    def _run_all(self, shares: Sequence[Part]) -> list[Any]:
        if self._remote and self._pool:
            try:
                done = self._pool.map(perform_in_worker, [(self._recipe, part) for part in shares], self._time_left)
            except TimeoutError:
                raise Failure(f"it ran past its timeout of {self._recipe.node['timeout']:g} seconds.") from None
            if self._time_left:
                self._time_left = max(1e-3, self._time_left - max(each.seconds for each in done))
        else:
            done = [perform(self._recipe, part, self._loader, self.shape) for part in shares]
        self._done += done
        return [each.result for each in done]

    @contextmanager
    def _spill_folder(self, name: str) -> Iterator[Path]:
        """Under the project's home, since /tmp may be memory. It also clears what a killed run left."""
        parent = self._recipe.project.home / "spill" / name
        remove: Callable[[], None] = partial(shutil.rmtree, parent, ignore_errors=True)
        remove()
        try:
            yield parent / token_hex(4)
        finally:
            remove()


def _write(part: Part, staging: Staging | None, number: int, shape: Shape, tally: Tally) -> Written:
    if staging and isinstance(shape, Whole) and shape.direct and (written := shape.direct(staging)):
        return written
    batches = tally.trail.note_output(part(shape, tally), 0)
    if staging:
        return staging.write(batches, number)
    for _ in batches:
        pass
    return Written(0, 0, 0, None)


def _check(new: Snapshot, whole: Callable[[Read], Batches] | None, shape: Shape, tally: Tally) -> None:
    for check in shape.checks:
        check(Output(new.scan, partial(whole, new.scan) if whole else new.scan, new.scan))


def _first(shares: Sequence[Part], limit: int, shape: Shape, tally: Tally) -> list[Record]:
    return list(islice(chain.from_iterable(batch for part in shares for batch in part(shape, tally)), limit))
