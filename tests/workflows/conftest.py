import subprocess

import pytest

from tests.support.processes import COMMAND


@pytest.fixture
def at(monkeypatch):
    """Sets the test clock."""
    return lambda time: monkeypatch.setenv("DATAFLOW_NOW", time)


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
