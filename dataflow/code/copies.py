"""Makes the stored copy of code that no import path leads to."""

from __future__ import annotations

import ast
import builtins
import io
import marshal
import os
import sys
from functools import cached_property, lru_cache, singledispatch
from importlib.machinery import SourceFileLoader
from importlib.util import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NewType

import cloudpickle

from dataflow.code import documents
from dataflow.code.bytecode import summarize
from dataflow.code.imports import fetch, fetch_function
from dataflow.code.outline import Outline
from dataflow.code.paths import ImportPath, bound_path
from dataflow.code.places import Namespace, closure, exporter, file_of, is_installed, is_main, is_own
from dataflow.code.secrets import leak
from dataflow.code.sources import Place, read_outline
from dataflow.errors import CodeError

LARGEST = 6 * 2**20  # a node may hold two copies, and its document holds 16 MB
_CACHED = type(lru_cache(len))


class Copier(cloudpickle.Pickler):
    """Pickles code that has an import path by that path, and other code by value, noting where it was written."""

    def __init__(self) -> None:
        self._stream = io.BytesIO()
        super().__init__(self._stream, protocol=5)
        self.places: set[Place] = set()
        self.imports: set[Place] = set()  # what the copy takes from modules by name
        self.held: list[tuple[str, Any]] = []  # variables and attributes, to name the one at fault
        self.missing: set[str] = set()  # globals that the file defines further down
        self.outdated: set[str] = set()  # files that were edited after this process read them
        self.typed = False  # whether some code comes from a prompt

    def copy(self, obj: object) -> bytes:
        self.dump(obj)
        return self._stream.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if obj is os.environ or obj is os.environb:
            return fetch, ("os", None, "environ" if obj is os.environ else "environb")
        if library := exporter(obj):  # a copy of `random.choice` would repeat its numbers in every run
            return fetch, (library, None, obj.__name__)
        if kind is _Reference:
            self.imports.add((obj.path.file, obj.path.qualname))
            return fetch, tuple(obj.path)
        if kind is CodeType:
            return marshal.loads, (marshal.dumps(obj, 2),)  # later formats vary with reference counts
        if kind is NewType:
            return NewType, (obj.__name__, obj.__supertype__)
        if kind is cached_property:
            return cached_property, (obj.func,), {"attrname": obj.attrname}
        if documents.is_field(obj):
            return documents.reduce_field(obj)
        if issubclass(kind, ModuleType) and is_own(obj):
            return fetch, (obj.__name__, getattr(obj, "__file__", None))
        if kind not in (FunctionType, _CACHED) and not issubclass(kind, type):
            return NotImplemented
        if path := bound_path(obj):
            return (fetch_function, tuple(path)) if path.file else NotImplemented
        if kind is _CACHED:
            return cache_again, (obj.__wrapped__, obj.cache_parameters())
        return self._function(obj) if kind is FunctionType else self._class(obj)

    def _function(self, function: FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        if code.co_qualname == "singledispatch.<locals>.wrapper":  # its cache of weak references does not pickle
            default, registry = vars(function)["__wrapped__"], dict(vars(function)["registry"])
            return singledispatch, (default,), registry, None, None, register_again
        if is_installed(code.co_filename) and not is_main(namespace):
            return super().reducer_override(function)
        reduced = self._dynamic_function_reduce(function)
        names = sorted(summarize(code).globals)
        values = {name: namespace[name] for name in names if name in namespace}
        self.held += [*values.items(), *closure(function).items(), *(function.__kwdefaults__ or {}).items()]
        self.held += zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        file = file_of(code, namespace)
        self.typed |= not file and is_main(namespace) and "__file__" not in namespace
        if file and (parsed := read_outline(file)):
            reduced[1][1]["__file__"] = file
            self.places |= {(file, key) for key in keys_of(code, parsed)}
            self.missing |= {n for n in names if n not in values and n in parsed.top.binders} - vars(builtins).keys()
            values = {name: _reference(name, value, namespace, parsed) for name, value in values.items()}
            # Another loader, such as pytest's, may have rewritten the code.
            if type(namespace.get("__loader__")) is SourceFileLoader and not _is_in(code, parsed.text):
                self.outdated.add(file)
        reduced[2][1]["__globals__"] = values
        return reduced

    def _class(self, cls: type) -> Any:
        module = sys.modules.get(cls.__module__)
        if module and (is_own(module) or is_main(vars(module))):
            self.held += [
                (f"{cls.__name__}.{name}", value) for name, value in documents.written_attributes(cls).items()
            ]
            file = getattr(module, "__file__", None) or getattr(module.__loader__, "path", None)
            if file and not is_installed(file):
                self.places.add((os.path.abspath(file), cls.__qualname__))
        if documents.is_document_class(cls):
            return documents.reduce_class(cls)
        reduced = super().reducer_override(cls)
        if reduced is NotImplemented or len(reduced) < 3:
            return reduced
        # With its tracking id, loading the copy in this process would overwrite the methods of the live class.
        return reduced[0], (*reduced[1][:-2], None, None), *reduced[2:]


def take_copy(obj: object, name: str, secrets: dict[str, str]) -> tuple[bytes, Copier]:
    """The copy, and the copier with its notes. Refuses what cannot or must not be stored."""
    copier = Copier()
    result = _attempt(copier, obj, secrets)
    if isinstance(result, bytes):
        return result, copier
    subject = "it"
    for variable, value in reversed(copier.held):
        is_code = isinstance(value, FunctionType | type)
        if not is_code and isinstance(fault := _attempt(Copier(), value, secrets), str):
            subject, result = f'its variable "{variable}"', fault
            break
    raise CodeError(f'the code "{name}" cannot be stored: {subject} {result}')


def cache_again(function: Any, parameters: dict[str, Any]) -> Any:
    """Stored copies call this by name."""
    return lru_cache(**parameters)(function)


def register_again(function: Any, registry: dict[type, Any]) -> None:
    """Stored copies call this by name."""
    for kind, implementation in registry.items():
        function.register(kind, implementation)


def keys_of(code: CodeType, parsed: Outline) -> list[str]:
    return parsed.lambdas_at(code.co_firstlineno) if code.co_name == "<lambda>" else [code.co_qualname]


def _attempt(copier: Copier, obj: object, secrets: dict[str, str]) -> bytes | str:
    """The copy, or what is wrong with it."""
    elsewhere = "inside the function, or move the function to a module."
    try:
        pickled = copier.copy(obj)
    except Exception as error:
        return f"cannot be pickled ({error}). Create that value {elsewhere}"
    if where := leak(pickled, secrets):
        return f'holds {where}. Call dataflow.secret("name") inside the function instead.'
    if len(pickled) > LARGEST:
        size = f"takes {len(pickled) / 2**20:.1f} MB, and the limit is {LARGEST // 2**20} MB"
        return f"{size}. Keep the data in a data node, read it {elsewhere}"
    return pickled


class _Reference:
    def __init__(self, path: ImportPath) -> None:
        self.path = path


def _reference(name: str, value: object, namespace: Namespace, parsed: Outline) -> object:
    """For a global from `from module import name`, that import again, so that edits of the module take effect."""
    for statement in parsed.top.writers.get(name) or parsed.top.writers.get("*", []):
        if isinstance(statement.node, ast.ImportFrom) and len(parsed.top.writers.get(name, ())) < 2:
            source, member = statement.imports[0]
            member = name if member == "*" else member or ""
            module: Any = sys.modules.get(resolve_name(source, namespace.get("__package__") or "_"))
            if is_own(module) and not isinstance(value, ModuleType) and vars(module).get(member, module) is value:
                return _Reference(ImportPath(module.__name__, module.__file__, member))
    return value


def _is_in(code: CodeType, text: bytes) -> bool:
    candidates = _compiled(text).get(code.co_qualname, {})
    if code in candidates:
        return True
    return summarize(code).digest in (summarize(candidate).digest for candidate in candidates)


@lru_cache(maxsize=16)
def _compiled(text: bytes) -> dict[str, dict[CodeType, None]]:
    found: dict[str, dict[CodeType, None]] = {}
    pending = [compile(text, "<file>", "exec", dont_inherit=True)]
    for code in pending:
        found.setdefault(code.co_qualname, {})[code] = None
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return found
