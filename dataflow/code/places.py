"""Tells users' code from installed libraries, and finds where a piece of it lives."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

Namespace = dict[str, Any]

_INSTALLED = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (
        os.path.dirname(os.__file__),
        os.path.dirname(os.path.dirname(__file__)),
        os.path.join(sys.prefix, "bin"),
    )
)
_DEEPEST_WRAPPING = 12


@cache
def is_installed(path: str) -> bool:
    """Whether a file or folder belongs to Python, to an installed library or to dataflow."""
    if path.startswith("<"):
        return path.startswith("<frozen")
    return _is_library(os.path.normpath(path)) or _is_library(os.path.realpath(path))  # which is slow


def _is_library(path: str) -> bool:
    return f"{path}/".startswith(_INSTALLED) or any(f"/{kind}-packages/" in f"{path}/" for kind in ("site", "dist"))


def is_own(module: object) -> bool:
    """Whether this is a module of the user's that can be imported again."""
    if not issubclass(type(module), ModuleType):
        return False
    namespace = object.__getattribute__(module, "__dict__")  # plain access would wake a lazy module
    if namespace.get("__spec__") is None or is_main(namespace):
        return False
    if file := namespace.get("__file__"):
        return not file.endswith((".so", ".pyd", ".pyc")) and not is_installed(file)
    with suppress(KeyError, TypeError):  # a namespace package looks for its parent in sys.modules
        folders = list(namespace.get("__path__", ()))
        return bool(folders) and not any(map(is_installed, folders))
    return False


def is_main(namespace: Namespace) -> bool:
    return namespace.get("__name__") in ("__main__", "__mp_main__")


def file_of(code: CodeType, namespace: Namespace) -> str | None:
    """The file that the code was written in. None for a prompt, a notebook cell or generated code."""
    # Python takes `__file__` from a script before the exit handlers run.
    file = namespace.get("__file__") or getattr(namespace.get("__loader__"), "path", None)
    if not file or file.startswith("<") or os.path.basename(file) != os.path.basename(code.co_filename):
        return None
    return os.path.abspath(file)


def root_of(module: str, file: str) -> str | None:
    """The folder from which `import module` finds `file`, if there is one."""
    stem = "/" + module.replace(".", "/")
    for ending in (f"{stem}.py", f"{stem}/__init__.py"):
        if file.endswith(ending):
            return file.removesuffix(ending) or "/"
    return None


def callers() -> Iterator[FrameType]:
    """The frames of users' code on this thread's stack, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not is_installed(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def is_node(obj: object) -> bool:
    return any(str(base.__module__).startswith("dataflow.") for base in type(obj).__mro__)


def exporter(obj: object) -> str | None:
    """The library that offers this method of a hidden instance as a function, as `random` does `choice`."""
    if not isinstance(obj, MethodType | BuiltinFunctionType) or isinstance(obj.__self__, ModuleType | None):
        return None
    name = type(obj.__self__).__module__
    home = sys.modules.get(name)
    return name if name != "__main__" and getattr(home, obj.__name__, None) is obj and not is_own(home) else None


def wrapped(obj: object) -> Any:
    """What a wrapper says that it wraps, or None."""
    try:
        return getattr(obj, "__wrapped__", None)
    except Exception:  # proxies raise what they like
        return None


def without_node(obj: Any) -> Any:
    """The function behind a decorated node; anything else as it is."""
    while is_node(obj) and wrapped(obj) is not None:
        obj = wrapped(obj)
    return obj


def layers(obj: Any, depth: int = _DEEPEST_WRAPPING) -> Iterator[Any]:
    """`obj` and the callables that it wraps, outermost first, also where a decorator left no `__wrapped__`."""
    yield obj
    if not depth or isinstance(obj, type):
        return
    if (inner := wrapped(obj)) is not None:
        yield from layers(inner, depth - 1)
        return
    held = closure(obj) if isinstance(obj, FunctionType) else getattr(obj, "__dict__", {})
    for value in filter(callable, held.values()):
        yield from layers(value, depth // 2)


def closure(function: FunctionType) -> Namespace:
    """The variables that a function has from enclosing functions."""
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            values[name] = cell.cell_contents
    return values


def attribute(module: object, qualname: str) -> Any:
    """What a dotted name means in a module, or None."""
    for name in qualname.split("."):
        module = getattr(module, name, None)
    return module
