"""Rails logs, as one record a request.

What a request takes depends only on the text after its `Started` line, so a file can be read in parts.
"""

from __future__ import annotations

import logging
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from dataflow.records.values import Record
from dataflow.stores.formats import text
from dataflow.stores.formats.packing import Source
from dataflow.stores.formats.rails_fields import LOGGER, STARTED, TAGS, request_record

log = logging.getLogger("dataflow")

WINDOW_CHARACTERS = 2**24  # nothing marks the end of a tagged request, as a backtrace may follow `Completed`
_prefix = re.compile(rf"(?:{LOGGER})?({TAGS})").fullmatch
# A line with a prefix, and those with none that follow it.
_messages = re.compile(rf"((?:{LOGGER})?({TAGS}).*\n(?:(?![\[\n]|[A-Z], \[).*\n|\n)*+)").findall


class _Request(NamedTuple):
    """One that others may interleave with."""

    started: re.Match[str]
    key: str  # its process and its tags
    position: int
    messages: list[str]


def read(source: Source, encoding: str | None = None) -> Iterator[Record]:
    """The requests that start in the source, in that order. Those still open at its end read on in the file."""
    waiting: deque[_Request] = deque()
    by_key: dict[str, _Request] = {}
    position = 0
    for started, key, stretch, is_own in _stretches(source, encoding):
        if waiting:
            by_key.pop(key, None)
            yield from _ended(waiting, by_key, position - WINDOW_CHARACTERS)
        if not waiting:
            if not is_own:
                return
            if not key:
                position += len(stretch)
                yield request_record(started, stretch, "")
                continue
        if is_own:
            waiting.append(request := _Request(started, key, position, [] if key else [stretch]))
            if key:
                by_key[key] = request
        _deal(stretch, by_key)
        position += len(stretch)
    yield from _ended(waiting, by_key, position)
    if not position and source.size and source.span is None:
        log.warning('%s: no line starts a request, as `Started GET "/" for ...` does.', source.path)


def _ended(waiting: deque[_Request], by_key: dict[str, _Request], too_old: int) -> Iterator[Record]:
    while waiting:
        started, key, position, messages = first = waiting[0]
        if by_key.get(key) is first:
            if position >= too_old:
                return
            del by_key[key]
        waiting.popleft()
        yield request_record(started, "".join(messages), key)


def _deal(stretch: str, by_key: dict[str, _Request]) -> None:
    """Gives each message to the requests whose key starts its own, which may have more tags, such as [ActiveJob]."""
    for message, process, tags in _messages(stretch):
        key = process + tags
        while key:
            if request := by_key.get(key):
                request.messages.append(message)
            key = key[: key.rfind("] [") + 2] if "] [" in key else process * (key != process)


def _stretches(source: Source, encoding: str | None) -> Iterator[tuple[re.Match[str], str, str, bool]]:
    """Each `Started` line, its key, the text up to the next one, and whether it lies in the source or after it."""
    blocks = chain(
        ((True, *each) for each in text.whole_lines(source, encoding)),
        ((False, *each) for rest in source.following() for each in text.whole_lines(rest, encoding)),
    )
    last: re.Match[str] | None = None
    held: list[str] = []
    last_key, last_is_own, last_line, length = "", True, 0, 0
    for is_own, number, block in blocks:
        at = 0
        for started in STARTED.finditer(block):
            key, start = "", started.start()
            if start and block[start - 1] != "\n":
                start = block.rfind("\n", 0, start) + 1
                if not (prefix := _prefix(block, start, started.start())):
                    continue
                key = "".join(prefix.groups(""))
            if last:
                yield last, last_key, "".join([*held, block[at:start]]) if held else block[at:start], last_is_own
            last, last_key, last_is_own, last_line, held, length, at = started, key, is_own, number, [], 0, start
        if last:
            held.append(block[at:])
            if (length := length + len(block) - at) > text.MAX_RECORD_CHARACTERS:
                raise text.too_long(last_line + last.string.count("\n", 0, last.start()))
        elif not is_own:
            return
    if last:
        yield last, last_key, "".join(held), last_is_own
