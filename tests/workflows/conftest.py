import logging
import signal
import subprocess

import pytest

from dataflow.cli.main import main
from tests.support.processes import COMMAND


@pytest.fixture
def at(monkeypatch):
    """Sets the test clock."""
    return lambda time: monkeypatch.setenv("DATAFLOW_NOW", time)


@pytest.fixture
def call(project, capfd):
    """Like `run`, without the cost of a new process. It also hears the processes that the command starts."""
    log = logging.getLogger("dataflow")
    level, propagate, on_term = log.level, log.propagate, signal.getsignal(signal.SIGTERM)

    def call(*arguments, status=0):
        capfd.readouterr()
        done = subprocess.CompletedProcess(arguments, main(arguments), *capfd.readouterr())
        assert done.returncode == status, done.stderr
        return done

    yield call
    log.setLevel(level)
    log.propagate = propagate
    signal.signal(signal.SIGTERM, on_term)


@pytest.fixture
def start(project):
    """Starts the command in the background, and ends it with the test."""
    started = []

    def start(*arguments):
        started.append(subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.DEVNULL))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait(60)
