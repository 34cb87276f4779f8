"""`{day:%Y%m%d}` in a path or a command. Other braces are text, as in `${HOME}` and `{print $1}`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from dataflow.engine.params import as_text, missing
from dataflow.errors import UsageError
from dataflow.records.values import show

_INSIDE = r"(?P<name>[A-Za-z_]\w*(?:\[\d+\])?)(?::(?P<format>%[^{}]*|[^{}\s]+))?"
_PLACEHOLDER = re.compile(rf"(?<!\$)(?P<doubled>\{{)?\{{{_INSIDE}\}}(?(doubled)\}})")
_PLAIN = re.compile(r"(?:[\w.:/@+]|-(?!-)|(?<=\d) (?=\d))*")


def every(template: str) -> list[re.Match[str]]:
    return [found for found in _PLACEHOLDER.finditer(template) if not found["doubled"]]


def names(template: str) -> list[str]:
    return [found["name"] for found in every(template)]


def whole(template: str) -> re.Match[str] | None:
    """The placeholder, if the template is nothing else."""
    return _PLACEHOLDER.fullmatch(template) if names(template) else None


def fill(template: str, text_of: Callable[[re.Match[str]], str]) -> str:
    """Fills each placeholder once, so that a value is never read as one. `{{day}}` becomes `{day}`."""
    return _PLACEHOLDER.sub(lambda found: found[0][1:-1] if found["doubled"] else text_of(found), template)


def formatted(found: re.Match[str], values: Mapping[str, Any]) -> str:
    if (value := values[found["name"]]) is None:
        raise missing(found["name"])
    try:
        if not isinstance(value, date) and re.search(r"\d{5}", found["format"] or ""):  # a width that fills the memory
            raise ValueError
        return format(value, found["format"]) if found["format"] else as_text(value)
    except (ValueError, OverflowError):
        raise UsageError(f"{found[0]} is no format for {show(value)}. Check the parameter's type.") from None


def require_plain(what: str, text: str, reader: str) -> None:
    """No quoting suits every language, so only a word, a number or a time goes into code. It may be a secret."""
    if not _PLAIN.fullmatch(text):
        raise UsageError(
            f"{reader} would run {what} as code, so its value can hold only letters, digits and . : / @ + - _. "
            "Pass it to that code as an argument of its own."
        )


def fill_path(template: str, values: Mapping[str, Any]) -> str:
    """A relative path. A value stays within one name, and is never a wildcard."""

    def text_of(found: re.Match[str]) -> str:
        value = values[found["name"]]
        if isinstance(value, str) and (not value or set(value) & set("/*?[")):
            raise UsageError(
                f'the parameter "{found["name"]}" is part of a path, so it cannot be empty or hold any of / * ? [, '
                f"as {show(value)} does."
            )
        return formatted(found, values)

    path = fill(template, text_of)
    if {".", ".."} & set(path.split("/")):
        raise UsageError(f"its parameters would make its path {show(path)}, which leaves its folder. Change them.")
    return path
