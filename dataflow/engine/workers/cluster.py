"""Runs parts on a Dask cluster, through joblib's back end for it.

A worker that is given up for lost may still be writing. So no part runs twice in one job: the job is abandoned with its
staging dataset, and its parts are done again in another.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from secrets import token_hex
from typing import Any

from joblib.parallel import BatchedCalls, parallel_config
from pymongo.errors import PyMongoError

from dataflow import settings
from dataflow.catalog import runs
from dataflow.catalog.catalog import Catalog
from dataflow.catalog.datasets import SQL_BACKENDS
from dataflow.code.loader import Loader
from dataflow.engine.failures import Failure
from dataflow.engine.shapes import Part
from dataflow.engine.tasks import Done, Recipe
from dataflow.engine.workers import parcels
from dataflow.engine.workers.parcels import ABANDONED, Order
from dataflow.engine.workers.pool import Lost
from dataflow.errors import ServerError, UsageError
from dataflow.stores.staging import Staging

try:
    from distributed import Client
    from distributed.versions import VersionMismatchWarning

    from dataflow.engine.workers import cluster_worker
    from dataflow.engine.workers.cluster_worker import POLL_SECONDS, Receipt, Sealed
except ImportError:
    raise UsageError("a cluster needs Dask. Install it: pip install distributed") from None

CONNECT_SECONDS = 5
PATIENCE_SECONDS = 60  # for an answer, and for a worker when none is left


@contextmanager
def connected(address: str, catalog: Catalog, run_id: str, jobs: int | None) -> Iterator[Cluster]:
    """Raises ServerError unless there are workers, and each one can take part."""
    scheduler = f"the Dask scheduler at {settings.redact(address)}"
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise ServerError(
            f"cannot reach {scheduler} ({_words(error)}). Check the address, and that it is up."
        ) from None
    with client:
        with parallel_config("dask", client=client) as configured:  # not for longer: users' code may use joblib too
            backend = configured["backend"]
        backend.start_call()
        try:
            _greet(client, scheduler, Sealed.of((catalog, run_id)))
            yield Cluster(client, backend, jobs)
        finally:
            backend.stop_call()


def _greet(client: Any, scheduler: str, run: Sealed) -> None:
    how = {"on_error": "return", "callback_timeout": PATIENCE_SECONDS}
    try:
        answers = client.run(cluster_worker.greet, parcels.VERSIONS, run, **how)
    except (OSError, TimeoutError) as error:
        raise ServerError(f"a worker of {scheduler} does not answer ({_words(error)}). Restart it.") from None
    if not answers:
        raise ServerError(f"{scheduler} has no workers. Start one: dask worker {client.scheduler.address}")
    for worker, answer in sorted(answers.items()):
        if isinstance(answer, ImportError | AttributeError):
            answer = f"lacks this version of dataflow ({_words(answer)}). Install the same as here, and restart it."
        if answer and not isinstance(answer, OSError):  # one that has just died is the scheduler's to drop
            raise ServerError(f"the worker {worker} {answer if isinstance(answer, str) else _words(answer)}")


def _words(error: BaseException) -> str:
    return settings.redact(str(error).strip().partition("\n")[0].rstrip(".")) or type(error).__name__


class Cluster:
    """`size` is how many parts it runs at once."""

    def __init__(self, client: Any, backend: Any, jobs: int | None) -> None:
        self.client, self.backend, self._jobs = client, backend, jobs or sys.maxsize
        self.room = threading.Semaphore(self._jobs)
        self.closed = False
        self.size = 1
        self.workers()

    def workers(self) -> set[str]:
        try:
            threads = self.client.nthreads(callback_timeout=PATIENCE_SECONDS)
        except Exception as error:
            raise Failure(f"the Dask scheduler was lost ({_words(error)}). Nothing was published.") from None
        self.size = max(1, min(self._jobs, sum(threads.values())))
        return set(threads)

    def takes(self, recipe: Recipe) -> bool:
        """Whether the node needs nothing that only this host has. If it does, the run's log says so."""
        local = [f'"{node["name"]}"' for node in recipe.data if node["db_backend"] not in ("mongodb", *SQL_BACKENDS)]
        if local or recipe.node.get("_speaks"):
            reason = f"{local[0]} is not in a database" if local else "it runs a program"
            runs.say(recipe.catalog, recipe.run_id or "", recipe.node["name"], [f"stays on this host, as {reason}"])
            return False
        return True

    @contextmanager
    def job(self, recipe: Recipe, loader: Loader, staging: Staging | None) -> Iterator[Job]:
        """After the block, the workers stop its parts and remove its spills."""
        job = Job(self, parcels.Surroundings.of(recipe, loader), staging)
        job.mark("$set", {})
        try:
            yield job
        except BaseException:
            with suppress(PyMongoError):
                job.mark("$set", ABANDONED)
            raise
        job.mark("$unset", 1)


