"""Typed parameters: how they are declared, and how their values are read from text. No I/O."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import product
from typing import Any

from dataflow.errors import UsageError
from dataflow.records.values import as_utc, show

MOST_RUNS = 10_000  # of one backfill
_DAYS_AGO = {"today": 0, "yesterday": 1}
today: ContextVar[date | None] = ContextVar("today", default=None)  # a scheduled run sets the day of its tick
_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def _date(text: str) -> date:
    return (today.get() or date.today()) - timedelta(_DAYS_AGO[text]) if text in _DAYS_AGO else date.fromisoformat(text)


def _datetime(text: str) -> datetime:
    return as_utc(datetime.fromisoformat(str(_date(text)) if text in _DAYS_AGO else text)).astimezone(UTC)


def _float(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError
    return value


def _str(text: str) -> str:
    if b"\0" in text.encode():
        raise ValueError
    return text


_TYPES: dict[type, tuple[Callable[[str], Any], str]] = {
    str: (_str, "text with no NUL character"),
    int: (int, "a whole number"),
    float: (_float, "a finite number"),
    bool: (lambda text: _TRUTH[text.lower()], "true or false"),
    date: (_date, "a date such as 2016-05-02, today or yesterday"),
    datetime: (_datetime, "a time such as 2016-05-02T07:00:00+09:00"),
}
_BY_NAME = {kind.__name__: kind for kind in _TYPES}


@dataclass(frozen=True)
class Param:
    """A parameter of a node. One that is not `required` and has no `default` is None until it is given."""

    type: Any
    required: bool = False
    default: Any = None

    def __post_init__(self) -> None:
        if self.type not in list(_TYPES):
            raise UsageError(f"a Param's type is one of {', '.join(_BY_NAME)}, not {show(self.type)}.")
        if self.required and self.default is not None:
            raise UsageError("a required Param has no default. Leave one of them out.")
        if self.default is not None:
            self._parse("a Param's default", self.default)

    def stored(self) -> dict[str, Any]:
        """The default is kept as text, so that "today" means the day of each run."""
        return {"type": self.type.__name__, "required": bool(self.required), "default": as_text(self.default)}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Param:
        return cls(_BY_NAME[stored["type"]], stored["required"], stored["default"])

    def value(self, name: str, given: Any) -> Any:
        """The typed value of what was `given`, or of the default if that is None."""
        if given is None and self.required:
            raise missing(name)
        given = self.default if given is None else given
        return None if given is None else self._parse(f'the parameter "{name}"', given)

    def span(self, name: str, given: Any) -> Sequence[Any] | None:
        """Every value of a range such as "1..7", both ends included. None if `given` is no range."""
        if self.type not in (date, int) or not isinstance(given, str) or ".." not in given:
            return None
        first, last = (self.value(name, end) for end in given.split("..", 1))
        count = ((last - first).days if self.type is date else last - first) + 1
        if not 0 < count <= MOST_RUNS:
            raise UsageError(f'the range "{given}" must run forwards, over {MOST_RUNS:,} values at most.')
        return [first + (timedelta(step) if self.type is date else step) for step in range(count)]

    def _parse(self, what: str, given: Any) -> Any:
        parse, expected = _TYPES[self.type]
        with suppress(ValueError, KeyError, OverflowError):
            if isinstance(given, str) or self.type is not str:
                return parse(as_text(given))
        raise UsageError(f"{what} must be {expected}, not {show(given)}.")


def declared(node: Mapping[str, Any]) -> dict[str, Param]:
    """The parameters in a node's document."""
    return {name: Param.restored(stored) for name, stored in (node.get("params") or {}).items()}


def as_text(value: Any) -> Any:
    """The value as `-p` would take it. None stays None."""
    if value is None:
        return None
    return value.isoformat() if isinstance(value, date) else str(value).lower() if type(value) is bool else str(value)


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: as_text(value) for name, value in values.items() if value is not None}


def listed(texts: Mapping[str, str]) -> str:
    return " ".join(f"{name}:{text}" for name, text in texts.items())


def missing(name: str) -> UsageError:
    return UsageError(f'the parameter "{name}" is missing. Pass -p {name}:VALUE, or params={{"{name}": ...}}.')


def combinations(spans: Mapping[str, Sequence[Any]]) -> list[dict[str, str]]:
    """One value of each range, in every way. With no ranges, there is one way."""
    if math.prod(map(len, spans.values())) > MOST_RUNS:
        raise UsageError(f"these ranges ask for more than {MOST_RUNS:,} runs. Backfill them in parts.")
    return [as_texts(dict(zip(spans, values, strict=True))) for values in product(*spans.values())]
