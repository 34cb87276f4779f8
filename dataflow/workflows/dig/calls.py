"""What an operator gets and gives. It checks a task and changes nothing; the action that it returns does the work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from dataflow.records.values import Record
from dataflow.workflows.dig.files import Files
from dataflow.workflows.dig.tables import Tables
from dataflow.workflows.dig.tasks import Task
from dataflow.workflows.dig.templates import Variables, as_text, public


class Means(NamedTuple):
    """What a run gives an action to work with."""

    tables: Callable[[str | None], Tables]  # by the default database
    token: str  # the same for each attempt at this task in this session


class Result(NamedTuple):
    rows: int = 0
    first: Record | None = None  # the row to keep as `td.last_results`


Action = Callable[[Means], Result | None]


@dataclass(frozen=True)
class Call:
    task: Task
    variables: Variables  # with the task's own options among them
    files: Files
    session: datetime

    def option(self, name: str) -> Any:
        return public(self.variables.values[name]) if name in self.task.options else None

    def message(self) -> str:
        return as_text(public(self.variables.render(self.task.command)))
