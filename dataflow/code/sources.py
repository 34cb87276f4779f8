"""Records which parts of which files stand behind some code, and notices edits to them without running anything."""

from __future__ import annotations

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.util import resolve_name
from typing import TYPE_CHECKING, Any

from dataflow.code.bytecode import short_hash
from dataflow.code.imports import own_modules
from dataflow.code.outline import Outline, outline

if TYPE_CHECKING:
    from dataflow.code.statements import Statement

# file; hash, of its bytes; keys, into its outline; digest, of the code behind them; copied, if a stored copy runs
Source = dict[str, Any]
Place = tuple[str, str]  # a file and a key


def edited(sources: list[Source], cache: dict[Any, Any]) -> bool:
    """Whether the recorded code has been edited since. Calls that share `cache` read each file once."""
    return any(_is_edited(source, cache) for source in sources)


def unwatched(sources: Iterable[Source]) -> list[str]:
    """The files that were copied from and can no longer be read, so that no edit of that code would be noticed."""
    return sorted(file for file in {each["file"] for each in sources if each["copied"]} if not os.access(file, os.R_OK))


def read_outline(file: str) -> Outline | None:
    """The file as it is now, or None when it cannot be read or parsed."""
    text = _read(file)
    try:
        return None if text is None else outline(text)
    except (SyntaxError, ValueError):
        return None


def record(places: Iterable[Place], *, copied: bool) -> list[Source]:
    """The sources of the code at `places`, followed through imports into the user's other modules.

    A copy imports those modules afresh, so for it only what its stored values were computed from is followed.
    """
    modules = {getattr(sys.modules[name], "__file__", None): sys.modules[name] for name in own_modules()}
    keys: dict[str, set[str]] = defaultdict(set)
    starts = set(places)
    sources, pending = {}, set(starts)
    while pending:
        files = {file for file, _ in pending}
        for file, key in pending:
            keys[file].add(key)
        pending = set()
        for file in files:
            text = getattr(getattr(modules.get(file), "__loader__", None), "text", None)
            parsed = outline(text) if text else read_outline(file)
            if parsed is None:
                continue
            digest, statements = parsed.reach(sorted(keys[file]))
            sources[file] = {"file": file, "hash": _hash(parsed.text), "keys": sorted(keys[file]), "digest": digest}
            if copied and any(start == file for start, _ in starts):
                statements = _behind_values(parsed, statements)
            package = getattr(modules.get(file), "__package__", None) or sys.modules["__main__"].__package__
            pending |= {place for place in _imported(statements, package, modules) if place[1] not in keys[place[0]]}
    return [{**sources[file], "copied": copied} for file in sorted(sources)]


def _behind_values(parsed: Outline, statements: list[Statement]) -> list[Statement]:
    values = [each for each in statements if each.is_value and not isinstance(each.node, ast.Lambda)]
    return values + parsed.reach({name for each in values for name in each.uses})[1]


def _imported(statements: list[Statement], package: str | None, modules: dict[Any, Any]) -> Iterator[Place]:
    imports = [each for statement in statements for each in statement.imports]
    attributes = {name for statement in statements for name in statement.attributes} if imports else set()
    for module, name in imports:
        try:
            module = resolve_name(module, package)
        except ImportError:
            continue
        if name is None:
            yield from _members(module, attributes, modules)
            yield from _members(module.partition(".")[0], attributes, modules)
        elif name == "*" or f"{module}.{name}" not in sys.modules:
            if (file := getattr(sys.modules.get(module), "__file__", None)) and file in modules:
                yield file, name
        else:
            yield from _members(f"{module}.{name}", attributes, modules)


def _members(name: str, attributes: set[str], modules: dict[Any, Any]) -> Iterator[Place]:
    module = sys.modules.get(name)
    file = getattr(module, "__file__", None)
    if module is None or (file and file not in modules):
        return
    used = attributes & vars(module).keys()
    for each in used:
        yield from _members(f"{name}.{each}", attributes, modules)
    if file:
        yield from ((file, each) for each in used or {"*"})


def _is_edited(source: Source, cache: dict[Any, Any]) -> bool:
    file = source["file"]
    if file not in cache:
        cache[file] = _read(file)
    text = cache[file]
    if text is None:
        return not source["copied"]
    if _hash(text) == source["hash"]:
        return False
    try:
        return outline(text).reach(source["keys"])[0] != source["digest"]
    except (SyntaxError, ValueError):
        return True


_hash = lru_cache(maxsize=64)(short_hash)


def _read(file: str) -> bytes | None:
    try:
        with open(file, "rb") as stream:
            return stream.read()
    except OSError:
        return None
