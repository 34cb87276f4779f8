"""The console's web server."""

from __future__ import annotations

import gc
import logging
import secrets
import socket
import threading
from collections.abc import Callable
from typing import Any

import waitress
from flask import Flask, g, request, url_for
from markupsafe import Markup, escape
from pymongo.errors import PyMongoError
from werkzeug.exceptions import HTTPException

from dataflow import settings
from dataflow.catalog import history, versions
from dataflow.catalog.catalog import current
from dataflow.catalog.server import EmbeddedServer
from dataflow.errors import DataflowError, NodeNotFound, UsageError
from dataflow.web import graph_page, guard, launch, node_page, queries, query_page, run_pages
from dataflow.web.rendering import render, templates

_THREADS = 8
_LONGEST_FORM = 1_000_000


def serve(port: int, announce: Callable[[str], None]) -> None:
    """Serves on loopback until interrupted. `announce` gets the address, once it can be opened."""
    history.prepare(current())
    EmbeddedServer.stays_stopped = True
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on port {port}: {error}. Choose another, or leave out --port.") from None
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = waitress.create_server(
        application(token), sockets=[listener], threads=_THREADS, max_request_body_size=_LONGEST_FORM
    )
    queries.warm_up()
    threading.Thread(target=versions.keep_up, args=[current()], daemon=True).start()  # or the first page would
    for name in templates.list_templates():
        templates.get_template(name)
    gc.freeze()  # or each large page would have the collector scan all the libraries
    announce(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={token}")
    server.run()


def application(token: str) -> Flask:
    app = Flask(__name__)
    app.name = "console"  # names its logger, which must not pass its tracebacks to the handler of ours
    guard.protect(app, token)
    app.before_request(_take_pulse)
    app.get("/")(graph_page.graph)
    app.get("/node")(node_page.node)
    app.get("/runs")(run_pages.runs)
    app.get("/runs/<run_id>")(run_pages.run)
    app.get("/schedules", endpoint="schedules")(run_pages.scheduled)
    app.get("/query")(query_page.query)
    app.get("/query.csv")(query_page.csv)
    app.post("/compute")(launch.compute)
    app.add_url_rule("/pulse", "pulse", lambda: g.pulse)
    for kind in (DataflowError, PyMongoError, HTTPException):
        app.register_error_handler(kind, _error_page)
    return app


def _take_pulse() -> None:
    """Before the page is made, so that a change in the meantime has it fetched again."""
    if request.endpoint != "static":
        g.catalog = current()
        g.pulse = history.pulse(g.catalog)


def _error_page(error: Exception) -> tuple[str, int]:
    if isinstance(error, HTTPException):
        status, message = error.code or 500, error.description
    else:
        status = 404 if isinstance(error, NodeNotFound) else 400 if isinstance(error, UsageError) else 503
        message = str(error)
    return render("error.html", status=status, message=message), status


def _url(endpoint: str, **values: Any) -> Markup:
    """As Markup, since masking would take the token out."""
    return escape(url_for(endpoint, **values))


templates.globals |= {"url": _url, "request": request, "g": g, "project": settings.project}
