"""Times each contender in a process of its own, and checks that the results agree."""

import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import psutil
import pymongo
import xxhash

from dataflow.catalog.catalog import current

DB = "bench"
_LONG_SECONDS = 60  # longer work runs once
Work = Callable[[], Any]
Contender = Callable[..., Work]  # prepares, imports included, and returns the work to time


class Timing(NamedTuple):
    seconds: float
    peak_mb: float  # of the largest Python process
    cpu_seconds: float = 0  # of all the Python processes


class Row(NamedTuple):
    work: str
    ours: Timing
    peers: dict[str, Timing]
    goal: str
    against: str | None = None  # the fastest peer unless named


def database() -> Any:
    """The benchmark's database, through a client with the driver's defaults."""
    return pymongo.MongoClient(current().url)[DB]


def chosen(names: list[str], only: Sequence[str]) -> list[str]:
    """Those that `--only` names, or all if it names none of them."""
    return [name for name in names if name in only] or names


def measure(contender: Contender, *arguments: Any) -> Timing:
    database().client.admin.command("fsync")  # so that no contender pays for the checkpoint of the one before
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        timing = process.submit(_timed, contender, *arguments).result()
    print(
        f"  {contender.__name__:<28}{timing.seconds:8.2f} s{timing.peak_mb:8,.0f} MB{timing.cpu_seconds:8.2f} s of CPU",
        flush=True,
    )
    return timing


def digest(collection: str) -> tuple[int, int]:
    """The count, and a checksum that ignores ids and the order of records and fields."""
    records = database()[collection].find({}, {"_id": 0}, batch_size=20_000)
    hashes = [xxhash.xxh3_64_intdigest(repr(sorted(record.items())).encode()) for record in records]
    return len(hashes), sum(hashes)


def compare(
    work: str,
    goal: str,
    ours: Contender,
    result: str,
    peers: list[Contender],
    *arguments: Any,
    read: Any = digest,
    against: Contender | None = None,
) -> Row:
    """Each peer writes to "peer", which must then hold what `result` does.

    We and the fastest peer, or the one that we run `against`, then take two more turns, and the medians count.
    """
    print(work, flush=True)
    row = Row(work, measure(ours, *arguments), {}, goal)
    expected = read(result)
    for peer in peers:
        database().drop_collection("peer")
        row.peers[peer.__name__] = measure(peer, *arguments)
        if not expected[0] or read("peer") != expected:
            raise SystemExit(f"{work}: {peer.__name__} and dataflow disagree")
    database().drop_collection("peer")
    again = against or min(peers, key=lambda peer: row.peers[peer.__name__].seconds)
    mine, theirs = [row.ours], [row.peers[again.__name__]]
    for _ in range(2 if theirs[0].seconds < _LONG_SECONDS else 0):
        mine.append(measure(ours, *arguments))
        theirs.append(measure(again, *arguments))
        database().drop_collection("peer")
    row.peers[again.__name__] = median_low(theirs)
    return row._replace(ours=median_low(mine), against=again.__name__)


def _timed(contender: Contender, *arguments: Any) -> Timing:
    work = contender(*arguments)
    me = psutil.Process()
    before, started = sum(me.cpu_times()[:4]), time.perf_counter()
    work()
    seconds, ours = time.perf_counter() - started, [me, *me.children(recursive=True)]
    cpu_seconds = sum(sum(process.cpu_times()[:4]) for process in ours) - before
    return Timing(seconds, max(_peak_mb(process.pid) for process in ours), cpu_seconds)


def _peak_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0)
