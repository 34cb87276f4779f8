"""Runs a program for a node: what it prints goes to the run's log, and nothing that it starts outlives it."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from dataflow.code.secrets import for_history
from dataflow.engine.tasks import say, scope
from dataflow.errors import DataflowError

LOGGED_LINES, LAST_LINES, LONGEST_LINE = 5_000, 20, 2_000
_IN_AN_ERROR = 5
_POLL_SECONDS = 0.05
# The program gets a process group. A watcher in it waits on a pipe from this process, and kills the group when the pipe
# closes, as it does however this process ends. The watcher is nobody's child, so killing a worker's tree spares it.
_WATCHED = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_running: dict[subprocess.Popen[bytes], str | None] = {}  # with the id of its run


class ProgramFailed(DataflowError):
    """A program could not start, or did not end with the status 0."""


def run_program(arguments: Sequence[str], folder: str, environment: Mapping[str, str] = {}) -> None:
    """Runs it in `folder`, with no input, and with `environment` added to this process's. Raises ProgramFailed.

    No shell reads the arguments. A node's `timeout` and Ctrl-C end the program, with all its children.
    """
    try:
        process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "dataflow", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env={**os.environ, **environment},
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ProgramFailed(f"{arguments[0]} cannot start: {error}.") from None
    with process:
        try:
            _running[process] = running.recipe.run_id if (running := scope.get()) else None
            last = _log(_lines(_output(process)))
        finally:
            _kill(process)
            _running.pop(process, None)
    if (status := process.returncode) != 0:
        how = f"exited with the status {status}" if status > 0 else f"was ended by the signal {-status}"
        raise ProgramFailed(f"{arguments[0]} {how}." + "".join(f"\n  {line}" for line in last[-_IN_AN_ERROR:]))


def end_programs(run_id: str) -> None:
    """Kills those that the run has started in this process."""
    for process, run in list(_running.items()):
        if run == run_id:
            _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _output(process: subprocess.Popen[bytes]) -> Iterator[bytes]:
    """Stops soon after the program does, even if a child that it left behind keeps the pipe open."""
    assert process.stdout
    pipe, deadline = select.poll(), None
    pipe.register(process.stdout, select.POLLIN)
    while deadline is None or time.monotonic() < deadline:
        if deadline is None and process.poll() is not None:
            _kill(process)
            deadline = time.monotonic() + 1
        if pipe.poll(_POLL_SECONDS * 1000):
            if not (data := os.read(process.stdout.fileno(), 1 << 20)):
                break
            yield data
    process.wait()


def _lines(chunks: Iterator[bytes]) -> Iterator[list[bytes]]:
    """Of a line that a progress meter redraws, only the last form is kept."""

    def shortened(line: bytes) -> bytes:
        return line[line.rfind(b"\r", 0, -1) + 1 :][: LONGEST_LINE * 8]

    rest = b""
    for chunk in chunks:
        *whole, rest = map(shortened, (rest + chunk).split(b"\n"))
        yield whole
    yield [rest] if rest else []


def _log(batches: Iterator[list[bytes]]) -> list[str]:
    """Logs the first lines as they come, and the last ones at the end. Returns the last ones."""
    last: deque[bytes] = deque(maxlen=LAST_LINES)
    count = 0
    for batch in batches:
        say(*_texts(batch[: max(0, LOGGED_LINES - count)]))
        count += len(batch)
        last.extend(batch)
    if count > LOGGED_LINES + LAST_LINES:
        say(f"… {count - LOGGED_LINES - LAST_LINES:,} lines are left out …")
    if count > LOGGED_LINES:
        say(*_texts(list(last)[LOGGED_LINES - count :]))
    return _texts(list(last))


def _texts(lines: list[bytes]) -> list[str]:
    """Secrets are masked before a line is cut, which could leave half of one."""
    texts = for_history(b"\n".join(lines).decode(errors="replace")).split("\n") if lines else []
    return [text.rstrip("\r").expandtabs().encode()[:LONGEST_LINE].decode(errors="ignore") for text in texts]
