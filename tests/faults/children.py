"""Real commands, each forked from a process that has imported everything, and leading a session of its own."""

import gc
import importlib
import json
import multiprocessing
import os
import pkgutil
import signal
import sys
from contextlib import suppress

import psutil
import sqlalchemy.dialects.mysql.pymysql
import sqlalchemy.dialects.postgresql.psycopg  # noqa: F401

import dataflow
from dataflow.cli.main import main
from dataflow.engine import step
from dataflow.engine.build import Build
from tests.faults import model
from tests.support.processes import is_alive

# With these, a few records take the paths of many.
STAGED = {"SMALL_BYTES": 0, "TRANSACTION_BYTES": 0, "_AT_ONCE": 15, "_FULL_RECORDS": 15, "BATCH_RECORDS": 15}
_UNUSED = ("dataflow.__main__", "dataflow.web", "dataflow.workflows", "dataflow.engine.sql")
_MODULES = [
    importlib.import_module(each.name)
    for each in pkgutil.walk_packages(dataflow.__path__, "dataflow.")
    if not each.name.startswith(_UNUSED) and each.name.rpartition(".")[2] != "cluster"
]
gc.freeze()

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload([__name__])


class Child:
    def __init__(self, role, function, *arguments):
        self.role, self._output = role, f"{role}.log"
        self._process = context.Process(target=_enter, args=[self._output, function, *arguments])
        self._process.start()
        self.pid = self._process.pid

    def status(self, seconds=0):
        """None while it runs."""
        self._process.join(seconds)
        return self._process.exitcode

    def output(self):
        with open(self._output) as output:
            return output.read()

    def session(self):
        """Its living processes."""
        found = []
        for pid in psutil.pids():
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                if os.getsid(pid) == self.pid and is_alive(process := psutil.Process(pid)):
                    found.append(process)
        return found

    def signal_all(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


def command(arguments, constants, in_workers=False):
    for name, value in constants.items():
        holders = [module for module in _MODULES if hasattr(module, name)]
        assert holders, f"dataflow has no {name} any more"
        for module in holders:
            setattr(module, name, value)
    if in_workers:
        step.Build = lambda *given: Build(*given[:-1], given[-1]._replace(pace=1, alone=False))
    sys.exit(main(arguments))


def reader(pokes, factors):
    """Reads the nodes after each poke, and prints the versions that it saw."""
    nodes = {name: dataflow.data_node(name) for name in factors}
    with suppress(EOFError):
        pokes.send("ready")
        while pokes.recv():
            while pokes.poll() and pokes.recv():
                pass
            for name, node in nodes.items():
                with suppress(dataflow.DataflowError):
                    print(json.dumps([name, model.version_of(node.stream(), factors[name])]), flush=True)


def _enter(output, function, *arguments):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(output, "w") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    function(*arguments)
