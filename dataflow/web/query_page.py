"""The SQL box."""

from __future__ import annotations

import time
from tempfile import NamedTemporaryFile

from flask import Response, g, request, send_file

from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import DATA
from dataflow.errors import DataflowError
from dataflow.web import queries
from dataflow.web.diagram import label
from dataflow.web.rendering import render

ROWS = 100


def query() -> str:
    sql, started = request.args.get("sql", ""), time.perf_counter()
    records, problem = None, None
    try:
        records = queries.first_records(sql, ROWS + 1) if sql.strip() and "draft" not in request.args else None
    except DataflowError as error:
        problem = str(error)
    seconds = time.perf_counter() - started
    readable = {"_kind": DATA, "_unlisted": {"$ne": True}}
    nodes = g.catalog.nodes.find(readable, ["name", "db_name", "_kind"])
    tables = sorted((label(node), select(node)) for node in nodes)
    return render("query.html", sql=sql, records=records, size=ROWS, problem=problem, seconds=seconds, tables=tables)


def select(data: Document) -> str:
    """A query to start from."""
    quoted = ('"' + name.replace('"', '""') + '"' for name in (data["db_name"], data["name"]))
    return f"SELECT *\nFROM {'.'.join(quoted)}"


def csv() -> Response:
    with NamedTemporaryFile() as file:  # send_file opens it before it is unlinked
        queries.export(request.args.get("sql", ""), file.name)
        response = send_file(file.name, "text/csv", as_attachment=True, download_name="query.csv", conditional=False)
    response.headers["Cache-Control"] = "no-store"
    return response
