"""`${...}`: a variable, a path into one, or a secret. Anything else would be JavaScript, and is refused."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dataflow.errors import UsageError, did_you_mean
from dataflow.records.limits import excess
from dataflow.workflows.dig.files import LARGEST_FILE_BYTES, MOST_CHARACTERS, Text, merge_into, merged

_TEMPLATE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_STEP = r"""\.(\w+)|\[(\d{1,9})\]|\['([^'\\]*)'\]|\["([^"\\]*)"\]"""
_PATH = re.compile(rf"[^\W\d]\w*(?:{_STEP})*")
_SECRET = re.compile(r"secret:([\w.-]+)")


class Secret(str):
    """Text with a secret in it."""


class Unknown(str):
    """Stands in, while a workflow is checked, for a value that only its run will give."""


UNKNOWN = Unknown("unknown")


class Filled(NamedTuple):
    """A template's value, and where the template starts in its text."""

    value: Any
    offset: int


class Variables:
    """What templates can name. `used` collects the names that they did."""

    def __init__(self, values: dict[str, Any], secret: Callable[[str], str]) -> None:
        self.values, self.used, self._secret = values, set[str](), secret
        self._filled = 0  # characters

    def add(self, layers: Iterable[dict[Any, Any]]) -> Variables:
        """Sets variables in order, each of which may use those before it, and any plain value of its own layer."""
        for layer in layers:
            self.values = merged(self.values, self.render(_plain(layer)))
            for name, raw in layer.items():
                merge_into(self.values, {str(name): self.render(raw)})
        return self

    def render(self, raw: Any) -> Any:
        """`raw` with its templates filled in. One that stands alone keeps its value's type."""
        if isinstance(raw, dict):
            return {str(key): self.render(value) for key, value in raw.items()}
        if isinstance(raw, list):
            return list(map(self.render, raw))
        if not isinstance(raw, Text):
            return raw
        pieces = self.pieces(raw)
        values = [piece.value if isinstance(piece, Filled) else piece for piece in pieces]
        text = "".join(map(as_text, values))
        if len(text) > LARGEST_FILE_BYTES:
            with raw.blamed():
                raise UsageError(f"the value is too long: {LARGEST_FILE_BYTES:,} characters is the most.")
        if len(values) == 1:
            return values[0]
        return Secret(text) if holds(values, Secret) else Unknown(text) if holds(values, Unknown) else text

    def pieces(self, text: Text) -> list[str | Filled]:
        """The text's own parts, and the value of each template between them."""
        return [piece for piece in self._pieces(text) if piece != ""]

    def _pieces(self, text: Text) -> Iterator[str | Filled]:
        done = 0
        for match in _TEMPLATE.finditer(text):
            yield text[done : match.start()]
            done = match.end()
            with text.blamed(match.start()):
                if match[1] is not None and not match[2]:
                    raise UsageError("a ${ is never closed. For those two characters themselves, write $${.")
                yield "${" if match[1] is None else Filled(self._counted(self._value(match[1].strip())), match.start())
        yield text[done:]

    def _counted(self, value: Any) -> Any:
        """Variables that each repeat the one before would soon fill the memory."""
        if problem := excess(value):
            raise UsageError(f"the value {problem}. Flatten it.")
        self._filled += len(as_text(value))
        if self._filled > MOST_CHARACTERS:
            raise UsageError(f"the templates make too much text: {MOST_CHARACTERS:,} characters is the most.")
        return value

    def _value(self, expression: str) -> Any:
        if secret := _SECRET.fullmatch(expression):
            return Secret(self._secret(secret[1]))
        if not _PATH.fullmatch(expression):
            raise UsageError(
                f"${{{expression}}} is JavaScript, which is not supported. "
                "A template is ${name}, ${a.b}, ${a[0]} or ${secret:name}."
            )
        steps = ["".join(groups) for groups in re.findall(_STEP, f".{expression}")]
        self.used.add(steps[0])
        value: Any = self.values
        for step in steps:
            if isinstance(value, Unknown):
                break
            if isinstance(value, list) and re.fullmatch("0|[1-9][0-9]{0,8}", step) and int(step) < len(value):
                value = value[int(step)]
                continue
            if not isinstance(value, dict) or step not in value:
                hint = did_you_mean(step, value if isinstance(value, dict) else ())
                raise UsageError(f'${{{expression}}}: "{step}" is not set.{hint or " Set it in _export, or with -p."}')
            value = value[step]
        return value


def _plain(layer: dict[Any, Any]) -> dict[Any, Any]:
    """The part that holds no template."""
    kept = {name: raw for name, raw in layer.items() if isinstance(raw, dict) or "${" not in as_text(raw)}
    return {name: _plain(raw) if isinstance(raw, dict) else raw for name, raw in kept.items()}


def as_text(value: Any) -> str:
    if isinstance(value, dict | list | bool):
        return json.dumps(value, default=str, ensure_ascii=False)
    return "" if value is None else str(value)


def holds(value: Any, kind: type) -> bool:
    if isinstance(value, dict | list):
        return any(holds(item, kind) for item in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, kind)


def public(value: Any) -> Any:
    """For a value that could reach the catalog or a log."""
    if holds(value, Secret):
        raise UsageError("a secret can go only to sh>, py> and _env, since here it could be stored or logged.")
    return value
