"""Turns a live function or class into what a node's document stores."""

from __future__ import annotations

import os
import sys
from functools import partial
from types import FunctionType
from typing import Any

from dataflow.code.paths import bound_path, decorated_path
from dataflow.code.places import callers, file_of, is_installed, layers, root_of, without_node
from dataflow.code.secrets import known_secrets, masked
from dataflow.code.sources import Place, read_outline, record

# Always: name, source, folder, roots, file, and origin: "module", "script", "prompt" or "closure" (a module's copy).
# By import path: module, qualname, decorated. As a copy: copy, python, sources, imports, missing.
Code = dict[str, Any]

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_LONGEST_SOURCE = 100_000


def capture(obj: Any) -> Code:
    """The stored form of a callable or a class: its import path where it has one, else a copy."""
    obj = without_node(obj)
    secrets = known_secrets()
    decorated = decorated_path(obj)
    path = decorated or bound_path(obj)
    roots = [os.path.abspath(entry) for entry in map(str, sys.path)]
    if path and path.file:
        roots.insert(0, root_of(path.module, path.file) or os.path.dirname(path.file))
    code: Code = {
        "name": path.qualname if path else _name(obj),
        "folder": os.getcwd(),
        "roots": [root for root in dict.fromkeys(roots) if not is_installed(root) and os.path.isdir(root)],
    }
    if path:
        parsed = read_outline(path.file) if path.file else None
        source = parsed and parsed.source(path.qualname)
        code |= {"origin": "module", **path._asdict(), "decorated": bool(decorated)}
    else:
        source = _source(obj)
        code |= _copy(obj, code["name"], secrets, _call_sites(obj))
    return {**code, "source": masked(source, secrets)[:_LONGEST_SOURCE] if source else None}


def retake(code: Code, obj: Any) -> Code:
    """`code` with a new copy of the live `obj` and today's globals. Code that has an import path comes back as it is.

    A script or module goes on after it defines a node, so the first copy lacks what stands further down, and
    `code["missing"]` names it. Such a copy does not load: take it again, at the latest when the process exits.
    Call this outside `Loader.inside`, where the modules that `obj` uses are put away.
    """
    if "copy" not in code:
        return code
    taken = _copy(without_node(obj), code["name"], known_secrets(), set())
    # The first record of a file stands: the file may have been edited since this process read it.
    known = {source["file"] for source in code["sources"]}
    sources = code["sources"] + [source for source in taken["sources"] if source["file"] not in known]
    return {**code, "copy": taken["copy"], "imports": taken["imports"], "sources": sources, "missing": []}


def defining_file() -> str | None:
    """The user's file whose code is calling dataflow. None at a prompt or in a notebook."""
    frame = next(callers(), None)
    return frame and file_of(frame.f_code, frame.f_globals)


def _copy(obj: Any, name: str, secrets: dict[str, str], call_sites: set[Place]) -> Code:
    from dataflow.code.copies import take_copy

    pickled, copier = take_copy(obj, name, secrets)
    sources = record(copier.places | call_sites, copied=True)
    for source in sources:
        if source["file"] in copier.outdated:
            source.update(hash="", digest="")
    file, script = defining_file(), getattr(sys.modules["__main__"], "__file__", None)
    script = script and os.path.abspath(script)
    if script and (script == file or any(script == place[0] for place in copier.places)):
        origin, file = "script", script
    else:
        origin = "closure" if file and not copier.typed else "prompt"
    notes = {"python": PYTHON, "sources": sources, "missing": sorted(copier.missing)}
    return {"origin": origin, "file": file, "copy": pickled, "imports": sorted(map(list, copier.imports)), **notes}


def _call_sites(obj: Any) -> set[Place]:
    """The arguments of the calls in progress, since `scale(2)` is as much a closure's code as its `def` is."""
    if isinstance(obj, type):
        if "<locals>" not in obj.__qualname__:
            return set()
    elif isinstance(obj, FunctionType):
        has_defaults = obj.__defaults__ or obj.__kwdefaults__
        if not obj.__closure__ and not (has_defaults and "<locals>" in obj.__qualname__):
            return set()
    places = set()
    for frame in callers():
        if (file := file_of(frame.f_code, frame.f_globals)) and (parsed := read_outline(file)):
            places |= {(file, key) for key in parsed.arguments_at(frame.f_lineno)}
        if frame.f_code.co_name == "<module>":
            break
    return places


def _name(obj: Any) -> str:
    return _name(obj.func) if isinstance(obj, partial) else str(getattr(obj, "__name__", type(obj).__name__))


def _source(obj: Any) -> str | None:
    import inspect

    from dataflow.code.copies import keys_of

    while isinstance(obj, partial):
        obj = obj.func
    obj = getattr(obj, "__func__", obj)
    obj = next((each for each in layers(obj) if not hasattr(each, "__wrapped__")), obj)
    if isinstance(obj, FunctionType):
        if (file := file_of(obj.__code__, obj.__globals__)) and (parsed := read_outline(file)):
            return next(map(parsed.source, keys_of(obj.__code__, parsed)), None)
    else:
        obj = obj if isinstance(obj, type) else type(obj)
        module = sys.modules.get(obj.__module__)
        file = getattr(module, "__file__", None)
        parsed = read_outline(file) if file and not is_installed(file) else None
        return parsed.source(obj.__qualname__) if parsed else None
    try:
        return inspect.getsource(obj)  # a notebook keeps its cells in linecache
    except (OSError, SyntaxError):
        return None
