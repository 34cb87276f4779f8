from datetime import UTC, datetime
from pathlib import Path

import pytest

from dataflow.workflows.dig import running
from dataflow.workflows.dig.workflow import Workflow
from tests.support.processes import write

SESSION = datetime(2016, 5, 2, tzinfo=UTC)


@pytest.fixture
def dig(project):
    """Writes flow/main.dig, and runs it."""

    def dig(text, session=SESSION, params=None, **options):
        write("flow/main.dig", text.lstrip("\n"))
        return running.run(Workflow("flow", Path("flow"), "main.dig"), session, params or {}, **options)

    return dig


@pytest.fixture
def notes(project):
    """The lines that tasks have added to flow/notes."""
    write("flow/notes", "")
    return lambda: Path("flow/notes").read_text().splitlines()
