"""Computes a node's output, or some of it: divides it into parts, and gathers what they did."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from secrets import token_hex
from typing import Any

from dataflow.catalog.catalog import Document
from dataflow.catalog.datasets import location
from dataflow.catalog.definitions import DATA
from dataflow.code.loader import Loader
from dataflow.engine.crew import Crew, Outlook
from dataflow.engine.parts import dividing, jobs, key_types
from dataflow.engine.refreshing.trail import Trail
from dataflow.engine.shapes import Output, Part, PerRecord, RunAll, Whole
from dataflow.engine.spills import spill_folder
from dataflow.engine.tasks import Done, Recipe, perform
from dataflow.engine.workers.pool import Pool
from dataflow.errors import UsageError
from dataflow.records.values import Record
from dataflow.stores.dataset import TOO_LARGE
from dataflow.stores.snapshot import NeedsRebuild, Snapshot
from dataflow.stores.staging import Staging, Written


class Build:
    """One attempt at a node, on one version of each input."""

    def __init__(
        self,
        recipe: Recipe,
        loader: Loader,
        snapshot: Callable[[Document], Snapshot] | list[Snapshot],
        pool: Pool | None = None,
        outlook: Outlook = Outlook(),  # noqa: B008 (it cannot change)
    ) -> None:
        self._recipe, self._loader, self._distrust = recipe, loader, outlook.distrust
        self.shape = recipe.shape(loader)
        self.inputs = snapshot if isinstance(snapshot, list) else self._snapshots(snapshot)
        dividing.require(self.shape, self.inputs)
        self.target = recipe.target and location(recipe.target)
        self._crew = Crew(recipe, loader, self.shape, self.inputs, pool, outlook)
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

    def write(
        self, staging: Staging | None, lineage: Path | None = None, abandon: Callable[[], None] = lambda: None
    ) -> list[Written]:
        """Puts the output into `staging`, or runs for its effects alone. Its trails go to the folder `lineage`.

        `abandon` empties the staging, and puts it out of the reach of the parts that have been started.
        """
        if staging and not (lineage or self._recipe.node["timeout"]) and (copied := self._copy(staging)):
            return [copied]

        def work(workers: int) -> list[Written]:
            trail, carry = partial(Trail, lineage is not None, lineage), bool(staging and staging.takes_carried)
            with self._divided(self.inputs, workers, trail, carry) as (shares, run_all):
                return run_all([partial(jobs.write, part, staging, at) for at, part in enumerate(shares)])

        written = self._crew.carry_out(work, self.rows, staging, abandon)
        key_types.judge(self.shape, self.inputs, self.seen)
        return written

    def read_keys(self, position: int, ids: Sequence[Any]) -> list[Trail]:
        """What this reads is read again, and counts then."""

        def work(workers: int) -> list[Done]:
            parts = [partial(dividing.read_keys, position, share) for share in source.split(workers)]
            return self._run(parts, partial(Trail, True))

        source = self.inputs[position].only(ids)
        return [done.tally.trail for done in self._crew.carry_out(work, source.rows)]

    def redo(self, sources: Sequence[Snapshot], keys: set[int] | None, most: int) -> tuple[list[Record], list[Any]]:
        """The output of just these records, and of just these `keys`, with the origin of each."""

        def work(workers: int) -> list[Any]:
            with self._divided(sources, workers, partial(Trail, True, None, keys)) as (shares, run_all):
                return run_all([partial(jobs.collect, part, most) for part in shares])

        found = self._crew.carry_out(work, sum(source.rows for source in sources))
        if None in found or sum(len(records) for records, _ in found) > most:
            raise NeedsRebuild(TOO_LARGE)
        return [each for records, _ in found for each in records], [each for _, origins in found for each in origins]

    def check(self, output: Output) -> None:
        """Runs the node's checks. What they read is not the node's input."""
        self._run([partial(jobs.check, output)], Trail)

    def first(self, limit: int) -> list[Record]:
        with self._divided(self.inputs, 1, Trail, name=f"preview-{token_hex(4)}") as (shares, run_all):
            [records] = run_all([partial(jobs.first, shares, limit)])
        if len(records) < limit:
            key_types.judge(self.shape, self.inputs, self.seen)
        return records

    def _copy(self, staging: Staging) -> Written | None:
        if not isinstance(self.shape, PerRecord) or not self.shape.only_picks:
            return None
        done = perform(self._recipe, partial(jobs.copy, self.inputs[0], staging), self._loader, self.shape)
        self._done = [done] if done.result else []
        return done.result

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

    @contextmanager
    def _divided(
        self, sources: Sequence[Snapshot], workers: int, trail: Callable[[], Trail], carry: bool = False, name: str = ""
    ) -> Iterator[tuple[list[Part], RunAll]]:
        """The parts of the work on these sources, and what runs them. Only these then count as done."""

        def run_all(parts: Sequence[Part]) -> list[Any]:
            self._done += (done := self._run(parts, trail))
            return [each.result for each in done]

        self._done = []
        with spill_folder(self._recipe.project, name or str(self._recipe.node["_id"])) as folder:
            yield dividing.divide(self.shape, sources, workers, run_all, folder, carry), run_all

    def _run(self, parts: Sequence[Part], trail: Callable[[], Trail]) -> list[Done]:
        return self._crew.run_all([partial(jobs.with_trail, trail, self._distrust, part) for part in parts])
