"""One operation, with whoever overlaps it, stopped at one step for a fault."""

import signal
import threading
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tests.faults import children, wire
from tests.faults.children import Child
from tests.faults.model import Write
from tests.support.processes import wait_for

PATIENCE_SECONDS = 60


class Way(NamedTuple):
    operation: str
    manner: str


class Step(NamedTuple):
    """The `number`th such request since the victim asked for its lease."""

    database: str
    name: str
    by_worker: bool
    number: int


class Trial:
    def __init__(self, world, way, large=False):
        self.world, self.way, self.graph, self._large = world, way, world.graph(way.operation), large
        self.children, self.writes, self.steps = {}, {}, []
        self._lock, self._counts, self._asked = threading.Lock(), Counter(), set()
        self._pokes = self._stop = self._step = None

    def begin(self, constants, step=None, stop=None):
        """Starts the reader, and then the victim, which will wait at the `step`."""
        operation, manner = self.way
        if manner != "unchanged":
            self.graph.change(self.world.new_batch(self._large and operation != "add"))
        if operation == "refresh" and not self.graph.will_refresh():  # a crash may have cost it its lineage
            self.world.discard(operation)
            self.graph = self.world.graph(operation)
            self.graph.change(self.world.new_batch(self._large))
        self._pokes, theirs = children.context.Pipe()
        with theirs:
            self.children["reader"] = Child("reader", children.reader, theirs, self.factors)
        self._pokes.recv()
        if operation == "add":
            arguments = self._importing("victim", manner == "replace")
        else:
            arguments = ["compute", self.graph.node, "-j", "2" if manner == "workers" else "1"]
            arguments += ["--force"] * (operation == "rebuild")
        constants = constants | (children.STAGED if manner == "staged" else {})
        with self._lock:
            self._step, self._stop, self.world.watch = step, stop, self._hear
            self.victim = self._start("victim", arguments, constants, manner == "workers")

    @property
    def factors(self):
        return {self.graph.source: 1, self.graph.node: 2}

    def write(self, role):
        return self._start(role, self._importing(role))

    def compute(self, role):
        return self._start(role, ["compute", self.graph.sizes, "-j", "1"])

    def overlap(self, roles):
        """Starts a writer or a rival run, or both, and waits until each has asked for a lease."""
        started = [self.write(role) if role == "writer" else self.compute(role) for role in roles]
        with suppress(AssertionError):  # one may be waiting for a lock that the victim holds
            wait_for(lambda: all(each.pid in self._asked or each.status() is not None for each in started), 2)
        self.poke()

    def poke(self):
        with self._lock, suppress(OSError):
            self._pokes.send(True)

    def finish(self):
        """Waits for all to end, the reader last. Returns the roles of those that do not."""
        hung = [role for role, child in self.children.items() if role != "reader" and not _ends(child)]
        with self._lock:
            self._pokes.close()
        return hung + ["reader"] * (not _ends(self.children["reader"]))

    def close(self):
        self.world.watch = None
        for child in self.children.values():
            if child.session():
                child.signal_all(signal.SIGKILL)

    def _importing(self, role, replaces=False):
        self.writes[role] = Write(self.world.new_batch(self._large and role == "victim"), replaces)
        return self.graph.importing(self.writes[role])

    def _start(self, role, arguments, constants=None, in_workers=False):
        self.children[role] = Child(role, children.command, arguments, constants or {}, in_workers)
        return self.children[role]

    def _hear(self, session, pid, database, name):
        if wire.is_write(name) and "states" not in name:
            self.poke()
        with self._lock:
            if session == self.victim.pid and session in self._asked:
                request = database, name, pid != session
                self._counts[request] += 1
                self.steps.append(step := Step(*request, self._counts[request]))
                if step == self._step:
                    self._stop.pid = pid
                    return self._stop
            if name == wire.LEASE:
                self._asked.add(session)
        return None


def _ends(child):
    return child.status(PATIENCE_SECONDS) is not None
