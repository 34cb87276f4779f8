"""Two local workers against two Dask workers on the same machine, which shows what the cluster itself costs."""

import tempfile
from collections.abc import Iterator
from functools import partial

from benchmarks import bulk
from benchmarks.harness import Row, Work, digest, measure
from dataflow.engine.parts import buckets
from tests.support.dask_cluster import dask_cluster

WORKERS = 2
WORKS = {"Python map": (bulk.dataflow_map, "mapped"), "spilling join": (bulk.dataflow_large_join, "large")}


def local_pool(work: str, count: int) -> Work:
    buckets.MEMORY_BYTES = min(buckets.MEMORY_BYTES, count * 120)  # so that a small trial spills too
    return partial(WORKS[work][0](), jobs=WORKERS)


def dask_workers(work: str, count: int, address: str) -> Work:
    return partial(local_pool(work, count), cluster=address)


def against_local(count: int) -> Iterator[Row]:
    """The median of three turns each. Every turn pays for starting its processes, and for connecting."""
    bulk.load(count)
    with tempfile.TemporaryDirectory() as folder, dask_cluster(folder) as cluster:
        for _ in range(WORKERS):
            cluster.hire()
        cluster.wait_for(WORKERS)
        for work, (_, result) in WORKS.items():
            print(work, flush=True)
            local, remote = [], []
            for _ in range(3):
                local.append(measure(local_pool, work, count))
                expected = digest(result)
                remote.append(measure(dask_workers, work, count, cluster.address))
                if expected[0] != count or digest(result) != expected:
                    raise SystemExit(f"{work}: the cluster and the local pool disagree")
            ours = sorted(remote)[1]._replace(peak_mb=0)  # the harness does not see the workers' memory
            yield Row(f"{work} on a cluster", ours, {"local_pool": sorted(local)[1]}, "within 2×")
