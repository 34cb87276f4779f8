"""Who does a node's work: this process, some local workers, or a cluster."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from pymongo.errors import PyMongoError

from dataflow.catalog import runs
from dataflow.code.loader import Loader
from dataflow.engine.failures import Failure
from dataflow.engine.parts import dividing
from dataflow.engine.shapes import Part, Shape, Whole
from dataflow.engine.tasks import Done, Recipe, perform, perform_in_worker
from dataflow.engine.workers import pace
from dataflow.engine.workers.pool import Lost, Pool, processors
from dataflow.errors import DataflowError, UsageError
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.staging import Staging

MOST_LOSSES = 3  # of a cluster's workers, that one piece of work survives
T = TypeVar("T")


class Outlook(NamedTuple):
    """What is known of an attempt before it starts."""

    pace: float | None = None  # of the last run of this same code
    alone: bool = True  # no other node could run meanwhile
    distrust: bool = False  # nothing is to be read from a cache
    restarted: bool = False  # the data changed under the attempt before


class Crew:
    def __init__(
        self, recipe: Recipe, loader: Loader, shape: Shape, inputs: list[Snapshot], pool: Pool | None, outlook: Outlook
    ) -> None:
        self._recipe, self._loader, self._shape, self._inputs = recipe, loader, shape, inputs
        self._pool, self._outlook = pool, outlook
        self._cluster = pool.cluster if pool and pool.cluster and pool.cluster.takes(recipe) else None
        self._job: Any = None  # while the work is on the cluster
        self._remote = False
        self._time_left: float | None = recipe.node["timeout"]

    def carry_out(
        self,
        work: Callable[[int], T],
        rows: int,
        staging: Staging | None = None,
        abandon: Callable[[], None] = lambda: None,
    ) -> T:
        """Calls `work` with the number of workers that so many records are worth, and again if a cluster loses one.

        Code goes to a cluster however little it has to do, so that where it runs does not depend on its pace.
        """
        recipe, losses = self._recipe, 0
        while True:
            workers, self._remote = self._choose(rows, staging)
            if not self._cluster or not (self._remote or recipe.node["_code"]):
                return work(workers)
            try:
                with self._cluster.job(recipe, self._loader, staging) as self._job:
                    return work(workers)
            except Lost as lost:
                abandon()
                if recipe.target is None:
                    raise Failure(f"{lost.message} With no target, it is only run again if it has `retries`.") from None
                if (losses := losses + 1) > MOST_LOSSES:
                    raise
                runs.say(recipe.catalog, recipe.run_id or "", recipe.node["name"], [f"{lost.message} Starting again."])
                self._cluster.workers()
            except BaseException:
                with suppress(PyMongoError, DataflowError):
                    abandon()
                raise
            finally:
                self._job = None

    def run_all(self, parts: Sequence[Part]) -> list[Done]:
        """Runs them where the last work was carried out."""
        if not self._pool or not (self._job or (self._remote and self._pool.available)):
            return [perform(self._recipe, part, self._loader, self._shape) for part in parts]
        try:
            if self._job:
                done = self._job.map(parts, self._time_left)
            else:
                done = self._pool.map(perform_in_worker, [(self._recipe, part) for part in parts], self._time_left)
        except TimeoutError:
            raise Failure(f"it ran past its timeout of {self._recipe.node['timeout']:g} seconds.") from None
        if self._time_left:
            self._time_left = max(1e-3, self._time_left - max(each.seconds for each in done))
        return done

    def _choose(self, rows: int, staging: Staging | None) -> tuple[int, bool]:
        """How many parts to make, and whether they leave this process."""
        node, outlook, inputs = self._recipe.node, self._outlook, self._inputs
        if not self._pool or not (self._cluster or self._pool.available):
            if self._time_left:
                raise UsageError("its `timeout` needs a worker process, which a daemon process cannot start.")
            return 1, False
        if outlook.restarted and not all(source.travels for source in inputs):
            return 1, bool(self._time_left)
        whole = isinstance(self._shape, Whole)
        guessed = outlook.pace is None and bool(node["_code"]) and not self._shape.quick
        if guessed:
            seconds = math.inf if whole else pace.UNKNOWN * max(1, rows)
        else:
            seconds = (pace.of_built_in(inputs) if outlook.pace is None else outlook.pace) * max(1, rows)
        warm = bool(self._cluster) or self._pool.warm
        workers = 1 if whole else pace.workers_for(seconds, rows, inputs, warm, guessed)
        if workers > 1:
            workers = min(workers, (self._cluster or self._pool).size, node["max_parallel_processes"] or workers)
            if self._competes_with(staging):
                workers = min(workers, max(1, processors() // 2))
        return workers, workers > 1 or bool(self._time_left) or (not outlook.alone and seconds > pace.QUICK_SECONDS)

    def _competes_with(self, staging: Staging | None) -> bool:
        """Whether the staging's server has more to do than Python has, on the same processors."""
        shares = staging and staging.takes_carried and staging.is_local and not self._cluster
        return bool(shares) and dividing.is_light(self._shape, self._inputs)
