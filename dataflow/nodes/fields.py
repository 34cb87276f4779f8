"""Kinds of option that mongoengine lacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from mongoengine.base import BaseField

from dataflow.code.capture import Code
from dataflow.code.loader import Loader
from dataflow.errors import UsageError

Paths = str | Sequence[str]
Seconds = timedelta | float
Function = Callable[..., Any]


class ValueField(BaseField):
    """Any value that a record can hold, saved as it is. `check` raises UsageError for a wrong one."""

    def __init__(self, check: Callable[[Any], Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._check = check

    def validate(self, value: Any, clean: bool = True) -> None:
        if self._check:
            self._check(value)


class PathsField(BaseField):
    """A field path, or a list of them."""

    def validate(self, value: Any, clean: bool = True) -> None:
        if not isinstance(value, str | list | tuple) or not all(isinstance(path, str) and path for path in value):
            self.error("it must be a field path or a list of them")


class SecondsField(BaseField):
    """A span of time: a timedelta, or a number of seconds, which is how it reads back."""

    def to_mongo(self, value: Any) -> Any:
        return value.total_seconds() if isinstance(value, timedelta) else value

    def validate(self, value: Any, clean: bool = True) -> None:
        seconds = self.to_mongo(value)
        if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
            self.error("it must be a timedelta or a number of seconds, above zero")


class Stored(NamedTuple):
    """Code that the catalog holds and that this process has not loaded."""

    code: Code


class CodeField(BaseField):
    """A function. Looking a node up loads no code: that happens when this option is first read."""

    def __get__(self, instance: Any, owner: type) -> Any:
        value = super().__get__(instance, owner)
        return Loader().load(value.code) if isinstance(value, Stored) else value

    def validate(self, value: Any, clean: bool = True) -> None:
        if not callable(value) and not isinstance(value, Stored):
            raise UsageError(f'"{self.name}" must be a function, not {value!r}.')


def listed(paths: Any) -> list[str]:
    return [paths] if isinstance(paths, str) else list(paths)
