"""The operators `sh>` and `py>`."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from dataflow import settings
from dataflow.engine.placeholders import require_plain
from dataflow.engine.programs import run_program
from dataflow.errors import UsageError
from dataflow.nodes import scripts
from dataflow.workflows.dig.calls import Action, Call
from dataflow.workflows.dig.files import Text
from dataflow.workflows.dig.templates import Filled, Variables, as_text

_ENVIRONMENT_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def sh(call: Call) -> Action:
    command = call.task.command
    if command is None or isinstance(command, dict | list):
        raise UsageError("sh> takes a command.")
    script, values = _script(command, call.variables) if isinstance(command, Text) else (as_text(command), {})
    # Names in capitals are left to _env, so that a variable never changes PATH or the like by accident.
    plain = {k: as_text(v) for k, v in _arguments(call).items() if _ENVIRONMENT_NAME.fullmatch(k) and not k.isupper()}
    environment = plain | _environment(call) | values
    return lambda _: _run(call, ["/bin/sh", "-c", script], environment)


def py(call: Call) -> Action:
    names = call.message().split(".")
    if len(names) < 2 or not all(name.isidentifier() for name in names):
        raise UsageError("py> takes module.function or module.Class.method.")
    for size in range(len(names) - 1, 0, -1):
        base = call.task.folder.joinpath(*names[:size])
        if found := [path for path in (base / "__init__.py", base.with_suffix(".py")) if call.files.has(path)]:
            break
    else:
        raise UsageError(f"the project has no module for {'.'.join(names)}.")
    source = call.files.text(found[0])
    if uses := re.search(r"(?m)^(import|from) digdag\b", source):
        with source.blamed(uses.start()):
            raise UsageError("the module digdag is not supported. Take variables as the function's arguments.")
    program = Path(__file__).with_name("call_python.py")
    command = [sys.executable, "-P", "-u", "-B", str(program), ".".join(names[:size]), *names[size:]]
    environment = _environment(call) | {"DIG_VARIABLES": as_text(_arguments(call))}
    return lambda _: _run(call, command, environment)


def _script(command: Text, variables: Variables) -> tuple[str, dict[str, str]]:
    """The script, and the environment in which its values travel, so that the shell never parses one."""
    text, environment = "", dict[str, str]()
    for piece in variables.pieces(command):
        if not isinstance(piece, Filled):
            text += piece
            continue
        name, place = f"DIG_VALUE_{len(environment)}", scripts.place_after(text)
        environment[name] = as_text(piece.value)
        with command.blamed(piece.offset):
            if place.reader:
                require_plain("this template", environment[name], place.reader)
            text += place.use(name)
    return text, environment


def _run(call: Call, command: list[str], environment: dict[str, str]) -> None:
    """The workflow's folder may lie outside the dataflow project, so the program is told which catalog is in use."""
    project = settings.project()
    own = {"DATAFLOW_HOME": str(project.home), "DATAFLOW_URL": project.get("URL") or ""}
    run_program(command, str(call.files.root / call.task.folder), own | environment)


def _environment(call: Call) -> dict[str, str]:
    given = call.variables.values["_env"]
    if wrong := [name for name in given if not _ENVIRONMENT_NAME.fullmatch(name)]:
        raise UsageError(f'"{wrong[0]}" in _env is not a name for an environment variable.')
    return {name: as_text(value) for name, value in given.items()}


def _arguments(call: Call) -> dict[str, Any]:
    """The variables that a program gets."""
    if unsupported := call.variables.values.keys() & {"docker", "shell", "python"}:
        name = min(unsupported)
        keys = [key for layer in (*call.task.layers, call.task.options) for key in layer if key == name]
        with (keys[-1] if isinstance(keys[-1], Text) else call.task.operator).blamed():
            raise UsageError(f'"{name}" is not supported: programs run on this host, in sh or dataflow\'s Python.')
    return {name: value for name, value in call.variables.values.items() if name != "_env"}
