"""Unfolds a workflow's groups, loops and calls into a list of tasks, each with those that it waits for."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from dataflow.errors import UsageError, did_you_mean
from dataflow.workflows.dig.files import DEEPEST, Files, Text
from dataflow.workflows.dig.templates import UNKNOWN, Unknown, Variables, as_text, holds, public

MOST_TASKS = 1000
_DIRECTIVES = ("_export", "_env", "_parallel", "_retry", "_error", "_do")
_LOOPS = ("for_each>", "loop>")
_HANDLER = "^error"
Body = dict[Any, Any]


class Retry(NamedTuple):
    limit: int = 0
    interval: int = 0
    exponential: bool = False

    def pause(self, retries_made: int) -> int:
        return self.interval * 2 ** (retries_made * self.exponential)


@dataclass(eq=False)
class Guard:
    """What happens when a task in a group fails: the group's retries, and after them its `_error` tasks."""

    name: str
    retry: Retry
    handlers: list[Task] = field(default_factory=list)


@dataclass(frozen=True)
class Task:
    """While the tree is unfolded, this is also what a group hands down to its children."""

    name: str
    layers: tuple[Body, ...]  # of variables, as written, the outermost first
    folder: Path = Path()  # within the project
    guards: tuple[Guard, ...] = ()
    after: tuple[str, ...] = ()
    results_from: str | None = None  # the task whose first row is `td.last_results`
    operator: Text = field(default_factory=Text)
    command: Any = None
    options: Body = field(default_factory=dict)
    retry: Retry = field(default_factory=Retry)

    def variables(self, secret: Callable[[str], str], last_results: Any = UNKNOWN, error: Any = UNKNOWN) -> Variables:
        late = {"td": {"last_results": last_results}} if self.results_from else {}
        late |= {"error": error} if _HANDLER in self.name else {}
        return Variables({"task_name": self.name, **late}, secret).add(self.layers)


class Unfolding:
    """`tasks` are in written order. `every` also has those under `_error`."""

    def __init__(self, files: Files, operators: list[str]) -> None:
        self.tasks: list[Task] = []
        self.every: list[Task] = []
        self._files, self._operators = files, [*operators, *_LOOPS, "call>"]
        self._count = 0

    def workflow(self, document: Body, task: Task, depth: int = 0) -> Task:
        return self._task({k: v for k, v in document.items() if k not in ("timezone", "schedule")}, task, depth)

    def _task(self, body: Any, task: Task, depth: int) -> Task:
        """Returns `task` as the one that follows would start: with its `after` and `results_from`."""
        self._count += 1
        if len(self.every) >= MOST_TASKS or self._count > 5 * MOST_TASKS or depth > DEEPEST:
            raise UsageError(f"a workflow has at most {MOST_TASKS:,} tasks, nested or called {DEEPEST} deep.")
        body = _mapping(body, "a task")
        operator, children, options = self._parts(body)
        layers = _setting(body, "_export", _mapping), {"_env": _setting(body, "_env", _mapping)}
        inner = replace(task, layers=(*task.layers, *layers))
        variables = inner.variables(lambda _: "")
        retry = _setting(body, "_retry", lambda raw, _: _retry(_known(variables, raw)))
        is_leaf = operator is not None and operator not in (*_LOOPS, "call>")
        guard = Guard(task.name, Retry() if is_leaf else retry)
        if "_error" in body:
            main, self.tasks = self.tasks, guard.handlers
            handler = replace(inner, name=task.name + _HANDLER, guards=(), after=())
            _setting(body, "_error", lambda raw, _: self._task(raw, handler, depth + 1))
            self.tasks = main
        inner = replace(inner, guards=(*task.guards, guard))
        limit = _setting(body, "_parallel", lambda raw, _: _parallel(_known(variables, raw)))
        if operator is None:
            end = self._children([(f"{task.name}{key}", key, body[key], {}) for key in children], inner, limit, depth)
        else:
            with operator.blamed():
                if is_leaf:
                    end = self._leaf(replace(inner, operator=operator, command=body[operator], retry=retry), options)
                elif operator == "call>":
                    path = task.folder / f"{as_text(_known(variables, body[operator])).removesuffix('.dig')}.dig"
                    end = self.workflow(self._files.document(path), replace(inner, folder=path.parent), depth + 1)
                else:
                    rounds = _rounds(operator, _known(variables, body[operator]))
                    named = [(f"{task.name}+{name}", operator, body["_do"], values) for name, values in rounds]
                    end = self._children(named, inner, limit, depth)
        return replace(task, after=end.after, results_from=end.results_from)

    def _parts(self, body: Body) -> tuple[Text | None, list[Text], Body]:
        """The operator, the children's keys and the options. Refuses whatever else there is."""
        operators = [key for key in body if key.endswith(">")]
        children = [key for key in body if key.startswith("+")]
        options = {key: body[key] for key in body if key not in (*operators, *children, *_DIRECTIVES)}
        operator = next(iter(operators), None)
        for key in body:
            with key.blamed():
                if key in operators and key not in self._operators:
                    raise UsageError(f"{key} is not supported. Operators: {', '.join(self._operators)}.")
                if key in operators and (children or key != operator):
                    raise UsageError("a task has either one operator or children.")
                if key in children and ("+" in key[1:] or "^" in key or not key.isprintable()):
                    raise UsageError("a task's name has no further +, no ^ and no control character.")
                if (key in _LOOPS and "_do" not in body) or (key == "_do" and operator not in _LOOPS):
                    raise UsageError("_do goes with for_each> or loop>, and they with it.")
                if key in options and (key.startswith("_") or operator in (None, "call>", *_LOOPS)):
                    hint = (
                        did_you_mean(key, _DIRECTIVES) or " A task's name starts with +, and variables go in _export."
                    )
                    raise UsageError(f'"{key}" is not supported here.{hint}')
        return operator, children, options

    def _leaf(self, task: Task, options: Body) -> Task:
        task = replace(task, options=options)
        self.tasks.append(task)
        self.every.append(task)
        stores = options.get("store_last_results", False) is not False
        return replace(task, after=(task.name,), results_from=task.name if stores else task.results_from)

    def _children(self, children: list[tuple[str, Text, Any, Body]], task: Task, limit: int, depth: int) -> Task:
        """They run in `limit` lanes, each of which is a sequence."""
        lanes = [task] * max(1, min(limit, len(children)))
        results_from = task.results_from
        for at, (name, key, body, values) in enumerate(children):
            start = lanes[at % len(lanes)]
            with key.blamed():
                child = replace(start, name=name, layers=(*task.layers, values))
                lanes[at % len(lanes)] = end = self._task(body, child, depth + 1)
            results_from = results_from if end.results_from == start.results_from else end.results_from
        after = tuple(dict.fromkeys(name for lane in lanes for name in lane.after))
        return replace(task, after=after, results_from=results_from)


