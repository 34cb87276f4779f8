"""Runs the SQL box's queries, each in a process of its own, so that one that runs away cannot take the console."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Callable
from itertools import chain, islice
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from typing import Any

from dataflow import settings
from dataflow.catalog import definitions
from dataflow.catalog.catalog import current
from dataflow.catalog.server import EmbeddedServer
from dataflow.errors import DataflowError, UsageError
from dataflow.nodes.sql import query_batches
from dataflow.records.batches import Batches, rare_collection
from dataflow.records.values import Record
from dataflow.stores.formats.csv.writer import write_csv
from dataflow.stores.mongodb.client import driver_errors
from dataflow.stores.spool import spooled
from dataflow.web.sample import refuse_code

LONGEST_SECONDS = 60
# pyarrow imports pandas on first use, if it is installed.
_LIBRARIES = "dataflow.cli.main", "dataflow.engine.sql.execution", "sqlglot.dialects.duckdb", "pandas"


def warm_up() -> None:
    """Has the libraries imported now, in the process from which each query's is forked."""
    forkserver.set_forkserver_preload([__name__, *_LIBRARIES])
    forkserver.ensure_running()


def first_records(sql: str, limit: int) -> list[Record]:
    return _apart(sql, _first, limit)


def export(sql: str, path: str) -> None:
    """Writes all the query's records to a CSV file."""
    _apart(sql, _write, path)


def _first(batches: Batches, limit: int) -> list[Record]:
    return list(islice(chain.from_iterable(batches), limit))


def _write(batches: Batches, path: str) -> None:
    with spooled(batches) as read, open(path, "w", encoding="utf-8", newline="") as file:
        write_csv(file, read)


def _apart(sql: str, use: Callable[[Batches, Any], Any], argument: Any) -> Any:
    context = multiprocessing.get_context("forkserver")
    ours, theirs = context.Pipe(duplex=False)
    task = theirs, settings.project(), LONGEST_SECONDS, sql, use, argument
    process = context.Process(target=_answer, args=task, daemon=True)
    with ours:
        with theirs:
            process.start()
        try:
            answer = ours.recv()
        except EOFError:
            process.join()
            cause = f"took over {LONGEST_SECONDS} seconds" if process.exitcode == -signal.SIGALRM else "crashed"
            raise UsageError(f"the query {cause}. Narrow it, or run it with `dataflow query`.") from None
    if isinstance(answer, DataflowError):
        raise answer
    return answer


def _answer(
    pipe: Connection, project: settings.Project, seconds: int, sql: str, use: Callable[..., Any], argument: Any
) -> None:
    from dataflow.engine.sql.analysis import analyse

    signal.alarm(seconds)  # ends this process, even inside DuckDB or when the console has gone
    EmbeddedServer.stays_stopped = True
    try:
        with settings.pinned(project), driver_errors(), rare_collection():
            catalog = current()
            for table in analyse(sql).tables:
                refuse_code(definitions.data_of(catalog, definitions.named(catalog, str(table))))
            pipe.send(use(query_batches(sql), argument))
    except DataflowError as error:
        pipe.send(error)
