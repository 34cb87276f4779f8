"""Computes a node's output, or some of it: decides how many workers that is worth, and runs its parts."""

from __future__ import annotations

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any, TypeVar

from pymongo.errors import PyMongoError

from dataflow.catalog import runs
from dataflow.catalog.catalog import Document
from dataflow.catalog.datasets import location
from dataflow.catalog.definitions import DATA
from dataflow.code.loader import Loader
from dataflow.engine.failures import Failure
from dataflow.engine.parts import dividing, jobs
from dataflow.engine.refreshing.trail import Trail
from dataflow.engine.shapes import Output, Part, PerRecord, Whole
from dataflow.engine.tasks import Done, Recipe, perform, perform_in_worker
from dataflow.engine.workers import pace
from dataflow.engine.workers.pool import Lost, Pool, processors
from dataflow.errors import DataflowError, UsageError
from dataflow.records.values import Record
from dataflow.stores.dataset import TOO_LARGE
from dataflow.stores.snapshot import NeedsRebuild, Snapshot
from dataflow.stores.staging import Staging, Written

MOST_LOSSES = 3  # of a cluster's workers, that one piece of work survives
T = TypeVar("T")


class Build:
    """One attempt at a node, on one version of each input."""

    def __init__(
        self,
        recipe: Recipe,
        loader: Loader,
        snapshot: Callable[[Document], Snapshot] | list[Snapshot],
        pool: Pool | None = None,
    ) -> None:
        self._recipe, self._loader, self._pool = recipe, loader, pool
        self._time_left: float | None = recipe.node["timeout"]
        self.shape = recipe.shape(loader)
        self.inputs = snapshot if isinstance(snapshot, list) else self._snapshots(snapshot)
        dividing.require(self.shape, self.inputs)
        self.target = recipe.target and location(recipe.target)
        self._pace: float | None = None
        self._alone, self._distrust = True, False
        self._trail: Callable[[], Trail] = Trail
        self._workers, self._remote = 1, False
        self._shares_machine = False  # with a server that takes carried records
        self._cluster = pool.cluster if pool and pool.cluster and pool.cluster.takes(recipe) else None
        self._job: Any = None  # while the work is on the cluster
        self._done: list[Done] = []

    @property
    def rows(self) -> int:
        return sum(source.rows for source in self.inputs)

    @property
    def seen(self) -> set[tuple[Any, ...]]:
        return set().union(*(done.tally.seen for done in self._done))

    @property
    def consulted(self) -> set[Any]:
        return set().union(*(done.tally.consulted for done in self._done))

    @property
    def trails(self) -> list[Trail]:
        return [done.tally.trail for done in self._done]

    @property
    def rows_read(self) -> int:
        return sum(done.tally.rows_read for done in self._done)

    @property
    def seconds(self) -> float:
        return sum(done.seconds for done in self._done)

    @property
    def memory(self) -> Record:
        return self._done[0].tally.memory if self._done else {}

    @property
    def ordered(self) -> bool:
        return isinstance(self.shape, Whole | PerRecord) and self.shape.ordered

    def expect(self, last_pace: float | None, alone: bool, distrust: bool) -> None:
        """`last_pace` is that of the last run of this same code. `alone` says that no other node could run meanwhile.

        With `distrust`, nothing is read from a cache.
        """
        self._pace, self._alone, self._distrust = last_pace, alone, distrust

    def write(
        self, staging: Staging | None, lineage: Path | None = None, abandon: Callable[[], None] = lambda: None
    ) -> list[Written]:
        """Puts the output into `staging`, or runs for its effects alone. Its trails go to the folder `lineage`.

        `abandon` empties the staging, and puts it out of the reach of the parts that have been started.
        """

        def work() -> list[Written]:
            with self._spill_folder(str(self._recipe.node["_id"])) as folder:
                shares = dividing.divide(self.shape, self.inputs, self._workers, self._run_all, folder, carry)
                return self._run_all([partial(jobs.write, part, staging, at) for at, part in enumerate(shares)])

        self._done, carry = [], bool(staging and staging.takes_carried)
        self._shares_machine = bool(staging and carry and staging.is_local and not self._cluster)
        if staging and not (lineage or self._time_left) and (copied := self._copy(staging)):
            return [copied]
        written = self._carry_out(work, self.rows, partial(Trail, lineage is not None, lineage), staging, abandon)
        dividing.judge(self.shape, self.seen)
        return written

    def read_keys(self, position: int, ids: Sequence[Any]) -> list[Trail]:
        def work() -> None:
            self._run_all([partial(dividing.read_keys, position, share) for share in source.split(self._workers)])

        source = self.inputs[position].only(ids)
        self._carry_out(work, source.rows, partial(Trail, True))
        done, self._done = self._done, []  # they are read again, and count then
        return [each.tally.trail for each in done]

    def redo(self, sources: Sequence[Snapshot], keys: set[int] | None, most: int) -> tuple[list[Record], list[Any]]:
        """The output of just these records, and of just these `keys`, with the origin of each."""

        def work() -> list[Any]:
            with self._spill_folder(str(self._recipe.node["_id"])) as folder:
                shares = dividing.divide(self.shape, sources, self._workers, self._run_all, folder)
                return self._run_all([partial(jobs.collect, part, most) for part in shares])

        found = self._carry_out(work, sum(source.rows for source in sources), partial(Trail, True, None, keys))
        if None in found or sum(len(records) for records, _ in found) > most:
            raise NeedsRebuild(TOO_LARGE)
        return [each for records, _ in found for each in records], [each for _, origins in found for each in origins]

    def check(self, output: Output) -> None:
        """Runs the node's checks."""
        done, self._done, self._trail = self._done, [], Trail  # what a check reads is not the node's input
        self._run_all([partial(jobs.check, output)])
        self._done = done

    def first(self, limit: int) -> list[Record]:
        with self._spill_folder(f"preview-{token_hex(4)}") as folder:
            shares = dividing.divide(self.shape, self.inputs, 1, self._run_all, folder)
            [records] = self._run_all([partial(jobs.first, shares, limit)])
        if len(records) < limit:
            dividing.judge(self.shape, self.seen)
        return records

    def _copy(self, staging: Staging) -> Written | None:
        if not isinstance(self.shape, PerRecord) or not self.shape.only_picks:
            return None
        done = perform(self._recipe, partial(jobs.copy, self.inputs[0], staging), self._loader, self.shape)
        self._done += [done] if done.result else []
        return done.result

    def _carry_out(
        self,
        work: Callable[[], T],
        rows: int,
        trail: Callable[[], Trail],
        staging: Staging | None = None,
        abandon: Callable[[], None] = lambda: None,
    ) -> T:
        """Code goes to a cluster however little it has to do, so that where it runs does not depend on its pace."""
        recipe, done_before, losses = self._recipe, len(self._done), 0
        while True:
            self._start(rows, trail)
            if not self._cluster or not (self._remote or recipe.node["_code"]):
                return work()
            try:
                with self._cluster.job(recipe, self._loader, staging) as self._job:
                    return work()
            except Lost as lost:
                abandon()
                if recipe.target is None:
                    raise Failure(f"{lost.message} With no target, it is only run again if it has `retries`.") from None
                if (losses := losses + 1) > MOST_LOSSES:
                    raise
                runs.say(recipe.catalog, recipe.run_id or "", recipe.node["name"], [f"{lost.message} Starting again."])
                del self._done[done_before:]
                self._cluster.workers()
            except BaseException:
                with suppress(PyMongoError, DataflowError):
                    abandon()
                raise
            finally:
                self._job = None

    def _start(self, rows: int, trail: Callable[[], Trail]) -> None:
        """Chooses the workers for work on that many records."""
        self._trail, self._workers, self._remote = trail, 1, False
        if not self._pool or not (self._cluster or self._pool.available):
            if self._time_left:
                raise UsageError("its `timeout` needs a worker process, which a daemon process cannot start.")
            return
        whole, guessed = isinstance(self.shape, Whole), self._pace is None and bool(self._recipe.node["_code"])
        if guessed:
            seconds = math.inf if whole else pace.UNKNOWN * max(1, rows)
        else:
            seconds = (pace.of_built_in(self.inputs) if self._pace is None else self._pace) * max(1, rows)
        warm = bool(self._cluster) or self._pool.warm
        if not whole and (worth := pace.workers_for(seconds, rows, self.inputs, warm, guessed)) > 1:
            size = (self._cluster or self._pool).size
            if self._shares_machine and dividing.is_light(self.shape, self.inputs):
                size = min(size, max(1, processors() // 2))  # the server needs the others
            self._workers = min(worth, size, self._recipe.node["max_parallel_processes"] or size)
        self._remote = self._workers > 1 or bool(self._time_left) or (not self._alone and seconds > pace.QUICK_SECONDS)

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
        shares = [partial(jobs.with_trail, self._trail, self._distrust, part) for part in shares]
        if self._pool and (self._job or (self._remote and self._pool.available)):
            try:
                if self._job:
                    done = self._job.map(shares, self._time_left)
                else:
                    done = self._pool.map(perform_in_worker, [(self._recipe, each) for each in shares], self._time_left)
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
        """It also clears what a killed run left."""
        parent = self._recipe.project.spill / name
        remove: Callable[[], None] = partial(shutil.rmtree, parent, ignore_errors=True)
        remove()
        try:
            yield parent / token_hex(4)
        finally:
            remove()