def _setting(body: Body, name: str, read: Callable[[Any, str], Any]) -> Any:
    with next((key for key in body if key == name), Text.of("", "", 0)).blamed():
        return read(body.get(name), name)


def _mapping(value: Any, what: str) -> Body:
    if value is not None and not isinstance(value, dict):
        raise UsageError(f"{what} must be a mapping.")
    return value or {}


def _known(variables: Variables, raw: Any) -> Any:
    """A value that shapes the workflow, and so must be known before it runs."""
    value = public(variables.render(raw))
    if holds(value, Unknown):
        raise UsageError("this value is needed before the workflow runs, so it cannot come from a task's result.")
    return value


def _whole(value: Any, what: str, most: int, least: int = 0) -> int:
    text = as_text(value)
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= most):
        raise UsageError(f"{what} must be a whole number from {least} to {most:,}, not {text!r}.")
    return int(text)


def _retry(value: Any) -> Retry:
    given = {"limit": value or 0} if not isinstance(value, dict) else value
    kind = given.get("interval_type", "constant")
    if given.keys() - {"limit", "interval", "interval_type"} or kind not in ("constant", "exponential"):
        raise UsageError("_retry is a number, or has limit, interval, and interval_type: constant or exponential.")
    limit, interval = _whole(given.get("limit"), "the limit", 100), given.get("interval", 0)
    return Retry(limit, _whole(interval, "the interval", 86_400), kind == "exponential")


def _parallel(value: Any) -> int:
    if isinstance(value, dict) and list(value) == ["limit"]:
        return _whole(value["limit"], "the limit", MOST_TASKS, least=1)
    if as_text(value) not in ("", "true", "false"):
        raise UsageError("_parallel is true, false or {limit: N}.")
    return MOST_TASKS if as_text(value) == "true" else 1


def _rounds(operator: str, value: Any) -> Iterator[tuple[str, Body]]:
    """The name and the variables of each round of a loop."""
    if operator == "loop>":
        yield from ((f"loop-{i}", {"i": i}) for i in range(_whole(value, "loop>", MOST_TASKS)))
        return
    lists = dict(_mapping(value, "for_each>"))
    for name, items in lists.items():
        with suppress(TypeError, ValueError, RecursionError):
            lists[name] = json.loads(items)  # as -p gives it
    if not lists or not all(isinstance(items, list) for items in lists.values()):
        raise UsageError("for_each> maps each variable to a list, as in {fruit: [apple, pear]}.")
    for at, items in enumerate(itertools.islice(itertools.product(*lists.values()), 5 * MOST_TASKS)):
        values = dict(zip(lists, items, strict=True))
        yield f"for-{at}-" + "&".join(f"{name}={as_text(item)[:40]}" for name, item in values.items()), values
