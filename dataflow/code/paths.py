"""Finds the import path of a function or class, where one leads back to it."""

from __future__ import annotations

import os
import sys
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

from dataflow.code.places import attribute, callers, is_main, is_node, is_own, layers, without_node, wrapped
from dataflow.code.sources import read_outline


class ImportPath(NamedTuple):
    module: str
    file: str | None  # None in an installed library
    qualname: str


def bound_path(obj: Any) -> ImportPath | None:
    """The path under which a module holds `obj` now, and will hold it when imported again."""
    name, qualname = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None)
    if not isinstance(name, str) or not isinstance(qualname, str) or name not in sys.modules:
        return None
    module = sys.modules[name]
    if is_main(vars(module)) or module.__spec__ is None or without_node(attribute(module, qualname)) is not obj:
        return None
    if not is_own(module):
        return ImportPath(name, None, qualname)
    parsed = read_outline(module.__file__ or "")
    if parsed and parsed.definition(qualname.partition(".")[0]):
        return ImportPath(name, os.path.abspath(module.__file__ or ""), qualname)
    return None


def decorated_path(obj: Any) -> ImportPath | None:
    """The path that `obj` is about to get, when a module is applying a decorator to it."""
    for frame in islice(callers(), 1):
        module = sys.modules.get(frame.f_globals.get("__name__", ""))
        if frame.f_code.co_name != "<module>" or not is_own(module) or vars(module) is not frame.f_globals:
            return None
        file = os.path.abspath(frame.f_globals["__file__"])
        parsed = read_outline(file)
        for layer in layers(obj):
            if parsed and isinstance(layer, FunctionType) and layer.__globals__ is frame.f_globals:
                node = parsed.definition(layer.__code__.co_qualname)
                if node and layer.__code__.co_firstlineno <= frame.f_lineno <= node.lineno:
                    return ImportPath(frame.f_globals["__name__"], file, node.name)
    return None


def as_passed(value: Any, name: str) -> Any:
    """What the node's decorator was given, from the module's `value` for that name."""
    for layer in layers(value):
        if is_node(layer) and any(getattr(each, "__name__", None) == name for each in layers(wrapped(layer))):
            return without_node(layer)
    return without_node(value)
