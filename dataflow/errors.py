"""Every error that dataflow raises. A message names the node, the cause and the remedy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class DataflowError(Exception):
    """The root of all dataflow's errors. `subject` is the node that it concerns, once that is known."""

    subject = ""

    def __str__(self) -> str:
        message = super().__str__()
        return f"{self.subject}: {message}" if self.subject else message


class UsageError(DataflowError):
    """A wrong call, definition or setting. Nothing was changed."""


class NodeNotFound(UsageError):
    """No node has the given name."""


class DataError(DataflowError):
    """A record, value or file that cannot be read or stored intact."""


class CheckFailed(DataError):
    """A node's output failed one of its checks. `records` are some of the offenders."""

    def __init__(self, message: str, records: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.records = list(records)


class DataChanged(DataflowError):
    """The data changed during a read, so the read could not give one version of it."""


class CodeError(DataflowError):
    """A node's code cannot be stored or loaded, or its stored copy is out of date."""


class ServerError(DataflowError):
    """A database server cannot be started or reached, or refused a request."""


class ConnectionLost(ServerError):
    """A request was cut short, as by a failover. The server may well answer the next one."""


class ComputeError(DataflowError):
    """A node failed. Holds the `run`, and the `traceback` and `record` of its first failure."""

    def __init__(self, message: str, run: Any = None, traceback: str = "", record: Any = None) -> None:
        super().__init__(message)
        self.run = run
        self.traceback = traceback
        self.record = record


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Names `subject` in any error from the block that names no node yet."""
    try:
        yield
    except DataflowError as error:
        error.subject = error.subject or subject
        raise


def did_you_mean(name: str, candidates: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest candidates. Empty when none is near."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in candidates}
    nearest = [f'"{by_lower[match]}"' for match in get_close_matches(name.lower(), by_lower)]
    return f" Did you mean {' or '.join(nearest)}?" if nearest else ""
