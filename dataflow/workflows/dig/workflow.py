"""A `.dig` file, checked whole before any of it runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import reduce
from pathlib import Path
from typing import Any

from dataflow.errors import UsageError, about
from dataflow.workflows.dig import operators
from dataflow.workflows.dig.files import Files, merged
from dataflow.workflows.dig.tasks import Task, Unfolding
from dataflow.workflows.dig.timing import Timing


class Workflow:
    """`file` is relative to `root`, the project's folder."""

    def __init__(self, project: str, root: Path, file: str) -> None:
        self.name, self.files = Path(file).stem, Files(root)
        self.label = f"{project}/{self.name}"
        self._file = file
        self._document = self.files.document(Path(file))
        self.timing = Timing.of(self._document)

    def tasks(self, session: datetime, params: Mapping[str, str], secret: Callable[[str], str]) -> list[Task]:
        """The tasks of one session. Each is prepared once here, so that a mistake in the last stops the first."""
        given: dict[str, Any] = reduce(merged, (_nested(name, value) for name, value in params.items()), {})
        document = dict(self._document)
        if isinstance(document.get("_export"), dict):  # the file's own values are the defaults of its parameters
            document["_export"] = merged(document["_export"], given)
        unfolding = Unfolding(self.files, list(operators.OPERATORS))
        with about(self._file):
            if not any(key.startswith("+") or key.endswith(">") for key in document):
                raise UsageError("it has no tasks. A task's name starts with +.")
            unfolding.workflow(document, Task(self.name, (self.timing.variables(session), given)))
        for task in unfolding.every:
            operators.prepare(task, task.variables(secret), self.files, session)
        return unfolding.tasks


def _nested(path: str, value: Any) -> dict[str, Any]:
    return reduce(lambda inner, name: {name: inner}, reversed(path.split(".")), value)
