"""The worker processes that independent nodes, and the parts of one node, share."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, BrokenExecutor, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from dataflow.engine.failures import Failure

if TYPE_CHECKING:
    from dataflow.engine.workers.cluster import Cluster

_IDLE_SECONDS = 300

# Each worker is an executor of its own, so that its death or its killing costs one task, not the whole pool.
_idle: list[Any] = []


class Lost(Failure):
    """A worker is gone, and with it what its part had done."""


class Pool:
    """At most `size` workers at once. They outlive the pool, so that the process's next run starts warm."""

    def __init__(self, size: int, cluster: Cluster | None = None, idle: list[Any] = _idle) -> None:
        self.size, self.cluster, self._idle = size, cluster, idle
        self._room = threading.Semaphore(size)
        self._calls: set[_Call] = set()
        self._surroundings = dict(os.environ), list(sys.path)
        self.closed = False

    @property
    def available(self) -> bool:
        """False in a daemon process, such as a worker of a `multiprocessing.Pool`, which may not have children."""
        if "multiprocessing" not in sys.modules:
            return True
        import multiprocessing  # which waits, if another thread is still importing it

        return not multiprocessing.current_process().daemon

    @property
    def warm(self) -> bool:
        return bool(self._idle or self._calls)

    def map(
        self, function: Callable[..., Any], arguments: Sequence[tuple[Any, ...]], timeout: float | None
    ) -> list[Any]:
        """The results, in order. The first failure stops the other calls before it is raised.

        A call that has had a ready worker for `timeout` seconds is killed, and raises TimeoutError.
        """
        calls = [_Call(timeout, self._idle) for _ in arguments]
        self._calls.update(calls)
        try:
            with ThreadPoolExecutor(min(len(calls), self.size), "dataflow-task") as threads:
                futures = [threads.submit(self._run, *each, function) for each in zip(calls, arguments, strict=True)]
                try:
                    for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                        future.result()
                except BaseException:
                    for call in calls:
                        call.cancel()
                    raise
        finally:
            self._calls.difference_update(calls)
        return [future.result() for future in futures]

    def cancel(self) -> None:
        """Kills the busy workers, and refuses further calls."""
        self.closed = True
        if self.cluster:
            self.cluster.closed = True
        for call in list(self._calls):
            call.cancel()

    def _run(self, call: _Call, arguments: tuple[Any, ...], function: Callable[..., Any]) -> Any:
        with self._room:
            if self.closed:
                call.cancel()
            return call.run(_in_surroundings, *self._surroundings, function, *arguments)


def processors() -> int:
    """How many this process may use. joblib would also heed a container's quota, but is slow to import."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Call:
    def __init__(self, timeout: float | None, idle: list[Any]) -> None:
        self._timeout, self._idle = timeout, idle
        self._lock = threading.Lock()
        self._worker: Any = None
        self._started: Any = None
        self._cancelled = False

    def run(self, *call: Any) -> Any:
        with self._lock:
            if self._cancelled:
                raise Failure("the run was stopped.")
            self._worker, started = _submit([os.getpid] if self._timeout else call, self._idle)
            self._started = started
        try:
            result = started.result()
            return self._worker.submit(*call).result(self._timeout) if self._timeout else result
        except TimeoutError:
            self.cancel()
            raise
        except BrokenExecutor:
            self.cancel()
            raise Lost("a worker process died. It may have run out of memory, or the code crashed it.") from None
        finally:
            with self._lock:
                if not self._cancelled:
                    self._idle.append(self._worker)
                self._worker = None

    def cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            if self._worker:
                for _ in range(100):  # loky's own thread fails if it is shut down before it has passed the call on
                    if self._started.running() or self._started.done():
                        break
                    time.sleep(0.005)
                self._worker.shutdown(kill_workers=True)


def _submit(call: Sequence[Any], idle: list[Any]) -> tuple[Any, Any]:
    from multiprocessing.util import Finalize

    import joblib  # noqa: F401 (this waits for another thread that is importing it; a submodule would not)
    from joblib.externals.loky import ProcessPoolExecutor

    while True:
        try:
            worker = idle.pop()
        except IndexError:
            # A `multiprocessing` child runs no `atexit` handlers, and waits for its own children before it ends.
            Finalize(None, stop_all, [idle], exitpriority=100)
            worker = ProcessPoolExecutor(1, timeout=_IDLE_SECONDS, initializer=_tie_to, initargs=[os.getpid()])
            return worker, worker.submit(*call)
        try:
            return worker, worker.submit(*call)
        except BrokenExecutor:  # it died while idle
            worker.shutdown()


def stop_all(idle: list[Any]) -> None:
    while idle:
        idle.pop().shutdown(kill_workers=True)


def _tie_to(parent: int) -> None:
    """Ends this worker when its parent dies. Otherwise it would go on writing for a run that is gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches the whole group, and the parent decides
    threading.Thread(target=watch, name="dataflow-parent", daemon=True).start()


def _in_surroundings(
    environment: dict[str, str], path: list[str], function: Callable[..., Any], *arguments: Any
) -> Any:
    if environment != os.environ:
        os.environ.clear()
        os.environ.update(environment)
    sys.path[:] = path
    try:
        return function(*arguments)
    finally:
        sys.stdout.flush()


os.register_at_fork(after_in_child=_idle.clear)