class Job:
    """Parts that may read one another's spills, and that write to one staging dataset."""

    def __init__(self, cluster: Cluster, around: parcels.Surroundings, staging: Staging | None) -> None:
        self._cluster, self._around, self._staging = cluster, around, pickle.dumps(staging)
        self._recipe, self._name = around.recipe, token_hex(6)
        self._runs, self._run = self._recipe.catalog.collection("runs"), {"_id": self._recipe.run_id}
        self._holders: dict[Path, str] = {}  # the workers that have spills, by their parts' homes
        self._started: dict[str, float] = {}
        self._staffed = time.monotonic()

    def mark(self, operator: str, value: Any) -> None:
        self._runs.update_one(self._run, {operator: {f"jobs.{self._name}": value}})

    def map(self, shares: Sequence[Part], timeout: float | None) -> list[Done]:
        """Like `Pool.map`. Raises Lost if a worker that has a part or a spill is gone."""
        holder = cache(lambda file: next(at for home, at in self._holders.items() if Path(file).is_relative_to(home)))
        waiting = {token_hex(6): share for share in shares}
        done: dict[str, Any] = dict.fromkeys(waiting)
        running: dict[Future[Any], str] = {}
        try:
            while waiting or running:
                while waiting and self._cluster.room.acquire(timeout=0 if running else POLL_SECONDS):
                    name = next(iter(waiting))
                    try:
                        running[self._submit(name, parcels.pack(self._around, waiting.pop(name), holder), timeout)] = (
                            name
                        )
                    except BaseException:
                        self._cluster.room.release()
                        raise
                finished = wait(running, POLL_SECONDS, FIRST_COMPLETED).done
                for future in finished:
                    name = running.pop(future)
                    self._cluster.room.release()
                    done[name] = self._receive(future)
                if not finished:
                    self._look(list(running.values()), timeout)
        finally:
            for _ in running:
                self._cluster.room.release()
        return list(done.values())

    def _submit(self, name: str, parcel: parcels.Parcel, timeout: float | None) -> Future[Any]:
        order = Order(self._recipe.catalog, self._recipe.run_id or "", self._name, name, parcel, timeout, self._staging)
        call: Any = cluster_worker.work, (parcels.VERSIONS, Sealed.of(order)), {}
        return self._cluster.backend.submit(BatchedCalls([call], None), lambda _: None)

    def _look(self, running: list[str], timeout: float | None) -> None:
        if self._cluster.closed:
            raise Failure("the run was stopped.")
        claims = (self._runs.find_one(self._run, ["jobs"]) or {})["jobs"][self._name]
        claims = {name: claims[name] for name in running if name in claims}
        alive, now = self._cluster.workers(), time.monotonic()
        for worker in {*claims.values(), *self._holders.values()} - alive:
            raise Lost(f"the worker {worker} was lost.")
        self._staffed = now if alive else self._staffed
        if now - self._staffed > PATIENCE_SECONDS:
            raise Failure("the cluster has no workers left. Start one, and run it again.")
        # A worker keeps the time itself, unless it hangs.
        if timeout and any(now - self._started.setdefault(name, now) > timeout + PATIENCE_SECONDS for name in claims):
            raise TimeoutError

    def _receive(self, future: Future[Any]) -> Done:
        if not isinstance(answers := future.exception() or future.result(), list):
            if "deserializ" in str(answers) or isinstance(answers, ImportError):
                raise Failure(f"install this version of dataflow for the scheduler and each worker: {_words(answers)}.")
            raise Lost(f"Dask lost a part: {_words(answers)}.")
        if isinstance(answers[0], str):
            raise Failure(answers[0])
        if isinstance(receipt := answers[0].open(), Exception):
            raise receipt
        if receipt.spilt:
            self._holders[receipt.home] = receipt.worker
        for file, size in receipt.trails.items():
            self._bring_home(receipt, file, size)
        return pickle.loads(receipt.done)

    def _bring_home(self, receipt: Receipt, trail: Path, size: int) -> None:
        """The lineage stays on this host, where the next refresh looks for it. One that is cut short is not used."""
        here = self._recipe.project.home / trail.relative_to(receipt.home)
        how = {"workers": [receipt.worker], "callback_timeout": PATIENCE_SECONDS}
        with suppress(OSError, KeyError), open(os.open(here, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            for some in cluster_worker.in_messages([(str(trail), 0, size)]):
                file.write(self._cluster.client.run(cluster_worker.read, some, **how)[receipt.worker])
            file.flush()
            os.fsync(file.fileno())
