"""What went wrong in a node's work, and with which record."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dataflow.code.remedies import remedy
from dataflow.code.secrets import for_history
from dataflow.errors import CheckFailed, CodeError, ConnectionLost, DataChanged, DataflowError
from dataflow.records.paths import project
from dataflow.records.values import key_of, show
from dataflow.stores.snapshot import Snapshot

_PACKAGE = str(Path(__file__).parents[1])
_PLUMBING = re.compile(
    r"/((contextlib|functools)\.py|concurrent/futures/|pymongo/synchronous/client_session|pymongo/_csot)"
)


class RecordFailure(Exception):
    """Says which record the exception that caused this one was about."""

    def __init__(self, record: Any) -> None:
        self.record = record


@contextmanager
def whole_on_failure(source: Snapshot, seen: Sequence[str] | None) -> Iterator[None]:
    """Where only the `seen` fields were read, finds the rest of the record that a failure is about."""
    try:
        yield
    except RecordFailure as failure:
        if seen:
            wanted, records = key_of(project(failure.record, seen)), (r for _, batch in source.traced() for r in batch)
            with suppress(DataflowError):
                failure.record = next((r for r in records if key_of(project(r, seen)) == wanted), failure.record)
        raise


class Failure(Exception):
    """A failure in a form that can leave a worker. Its text holds no secret."""

    def __init__(self, message: str, traceback: str = "", record: Any = None, transient: bool = False) -> None:
        super().__init__(message, traceback, record, transient)
        self.message, self.traceback, self.record, self.transient = message, traceback, record, transient

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, Failure):
            return error
        record = None
        if isinstance(error, RecordFailure) and error.__cause__:
            record, error = error.record, error.__cause__
        message = str(error) if isinstance(error, DataflowError) else f"{type(error).__name__}: {error}"
        if record is not None:
            message += f"\n  in the record{'s' * isinstance(record, list)} {show(record)}"
        elif isinstance(error, CheckFailed):
            record = next(iter(error.records), None)
        if advice := remedy(error, record):
            message += f"\n  {advice}"
        shown = error.__cause__ if isinstance(error, CodeError) and error.__cause__ else error
        trace = "" if isinstance(shown, DataflowError) and not _users_frames(shown) else _traceback(shown)
        transient = isinstance(error, DataChanged | ConnectionLost)
        return cls(for_history(message), for_history(trace), record, transient)


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [
        frame
        for frame in frames
        if not frame.filename.startswith((_PACKAGE, "<frozen")) and not _PLUMBING.search(frame.filename)
    ]


def _traceback(error: BaseException) -> str:
    """The user's own frames. When there are none the fault is ours, and all are shown."""
    described = traceback.TracebackException.from_exception(error)
    described.stack = traceback.StackSummary.from_list(_users_frames(error)) or described.stack
    return "".join(described.format())
