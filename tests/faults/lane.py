"""The faults on one database, one after another. A seed and a number say what each is."""

import signal
import time
import traceback
from functools import cache
from random import Random

from tests.faults import faults, wire
from tests.faults.checks import check
from tests.faults.proxy import AFTER, BEFORE, MOMENTS, Stop
from tests.faults.trial import PATIENCE_SECONDS, Trial, Way
from tests.faults.world import world_on
from tests.support.processes import wait_for

_MANNERS = {
    "rebuild": ["plain", "staged", "workers", "unchanged"],
    "refresh": ["plain", "workers"],
    "append": ["plain", "staged", "workers"],
    "add": ["plain", "staged", "replace"],
}
_ALONE = [Way(operation, each) for operation, manners in _MANNERS.items() for each in manners if each != "workers"]
_IN_WORKERS = [Way(operation, "workers") for operation, manners in _MANNERS.items() if "workers" in manners]
_ROUND = ["step", "kill", "reply", "pause", "interrupt", "cut", "worker", "disk", "crash"]
_ROUND += ["step", "reply", "step", "pause", "step", "interrupt", "step", "cut", "step"]
_MOST_TRIES = 30
_MOST_BATCHES = 20  # that an appending node gathers


def run(database, seed, first, count, only, results):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with world_on(database) as world:
        lane = Lane(world, seed)
        for number in range(first, first + count):
            for result in lane.strike(number, only):
                results.put(result)


class Lane:
    def __init__(self, world, seed):
        self._world, self._seed, self._left = world, seed, set()
        self._steps = cache(self._rehearse)

    def strike(self, number, only):
        """Tries until a fault lands, and gives the result of each try."""
        rounds, place = divmod(number, len(_ROUND))
        kind = only or _ROUND[place]
        turn = number if only else rounds * _ROUND.count(kind) + _ROUND[:place].count(kind)
        for tries in range(_MOST_TRIES):
            draw = Random(f"{self._seed} {self._world.database} {number} {tries}")
            way, step, moment = self._in_turn(turn + tries // 3) if kind == "step" else self._drawn(kind, draw)
            result = {"database": self._world.database, "number": number, "kind": kind, **way._asdict()}
            result |= {"step": step, "moment": moment} | ({"steps": len(self._sweep())} if kind == "step" else {})
            yield (result := result | self._try(kind, way, step, Stop(moment), draw))
            if result["problem"] or len(self._world.graph(way.operation).in_node) > _MOST_BATCHES:
                self._left = self._world.staging()
                self._world.discard(way.operation)
            if result["landed"] or result["problem"]:
                return

    def _sweep(self):
        """Each write of each way of working."""
        return [(way, step) for way in _ALONE for step in self._steps(way) if wire.is_write(step.name)]

    def _in_turn(self, turn):
        sweep = self._sweep()
        Random(self._seed).shuffle(sweep)
        rounds, place = divmod(turn, len(sweep))
        return *sweep[place], (BEFORE, AFTER)[rounds % 2]

    def _drawn(self, kind, draw):
        while True:
            operation = draw.choice(list(_MANNERS))
            ways = _IN_WORKERS if kind == "worker" or draw.random() < 0.05 else _ALONE
            if not (ways := [way for way in ways if way.operation == operation]):
                continue
            steps = self._steps(way := draw.choice(ways))
            if kind == "worker":
                steps = [step for step in steps if step.by_worker]
            elif kind == "pause":
                steps = steps[:-1]  # the last lets go of the lease
            elif kind == "disk":  # while there are still records to write
                steps = steps[: max((at for at, step in enumerate(steps) if wire.is_records(step.name)), default=0)]
            if kind == "reply":
                steps = [step for step in steps if wire.is_commit(step.name)]
            elif draw.random() < 0.6:
                steps = [step for step in steps if wire.is_write(step.name)]
            if steps:
                return way, draw.choice(steps), AFTER if kind == "reply" else draw.choice(MOMENTS)

    def _rehearse(self, way):
        """Its steps when nothing goes wrong. The second time, what is made on first use is there."""
        for _ in range(1 + (way.manner == "plain")):
            trial = Trial(self._world, way)
            try:
                trial.begin({})
                assert trial.victim.status(PATIENCE_SECONDS) == 0, trial.victim.output()
                assert ("incremental" in trial.victim.output()) == (way.operation == "refresh"), trial.victim.output()
                check(trial, servers_failed=False)
            finally:
                trial.close()
        return trial.steps

    def _try(self, kind, way, step, stop, draw):
        started, trial = time.monotonic(), Trial(self._world, way, large=kind == "disk")
        others = [role for role in ("writer", "rival") if draw.random() < 0.5]
        result = {"others": others, "landed": False, "problem": None}
        try:
            trial.begin(faults.CONSTANTS.get(kind, {}), step, stop)
            wait_for(lambda: stop.reached.is_set() or trial.victim.status() is not None)
            if stop.reached.is_set():
                trial.overlap(others)
                result["landed"] = trial.victim.status() is None and faults.KINDS[kind](trial, stop, draw) is not False
            stop.release()
            result["reads"] = check(trial, servers_failed=kind in ("crash", "disk"))
            before, self._left = self._left, self._world.staging()
            assert self._left <= before, f"staging is left: {self._left - before}"
        except Exception as error:
            said = (f"--- {role}, status {each.status()}\n{each.output()}" for role, each in trial.children.items())
            problem = str(error) if isinstance(error, AssertionError) else traceback.format_exc()
            result |= {"problem": problem, "output": "".join(said)}
        finally:
            stop.release()
            trial.close()
        return result | {"status": trial.victim.status(), "seconds": round(time.monotonic() - started, 2)}
