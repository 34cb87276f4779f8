"""The operators, by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime

from dataflow.engine.tasks import say
from dataflow.errors import DataflowError, UsageError, did_you_mean
from dataflow.workflows.dig import programs, td
from dataflow.workflows.dig.calls import Action, Call, Means
from dataflow.workflows.dig.files import Files
from dataflow.workflows.dig.tasks import Task
from dataflow.workflows.dig.templates import Variables


def prepare(task: Task, variables: Variables, files: Files, session: datetime) -> Action:
    make, known = OPERATORS[task.operator]
    with task.operator.blamed():
        variables.add([{key: value for key, value in task.options.items() if (task.operator, key) != ("td>", "query")}])
        action = make(Call(task, variables, files, session))
    for key in task.options:
        if known is not None and key not in known and key not in variables.used:
            with key.blamed():
                hint = did_you_mean(key, known) or f" Options: {', '.join(known) or 'none'}."
                raise UsageError(f'"{key}" is not an option of {task.operator}, and no template uses it.{hint}')
    return action


def _echo(call: Call) -> Action:
    message = call.message()
    return lambda _: say(message)


def _fail(call: Call) -> Action:
    message = call.message()

    def fail(_: Means) -> None:
        raise DataflowError(message or "the workflow says to fail here.")

    return fail


# Each with its options. A program may read any variable, so with it every key has a use.
OPERATORS: dict[str, tuple[Callable[[Call], Action], Sequence[str] | None]] = {
    "td>": (td.td, td.OPTIONS),
    "td_ddl>": (td.td_ddl, (*td.DDL, "database")),
    "sh>": (programs.sh, None),
    "py>": (programs.py, None),
    "echo>": (_echo, ()),
    "fail>": (_fail, ()),
}
