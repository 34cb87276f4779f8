"""Sends lines to tables in large loads, while the caller makes the next ones."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from dataflow.stores.senders import Senders
from dataflow.stores.sql.session import Session

_FULL_CHARACTERS = 3_000_000  # each load costs some round trips and a commit
_TURN_SECONDS = 0.0002


class Loader:
    """The session is the sender's from `add` until `flush` returns."""

    def __init__(self, session: Session, sender: Senders) -> None:
        self._session, self._sender = session, sender
        self._into: tuple[str, Sequence[str]] = "", ()
        self._lines: list[str] = []
        self._size = 0
        self._sending: Future[None] | None = None

    def add(self, path: str, names: Sequence[str], lines: list[str]) -> None:
        if self._into != (path, names):
            self._send()
        self._into = path, names
        self._lines += lines
        self._size += sum(map(len, lines))
        if self._size >= _FULL_CHARACTERS:
            self._send()

    def flush(self) -> None:
        self._send()
        self._wait()

    def _send(self) -> None:
        if self._lines:
            self._wait()
            restore = _quicken_turns()
            self._sending = self._sender.submit(self._session.load, *self._into, self._lines)
            self._sending.add_done_callback(lambda _: restore())
            self._lines, self._size = [], 0

    def _wait(self) -> None:
        if self._sending:
            self._sending.result()


def _quicken_turns() -> Callable[[], None]:
    """The driver feeds its socket from Python, and after each wait would sit out 5 ms of the caller's turn.

    Gives what undoes it.
    """
    if (before := sys.getswitchinterval()) < 2 * _TURN_SECONDS:  # another loader will undo it
        return lambda: None
    sys.setswitchinterval(_TURN_SECONDS)
    return lambda: sys.setswitchinterval(before)
