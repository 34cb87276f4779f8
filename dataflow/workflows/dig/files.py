"""Reads a project's files, so that each piece of text knows its file and line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from dataflow.errors import DataflowError, UsageError, about

LARGEST_FILE_BYTES = 1_000_000
DEEPEST = 60
MOST_CHARACTERS = 10_000_000  # with each alias, include or template spelt out
_MOST_VALUES = 100_000
_PARSING = 4  # what a character of a file counts for, as parsing it costs more than copying it
_INCLUDE, _STANDARD = "!include", "tag:yaml.org,2002:"
_NUMBER = re.compile(r"-?(0|[1-9]\d{,17})(\.\d+)?")  # 007 and 1_0 stay text


class Text(str):
    """Text as a file has it. Only this kind of text is a template, so a value is never read as one."""

    file: str
    line: int

    @classmethod
    def of(cls, text: str, file: str, line: int) -> Self:
        made = cls(text)
        made.file, made.line = file, line
        return made

    @contextmanager
    def blamed(self, offset: int = 0) -> Iterator[None]:
        """Names the file, and the line of that offset, in any error from the block."""
        try:
            yield
        except DataflowError:
            with about(f"{self.file}, line {self.line + self.count(chr(10), 0, offset)}"):
                raise


class Files:
    """The files under a project's folder. `used` holds the names of those that were read."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.used: set[str] = set()
        self._values = self._characters = 0

    def has(self, path: Path) -> bool:
        return (self.root / path).is_file()

    def text(self, path: Path) -> Text:
        """`path` is relative to the project."""
        try:
            full = (self.root / path).resolve()
            if not full.is_relative_to(self.root):
                raise UsageError(f"{path} lies outside the project. Copy it into the project's folder.")
            if not full.is_file():
                raise UsageError(f"the project has no file {path}.")
            if full.stat().st_size > LARGEST_FILE_BYTES:
                raise UsageError(f"{path} is too large: {LARGEST_FILE_BYTES:,} bytes is the most.")
            text = Text.of(full.read_text("utf-8-sig"), str(full.relative_to(self.root)), 1)
        except (OSError, ValueError, RuntimeError) as error:
            raise UsageError(f"cannot read {path} as UTF-8 text: {getattr(error, 'strerror', error)}.") from None
        self.used.add(text.file)
        return text

    def document(self, path: Path) -> dict[Any, Any]:
        """A `.dig` file with all that it includes."""
        self._values = self._characters = 0
        found = self._yaml(path, ())
        if not isinstance(found, dict):
            raise UsageError(f"{path}, line 1: a workflow is a mapping, with a key such as +load for each task.")
        return found

    def _yaml(self, path: Path, within: tuple[str, ...]) -> Any:
        text = self.text(path)
        if text.file in within:
            raise UsageError(f"{text.file} includes itself.")
        self._count(text, _PARSING)
        yaml = YAML(typ="safe", pure=True)
        yaml.composer.warn_double_anchors = False  # YAML allows them: the later one wins
        try:
            node = yaml.compose(str(text))
        except (YAMLError, RecursionError, ValueError, OverflowError, AssertionError) as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", "it cannot be read")
            with text.blamed(mark.index if mark else 0):
                raise UsageError(f"this is not YAML: {problem}.") from None
        return {} if node is None else self._value(node, (*within, text.file))

    def _value(self, node: Node, within: tuple[str, ...]) -> Any:
        """`within` names the file of each enclosing value."""
        self._values += 1
        is_block = getattr(node, "style", None) in ("|", ">")
        scalar = node.value if isinstance(node.value, str) else ""
        text, inner = Text.of(scalar, within[-1], node.start_mark.line + 1 + is_block), (*within, within[-1])
        with text.blamed():
            if len(within) > DEEPEST or self._values > _MOST_VALUES:
                raise UsageError(f"a workflow has at most {_MOST_VALUES:,} values, nested {DEEPEST} deep.")
            self._count(text)
            if node.tag == _INCLUDE:
                return self._yaml(Path(within[-1]).parent / text, within)
            kind = str(node.tag).removeprefix(_STANDARD)
            if kind not in ("map", "seq", "str", "int", "float", "bool", "null", "timestamp", "value"):
                raise UsageError(f"YAML's {'<<' if kind == 'merge' else node.tag} is not supported. Use {_INCLUDE}.")
            if isinstance(node, MappingNode):
                return self._mapping(node, inner)
        if isinstance(node, SequenceNode):
            return [self._value(item, inner) for item in node.value]
        if kind in ("int", "float") and (number := _NUMBER.fullmatch(text)):
            value = float(text) if number[2] else int(text)
            return value if str(value) == text else text  # a version such as 1.10 keeps its zero
        return text.lower() == "true" if kind == "bool" else None if kind == "null" else text

    def _count(self, text: str, weight: int = 1) -> None:
        self._characters += weight * len(text)
        if self._characters > MOST_CHARACTERS:
            raise UsageError("its aliases and includes make the workflow too long. Repeat less, or split it.")

    def _mapping(self, node: MappingNode, within: tuple[str, ...]) -> dict[Text, Any]:
        found: dict[Text, Any] = {}
        own: set[str] = set()
        for key, value in node.value:
            name = Text.of(key.value if isinstance(key.value, str) else "", within[-1], key.start_mark.line + 1)
            with name.blamed():
                self._count(name)
                if key.tag == _INCLUDE:
                    included = self._yaml(Path(within[-1]).parent / str(self._value(value, within)), within)
                    if not isinstance(included, dict):
                        raise UsageError("the included file must hold a mapping.")
                elif not isinstance(key.value, str) or name in own:
                    raise UsageError(f'"{name}" is given twice.' if name in own else "a key must be text.")
                else:
                    own.add(name)
                    included = {name: self._value(key if name == "<<" else value, within)}
                if twice := [each for each in included if each in found and each.startswith("+")]:
                    raise UsageError(f'the task "{twice[0]}" is given twice.')
                merge_into(found, included)
        return found


def merged(outer: dict[Any, Any], inner: dict[Any, Any]) -> dict[Any, Any]:
    """Maps merge, and inner values win."""
    return merge_into(dict(outer), inner)


def merge_into(outer: dict[Any, Any], inner: dict[Any, Any]) -> dict[Any, Any]:
    for key, value in inner.items():
        both = isinstance(value, dict) and isinstance(outer.get(key), dict)
        outer[key] = merged(outer[key], value) if both else value
    return outer
