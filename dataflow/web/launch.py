"""The Compute button. It starts the `compute` command, so stored code never runs in the console's process."""

from __future__ import annotations

import subprocess
import sys
import threading
from datetime import UTC, datetime
from tempfile import TemporaryFile

from flask import g, redirect, request, url_for
from werkzeug import Response

from dataflow.catalog import bindings, history
from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import COMPUTE
from dataflow.engine import binding
from dataflow.engine.graph import Graph
from dataflow.engine.params import declared
from dataflow.errors import UsageError

_POLL_SECONDS = 0.05


def form(graph: Graph, node: Document | None) -> Document | None:
    """What the button needs to compute a node, or all. None when there is nothing to compute."""
    wanted = [graph.producer(node)] if node else [each for each in graph.nodes.values() if each["_kind"] == COMPUTE]
    if not (producers := [each for each in wanted if each]):
        return None
    started = history.one(g.catalog, request.args["started"]) if "started" in request.args else None
    declaring = [each for each in binding.around(graph, producers) if binding.has_params(each)]
    last = bindings.last(g.catalog, [each["_id"] for each in declaring]).values()
    return {
        "node": producers[0]["name"] if node else "",
        "params": {name: param for each in declaring for name, param in declared(each).items()},
        "last": {name: text for state in last for name, text in state["given"].items()},
        "started": started,
    }


def compute() -> Response:
    """Goes back to the page that the button was on, once the run has begun."""
    node = request.form.get("node")
    given = [(key[6:], value) for key, value in request.form.items() if key.startswith("param:") and value]
    options = ["--force"] * ("force" in request.form) + [f"--param={name}:{value}" for name, value in given]
    run_id = _start([*options, *(["--", node] if node else ["--all"])])
    back = "node" if request.args.get("back") == "node" else "graph"
    return redirect(url_for(back, name=request.args.get("name"), kind=request.args.get("kind"), started=run_id), 303)


def _start(arguments: list[str]) -> str:
    """The run's id. In a session of its own, the run outlives the console."""
    if any("\0" in argument for argument in arguments):
        raise UsageError("a name or a value cannot hold a null character.")
    since = datetime.now(UTC)
    with TemporaryFile() as errors:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dataflow", "compute", "--quiet", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
        waiter = threading.Thread(target=process.wait, daemon=True)  # a process that nobody waits for seems alive
        waiter.start()
        while True:
            waiter.join(_POLL_SECONDS)
            ended = not waiter.is_alive()
            if run_id := history.begun_by(g.catalog, process.pid, since):
                return run_id
            if ended:
                errors.seek(0)
                said = errors.read().decode(errors="replace").split("error: ", 1)[-1].strip()
                raise UsageError(f"the run did not start: {said}")
