"""What a Dask worker does. Dask can neither stop a thread nor keep threads apart, so each part runs in a process.

Dask logs the arguments of a call that raises, so these return their errors, and what they take and give is sealed.
"""

from __future__ import annotations

import asyncio
import os
import pickle
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import current_process
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
from distributed import get_worker
from pymongo.errors import PyMongoError

from dataflow.catalog import leases, runs
from dataflow.catalog.catalog import Catalog, Document
from dataflow.engine.failures import Failure
from dataflow.engine.workers import parcels
from dataflow.engine.workers.parcels import Order
from dataflow.engine.workers.pool import Lost, Pool, stop_all
from dataflow.errors import DataflowError
from dataflow.stores.mongodb.client import driver_errors

POLL_SECONDS = 0.25
_MESSAGE_BYTES = 8_000_000
Piece = tuple[str, int, int]  # a file, an offset and a length

# Each run has its own processes, so none keeps another's modules or secrets.
_idle: dict[str, list[Any]] = {}


@dataclass(frozen=True)
class Sealed:
    """Bytes that no log or dashboard shows, and that another version of dataflow can refuse unread."""

    data: bytes = field(repr=False)

    @classmethod
    def of(cls, value: Any) -> Sealed:
        return cls(cloudpickle.dumps(value))

    def open(self) -> Any:
        return pickle.loads(self.data)


class Receipt(NamedTuple):
    done: bytes  # pickled
    worker: str
    home: Path
    spilt: bool
    trails: dict[Path, int]  # their sizes


async def greet(versions: dict[str, Any], run: Sealed) -> str | None:
    """Why this worker cannot take part, if it cannot."""
    return parcels.mismatch(versions) or await asyncio.to_thread(_unreachable, *run.open())


def _unreachable(catalog: Catalog, run_id: str) -> str | None:
    remedy = "Set DATAFLOW_URL to a MongoDB server that every host reaches by that URL."
    try:
        with driver_errors():
            found = catalog.collection("runs").find_one({"_id": run_id}, ["_id"])
    except DataflowError as error:
        embedded = catalog.label.startswith("the embedded")
        return f"cannot reach {catalog.label}, which only its own host can. {remedy}" if embedded else f"says: {error}"
    return None if found else f"finds another server in the place of {catalog.label}. {remedy}"


def work(versions: dict[str, Any], order: Sealed) -> Sealed | str:
    """A Receipt or an error. Text says why this worker, which may have joined late, cannot take part."""
    worker = get_worker()
    if problem := parcels.mismatch(versions) or _unreachable(*(opened := order.open())[:2]):
        return f"the worker {worker.address} {problem}"
    try:
        return Sealed.of(_carry_out(opened, worker))
    except (Failure, TimeoutError) as error:
        return Sealed.of(error)
    except Exception as error:
        return Sealed.of(Lost(f"the worker {worker.address} failed: {Failure.of(error).message}"))


def _carry_out(order: Order, worker: Any) -> Receipt:
    job, mine = f"jobs.{order.job}", f"jobs.{order.job}.{order.name}"
    unclaimed = {"_id": order.run_id, job: {"$type": "object"}, mine: None}
    if not order.catalog.collection("runs").update_one(unclaimed, {"$set": {mine: worker.address}}).matched_count:
        raise Lost("a worker was lost.")  # which is when Dask runs a task again. Its first run may still be writing.
    current_process().daemon = False  # or it could have no children. Ours end when it does.
    worker.handlers["dataflow_read"] = read
    if (idle := _idle.setdefault(order.run_id, new := list[Any]())) is new:
        threading.Thread(target=_retire, args=order[:2], name="dataflow-run", daemon=True).start()
    home = Path(os.path.realpath(tempfile.mkdtemp(prefix="dataflow-", dir=worker.local_directory)))
    pool, ended = Pool(1, idle=idle), threading.Event()
    threading.Thread(target=_oversee, args=[order, pool, ended, home], name="dataflow-job", daemon=True).start()
    try:
        for holder, pieces in order.parcel.pieces.items():
            _fetch(worker, holder, pieces, parcels.fetched_file(home, holder), pool)
        [done] = pool.map(parcels.run, [(order, home, f"the worker {worker.address}")], order.timeout)
        trails = {file: file.stat().st_size for file in home.glob("cache/lineage-*/*/*")}
        return Receipt(done, worker.address, home, any(home.glob("spill/*/*/*")), trails)
    except Failure:
        if pool.closed:
            raise Lost(f"the worker {worker.address} lost touch with the run.") from None
        raise
    finally:
        ended.set()


def _oversee(order: Order, pool: Pool, ended: threading.Event, home: Path) -> None:
    """Once the job is over, stops the part and removes what it left."""
    _while_running(*order[:2], lambda run: isinstance(run["jobs"].get(order.job), dict))
    pool.cancel()
    ended.wait()
    shutil.rmtree(home, ignore_errors=True)
    order.clean_up()


def _retire(catalog: Catalog, run_id: str) -> None:
    _while_running(catalog, run_id, lambda _: True)
    stop_all(_idle.pop(run_id))


def _while_running(catalog: Catalog, run_id: str, condition: Callable[[Document], bool]) -> None:
    """Waits until the run ends or falls silent, or the condition fails. No two hosts' clocks are compared."""
    run: Document = {}
    heard = time.monotonic()
    while time.monotonic() - heard < leases.LEASE_SECONDS:
        with suppress(PyMongoError):
            before, run = run, catalog.collection("runs").find_one({"_id": run_id}, ["state", "seen", "jobs"]) or {}
            if run.get("state") != runs.RUNNING or not condition(run):
                break
            heard = heard if run["seen"] == before.get("seen") else time.monotonic()
        time.sleep(POLL_SECONDS)


def _fetch(worker: Any, holder: str, pieces: Sequence[Piece], file: Path, pool: Pool) -> None:
    async def ask(some: list[Piece]) -> bytes:
        return await (read(some) if holder == worker.address else worker.rpc(holder).dataflow_read(pieces=some))

    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as stream:
        for some in in_messages(pieces):
            asked = asyncio.run_coroutine_threadsafe(ask(some), worker.loop.asyncio_loop)
            while not wait([asked], POLL_SECONDS).done and not pool.closed:
                pass
            if asked.cancel() or asked.exception():
                raise Lost(f"the worker {worker.address} could not fetch a spill from {holder}.")
            stream.write(asked.result())


def in_messages(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    """The same bytes, a few megabytes at a time."""
    some, size = list[Piece](), 0
    for file, offset, length in pieces:
        for start in range(0, length, _MESSAGE_BYTES):
            some.append((file, offset + start, min(_MESSAGE_BYTES, length - start)))
            if (size := size + some[-1][2]) >= _MESSAGE_BYTES:
                yield some
                some, size = [], 0
    if some:
        yield some


async def read(pieces: Sequence[Piece]) -> bytes:
    def one(file: str, offset: int, length: int) -> bytes:
        with open(file, "rb") as stream:
            return os.pread(stream.fileno(), length, offset)

    return await asyncio.to_thread(lambda: b"".join(one(*piece) for piece in pieces))
