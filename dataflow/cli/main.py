"""The entry point: parses the arguments, sets up logging, and turns errors into exit statuses."""

from __future__ import annotations

import atexit
import gc
import io
import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from datetime import UTC, datetime

from pymongo.synchronous import monitor

from dataflow import settings
from dataflow.cli.arguments import parser
from dataflow.cli.tables import printable
from dataflow.errors import DataflowError, UsageError
from dataflow.records.batches import rare_collection
from dataflow.stores.mongodb.client import driver_errors

FAILED, WRONG_CALL = 1, 2
log = logging.getLogger("dataflow")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser(sys.argv[1:] if argv is None else argv).parse_args(argv)
    handler = _Handler(arguments.log_format == "json", arguments.verbose)
    log.addHandler(handler)
    log.setLevel(logging.ERROR if arguments.quiet else logging.DEBUG if arguments.verbose else logging.INFO)
    log.propagate = False  # a file of definitions may set up logging of its own
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # cron's locale may be ASCII, which cannot spell every record
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        if arguments.folder:
            _enter(arguments.folder)
        with driver_errors(), rare_collection():
            status = arguments.command(arguments) or 0
        sys.stdout.flush()
        return status
    except DataflowError as error:
        log.error("%s", error)
        return WRONG_CALL if isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        log.error("interrupted. Nothing was left half written.")
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as in `dataflow ls | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        log.removeHandler(handler)
        # PyMongo would wait up to half a second for its daemon threads to wake, although every client is closed.
        atexit.unregister(getattr(monitor, "_shutdown_resources", main))
        gc.freeze()  # spares the interpreter a scan of the whole graph as it exits


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise UsageError(f"cannot work in {folder}: {error.strerror}.") from None


def _redacted(message: str) -> str:
    try:
        return settings.redact(message)
    except UsageError as unreadable:  # without the settings nothing can be masked, so that is all there is to say
        return f"{str(unreadable).rstrip('.')}. Correct that file, in which text goes in quotes."


class _Handler(logging.Handler):
    """Writes to standard error as it is at that moment, so that lines appear above the progress bars."""

    def __init__(self, as_json: bool, verbose: bool) -> None:
        super().__init__()
        self._as_json, self._verbose = as_json, verbose

    def emit(self, record: logging.LogRecord) -> None:
        run, node = getattr(record, "run", None), getattr(record, "node", None)
        # A run's own lines are redacted already.
        message = record.getMessage() if hasattr(record, "node") else _redacted(record.getMessage())
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if self._as_json:
            line = json.dumps({"time": time, "level": record.levelname, "run": run, "node": node, "message": message})
        else:
            level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
            start = f"{time} {run or '-'} " if self._verbose else f"{run} " if run else ""
            line = "\n".join(start + printable(each) for each in (level + message).split("\n"))
        print(line, file=sys.stderr)
