"""The faults. Each strikes while the victim waits at a stop, and returns False if it had no effect."""

import os
import signal
from contextlib import suppress

from tests.faults import servers
from tests.faults.proxy import BEFORE
from tests.faults.trial import PATIENCE_SECONDS
from tests.support.processes import wait_for

_OUTAGE_SECONDS = 1.5
_FULL_SECONDS = 5
_LOCKED_SECONDS = 15
# A lease that is soon over, and a command that gives up before an outage ends.
CONSTANTS = {"pause": {"LEASE_SECONDS": 0.4}} | {kind: {"FIRST_CONTACT_SECONDS": 1} for kind in ("cut", "reply")}


def kill(trial, stop, draw):
    os.kill(trial.victim.pid, signal.SIGKILL)
    stop.release(cut=stop.moment == BEFORE)


def worker(trial, stop, draw):
    os.kill(stop.pid, signal.SIGKILL)
    stop.release(cut=stop.moment == BEFORE)


def interrupt(trial, stop, draw):
    trial.victim.signal_all(signal.SIGINT)
    stop.release()


def pause(trial, stop, draw):
    """Until another has taken its lease over, and has finished. A request that is held arrives only then."""
    trial.victim.signal_all(signal.SIGSTOP)
    try:
        if trial.way.operation == "add":
            successor = trial.write("successor")
        else:
            trial.write("forerunner").status(PATIENCE_SECONDS)  # so that there is something new to compute
            successor = trial.compute("successor")
        if trial.world.database != "mongodb":  # a read that is paused keeps its table locked, so this one may wait
            return successor.status(_LOCKED_SECONDS) is not None
        assert successor.status(PATIENCE_SECONDS) is not None, "a paused holder blocks its successor"
    finally:
        stop.release()
        trial.victim.signal_all(signal.SIGCONT)


def cut(trial, stop, draw):
    """One connection, or for a while all the victim's."""
    proxies = trial.world.proxies.values() if draw.random() < 0.5 else ()
    for proxy in proxies:
        proxy.bar(trial.victim.pid)
    stop.release(cut=True)
    for proxy in proxies:
        trial.victim.status(_OUTAGE_SECONDS)
        proxy.barred = None


def crash(trial, stop, draw):
    """The data's server, or less often the catalog's."""
    server = trial.world.servers["mongodb" if draw.random() < 0.25 else trial.world.database]
    servers.kill(server)
    stop.release()
    server.start()


def disk(trial, stop, draw):
    """It holds the servers' data and dataflow's caches. Once it has room, the servers are started again."""

    def all_up():
        return all(server.process.poll() is None for server in world.servers.values())

    world = trial.world
    with world.disk.full(world.servers[world.database]), suppress(AssertionError):
        stop.release()
        wait_for(lambda: trial.victim.status() is not None or not all_up(), _FULL_SECONDS)
    if trial.victim.status() == 0 and all_up():
        return False
    for server in world.servers.values():  # one that is up may be on its way down
        servers.kill(server)
        server.start()
    return True


KINDS = {"step": kill, "reply": cut} | {
    each.__name__: each for each in (kill, worker, interrupt, pause, cut, crash, disk)
}
