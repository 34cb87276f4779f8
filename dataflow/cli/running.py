"""The commands `compute`, `plan`, `accept` and `verify`."""

from __future__ import annotations

import logging
import sys
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

import dataflow
from dataflow.cli.given import given_params, load_files
from dataflow.cli.tables import print_json, print_table, printable
from dataflow.engine.journal import EVENTS, naming_every_line
from dataflow.engine.params import listed
from dataflow.engine.plan import aside
from dataflow.errors import ComputeError, UsageError
from dataflow.nodes.lookup import compute_names


def compute(arguments: Namespace) -> int:
    """Bring nodes up to date, stale ancestors first."""
    options = {name: getattr(arguments, name) for name in ("force", "only", "jobs", "cluster", "adopt")}
    status = 0
    try:
        with naming_every_line():
            params, nodes = given_params(arguments), _nodes(arguments)
            with _progress_bars(sys.stderr.isatty() and not arguments.quiet and arguments.log_format == "text"):
                run = dataflow.compute(*nodes, params=params, **options)
    except ComputeError as error:  # each failure has been logged
        run, status = error.run, 1
    print_run(run, arguments)
    return status


def print_run(run: dataflow.Run, arguments: Namespace) -> None:
    steps = run.steps.values()
    if arguments.json:
        print_json({"id": run.id, "seconds": run.seconds, "steps": [step.as_document() for step in steps]})
    elif not arguments.quiet:
        print_table(["node", "dependencies", "parameters", "state", "rows", "seconds", "mode"], list(map(_row, steps)))


def plan(arguments: Namespace) -> None:
    """Say what would run and why, and run nothing."""
    params = given_params(arguments)
    steps = dataflow.plan(*_nodes(arguments), force=arguments.force, only=arguments.only, params=params).steps
    if arguments.json:
        print_json([asdict(step) | {"name": name} for name, step in steps.items()])
    else:
        rows = [[name, step.state, "; ".join(step.reasons), _mode(step)] for name, step in steps.items()]
        print_table(["node", "state", "why", "mode"], rows)


def accept(arguments: Namespace) -> None:
    """Mark a node fresh after a harmless edit of its options or code."""
    node = dataflow.compute_node(arguments.node)
    params = given_params(arguments)
    node.accept(params)
    if reasons := node.plan(params=params).steps[node.name].reasons:
        logging.getLogger("dataflow").warning("%s: still stale, because %s", node.name, "; ".join(reasons))


def verify(arguments: Namespace) -> int:
    """Compare a node's records with a rebuild, and publish nothing."""
    verdict = dataflow.compute_node(arguments.node).verify(given_params(arguments))
    if not (verdict and arguments.quiet):
        print("\n".join(map(printable, str(verdict).split("\n"))))
    return 0 if verdict else 1


def _mode(step: Any) -> str:
    return f"{step.mode}: {step.how}" if aside(step) else step.mode or ""


def _row(step: dataflow.Step) -> list[Any]:
    rows = step.rows_written if step.state == "computed" and (step.rows_read or step.rows_written) else None
    seconds = round(step.seconds, 2) if step.mode else None
    return [step.name, ", ".join(step.dependencies), listed(step.params), step.state, rows, seconds, _mode(step)]


def _nodes(arguments: Namespace) -> list[str]:
    if bool(arguments.nodes) == arguments.all:
        raise UsageError("name one or more nodes, or pass --all.")
    load_files(arguments.file)
    return compute_names() if arguments.all else arguments.nodes


@contextmanager
def _progress_bars(wanted: bool) -> Iterator[None]:
    """A bar for each running node. rich is imported when the first one starts, so a fresh graph never pays for it."""
    bars: list[Any] = []
    tasks: dict[str, Any] = {}

    def show(event: dataflow.Event) -> None:
        with lock:
            if not bars:
                bars.append(stack.enter_context(_new_bars()))
            if event.event == "started":
                tasks[event.node] = bars[0].add_task(printable(event.node), total=None)
            elif event.node in tasks and event.event == "progressed":
                total = event.rows_expected if event.rows_read else None
                bars[0].update(tasks[event.node], completed=event.rows_read, total=total or None)
            elif event.node in tasks:
                bars[0].remove_task(tasks.pop(event.node))

    lock = threading.Lock()
    with ExitStack() as stack:
        for event in EVENTS if wanted else ():
            stack.callback(dataflow.on(event, show))
        yield


def _new_bars() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} rows"),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
