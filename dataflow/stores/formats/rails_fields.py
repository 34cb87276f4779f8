"""The fields of one Rails request."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from functools import lru_cache

from dataflow.records.values import Record

LOGGER = r"[A-Z], \[[^\]\n#]*#([0-9]+)\] +[A-Z]+ -- [^:\n]*: ?"  # Ruby's own formatter; it captures the process id
# These repeats are bounded, or a line that holds little else would be searched again from each place in it.
TAGS = r"(?:\[[^\]\n]*+\] ){0,50}"
STARTED = re.compile(r'Started ([A-Z-]++) "([^"\n]*+(?:"[^"\n]*+){0,30}?)" for ([^ \n]*+) at (.*)')

_NUMBER = r"([0-9]++\.?+[0-9]*+)"
# These start with a literal, which is searched for many times faster than the start of a line is.
_processing = re.compile(r"Processing by ([^ \n#]++)#([^ \n]++)(?: as (.+))?").search
_completed = re.compile(
    rf"Completed ([0-9]{{3}}).{{0,40}}? in {_NUMBER}ms"
    rf"(?: \((?:Views: {_NUMBER}ms)?(?: \| )?(?:ActiveRecord: {_NUMBER}ms)?)?"
).search
_raised = re.compile(rf"\n(?:{LOGGER})?{TAGS}([A-Z][\w:]*+) \((?:.*\):|[^)\n]*)$", re.MULTILINE).search
_is_prefix = re.compile(rf"(?:{LOGGER})?{TAGS} *").fullmatch


def request_record(started: re.Match[str], text: str, key: str) -> Record:
    """Where an error page adds a second `Processing` and `Completed`, the first of each are the request's own."""
    method, path, ip, time = started.groups()
    processing = _processing(text)
    while processing and text[processing.start() - 1] != "\n" and not _starts_message(processing):
        processing = _processing(text, _next_line(processing))
    completed = _completed(text)
    while completed and text[completed.start() - 1] != "\n" and not _starts_message(completed):
        completed = _completed(text, _next_line(completed))
    controller, action, format = processing.groups() if processing else (None, None, None)
    status, duration, views, database = completed.groups() if completed else (None, None, None, None)
    raised = _raised(text) if (not status or status >= "400") and "):" in text else None
    return {
        "time": _time(time),
        "method": method,
        "path": path,
        "ip": ip,
        "controller": controller,
        "action": action,
        "format": format,
        "status": status and int(status),
        "duration_ms": duration and float(duration),
        "views_ms": views and float(views),
        "db_ms": database and float(database),
        "error": raised and raised[2],
        "tags": key[key.index("[") + 1 : -2].split("] [") if "[" in key else [],
        "text": text.rstrip(),
    }


def _next_line(found: re.Match[str]) -> int:
    return found.string.find("\n", found.end()) + 1 or len(found.string)


def _starts_message(found: re.Match[str]) -> bool:
    """False for the same words inside a line, as in a request's parameters."""
    text, at = found.string, found.start()
    return bool(_is_prefix(text, text.rfind("\n", 0, at) + 1, at))


@lru_cache(256)
def _time(text: str) -> datetime | None:
    text = text.strip().replace("UTC", "+0000")
    try:
        if text[19:21] in (" +", " -"):
            return datetime.fromisoformat(text[:19] + text[20:]).astimezone(UTC)
        return datetime.strptime(text, "%a %b %d %H:%M:%S %z %Y").astimezone(UTC)  # Ruby 1.8
    except (ValueError, OverflowError):
        return None
