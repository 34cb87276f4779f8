"""Runs a test's body in a child process that the system stops if it takes too much memory or processor time."""

import functools
import gc
import os
import resource
import time
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from multiprocessing import get_context

import cloudpickle
import psutil
import pytest

MEMORY_BYTES = 768 * 2**20  # beyond what the child holds as the test starts
PROCESSOR_SECONDS = 30
# Arrow's own allocator, and a pool of threads for each core, reserve memory that they never use.
_FRUGAL = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def capped(test):
    """The test's arguments must be plain values. Ask for other fixtures with `usefixtures`."""

    @functools.wraps(test)
    def in_child(**arguments):
        try:
            _child().submit(_run, cloudpickle.dumps(test), arguments, os.getcwd(), dict(os.environ)).result(timeout=300)
        except BrokenExecutor:
            _child.cache_clear()
            raise

    return in_child


def pytest_sessionfinish():
    """A worker of pytest-xdist ends without waiting for its children."""
    if _child.cache_info().currsize:
        _child().shutdown()


@functools.cache
def _child():
    return ProcessPoolExecutor(1, get_context("spawn"))


def _run(test, arguments, folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment | _FRUGAL)
    held = getattr(psutil.Process().memory_info(), "data", 0)
    caps = {
        resource.RLIMIT_DATA: held + MEMORY_BYTES,
        resource.RLIMIT_CPU: int(time.process_time()) + PROCESSOR_SECONDS,
    }
    for kind, cap in caps.items():
        resource.setrlimit(kind, (cap, resource.getrlimit(kind)[1]))
    try:
        cloudpickle.loads(test)(**arguments)
    except pytest.fail.Exception as failure:  # which cannot be pickled
        raise AssertionError(str(failure)) from failure
    finally:
        gc.collect()  # ends the transactions of snapshots that only a traceback holds
