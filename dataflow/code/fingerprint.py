"""A digest of a live object and of all the user's code and values that it reaches."""

from __future__ import annotations

import copyreg
import marshal
import os
import pickle
import sys
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from dataflow.code import documents
from dataflow.code.bytecode import Summary, short_hash, summarize
from dataflow.code.imports import would_be_own
from dataflow.code.places import (
    Namespace,
    attribute,
    closure,
    exporter,
    file_of,
    is_installed,
    is_node,
    is_own,
    wrapped,
)

_SCALARS = {type(None), bool, int, float, complex, str, type(...)}
_CONTAINERS = {tuple, list, dict, set, frozenset}
_VIEWS: set[type] = {type({}.keys()), type({}.values()), type({}.items())}
_HANDLES = {"logging", "threading", "queue", "socket", "ssl", "concurrent", "multiprocessing", "asyncio", "weakref"}
_CLASS_NOISE = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__slotnames__", "__firstlineno__", "_abc_impl"),
    *("__static_attributes__", "__pydantic_core_schema__", "__pydantic_parent_namespace__"),
    *("__pydantic_validator__", "__pydantic_serializer__", "__pydantic_setattr_handlers__", "__signature__"),
}
_DEEPEST_INLINE = 30
_LONG = 20


class Description:
    """One object as text, in which each object that it refers to is a gap, filled from `children`."""

    def __init__(self, obj: object) -> None:
        self.obj = obj  # held, so that its id is not used again
        self.digest = ""
        self.children: list[Any] = []
        self.places: list[tuple[str, str]] = []  # the files and top-level names that it comes from
        self.opaque = False


class Fingerprinter:
    """Describes each object once, so that what a thousand nodes share is read once."""

    def __init__(self) -> None:
        self._described: dict[int, Description] = {}

    def walk(self, root: object) -> tuple[str, list[Description]]:
        """The digest of `root`, and all that it reaches."""
        reached, numbers, text = [self._describe(root)], {id(root): 0}, []
        for description in reached:
            for child in description.children:
                if id(child) not in numbers:
                    numbers[id(child)] = len(reached)
                    reached.append(self._describe(child))
            text.append((description.digest, [numbers[id(child)] for child in description.children]))
        return short_hash(repr(text).encode()), reached

    def _describe(self, obj: object) -> Description:
        if id(obj) not in self._described:
            description = self._described[id(obj)] = Description(obj)
            text = self._text(_parts(obj, description), description.children, {})
            description.digest = short_hash(text.encode())
        return self._described[id(obj)]

    def _text(self, value: Any, children: list[Any], seen: dict[int, int], depth: int = 0) -> str:
        kind = type(value)
        if kind in _SCALARS:
            return hex(value) if kind is int else ascii(value)
        if kind in (bytes, bytearray):
            return f"b{short_hash(value)}"
        if kind not in _CONTAINERS or depth > _DEEPEST_INLINE:
            children.append(value.value if kind is _Shared else value)
            return "_"
        if not value:
            return kind.__name__
        if kind in (list, dict):
            if id(value) in seen:
                return f"^{seen[id(value)]}"
            seen[id(value)] = len(seen)
        items = (tuple(value), tuple(value.values())) if kind is dict else value
        if kind in (set, frozenset):
            items = sorted(value, key=self._rank)
        if len(items) > _LONG and _SCALARS.issuperset(map(type, items)):
            return kind.__name__ + short_hash(marshal.dumps(items, 2))  # later formats vary with reference counts
        return f"{kind.__name__}({','.join([self._text(item, children, seen, depth + 1) for item in items])})"

    def _rank(self, member: object) -> tuple[str, list[str]]:
        """An order for the members of a set that does not depend on hashes."""
        children: list[Any] = []
        return self._text(member, children, {}), [self._describe(child).digest for child in children]


class _Shared:
    """Marks a global container, which is described once however many functions use it."""

    def __init__(self, value: object) -> None:
        self.value = value


def _parts(obj: Any, description: Description) -> Any:
    """What decides how `obj` behaves."""
    kind = type(obj)
    if kind in _CONTAINERS:
        return obj
    if kind is FunctionType:
        return _function_parts(obj, description)
    if issubclass(kind, type):
        return _class_parts(obj, description)
    if issubclass(kind, ModuleType):
        if not is_own(obj):
            return obj.__name__
        description.places += [(obj.__file__, "*")] if vars(obj).get("__file__") else []
        return _members(vars(obj))
    if kind is CodeType:
        return summarize(obj).digest
    if kind in (MethodType, BuiltinFunctionType) and not isinstance(obj.__self__, ModuleType | None):
        if library := exporter(obj):
            return library, obj.__name__
        return getattr(obj, "__func__", obj.__name__), obj.__self__
    if kind in (staticmethod, classmethod):
        return kind, obj.__func__
    if issubclass(kind, property):
        return kind, obj.fget, obj.fset, obj.fdel
    if issubclass(kind, cached_property):
        return kind, obj.func
    if issubclass(kind, Enum):
        return kind, obj.name, obj.value
    if issubclass(kind, set | frozenset):
        return kind, set(obj), getattr(obj, "__dict__", None)
    if kind is MappingProxyType or kind in _VIEWS:
        return kind, dict(obj) if kind is MappingProxyType else list(obj)
    if documents.is_field(obj):
        return kind, sorted(documents.field_state(obj).items())
    if obj is os.environ or str(kind.__module__).partition(".")[0] in _HANDLES:
        return kind
    try:
        return _reduced(obj)
    except Exception:
        description.opaque = True
        return kind, wrapped(obj), getattr(obj, "__dict__", None) if not _is_library_class(kind) else None


def _reduced(obj: Any) -> Any:
    kind = type(obj)
    package = str(kind.__module__).partition(".")[0]
    if package not in sys.stdlib_module_names and _is_library_class(kind) and not is_node(obj):
        _Probe(SimpleNamespace(write=id), 5).dump(obj)  # a client's insides differ from run to run
    reducer = copyreg.dispatch_table.get(kind)
    reduced: Any = reducer(obj) if reducer else obj.__reduce_ex__(4)
    if isinstance(reduced, str):
        inner = wrapped(obj)
        return kind, (str(getattr(obj, "__module__", "")), reduced) if inner is None else inner
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


class _Probe(pickle.Pickler):
    """Fails on an object that holds a lock, a socket or the like."""

    def reducer_override(self, obj: object) -> Any:
        is_code = obj is not int and isinstance(obj, type | FunctionType | ModuleType)
        return (int, ()) if is_code else NotImplemented


def _function_parts(function: FunctionType, description: Description) -> Any:
    code, namespace = function.__code__, function.__globals__
    if is_installed(code.co_filename) and namespace.get("__name__") != "__main__":
        made = (closure(function), vars(function)) if "<locals>" in code.co_qualname else None
        return namespace.get("__name__"), code.co_qualname, made
    if namespace.get("__spec__") and (file := file_of(code, namespace)):  # a copy has no spec
        description.places.append((file, code.co_qualname.partition(".")[0]))
    summary = summarize(code)
    variables = [(name, namespace[name]) for name in sorted(summary.globals) if name in namespace]
    variables += closure(function).items()
    variables += [(target, _imported(namespace, description, *rest)) for *rest, target in summary.imports]
    return (
        summary.digest,
        function.__name__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
        [(name, _used(name, value, summary, description, ())) for name, value in variables],
        _members(namespace) if summary.globals & {"globals", "eval", "exec"} else None,
    )


def _used(name: str, value: Any, summary: Summary, user: Description, parents: tuple[ModuleType, ...]) -> Any:
    """As much of a variable as the code can reach: of a module, only the attributes that it names."""
    if type(value) in (list, dict, set) or (type(value) in (tuple, frozenset) and len(value) > _LONG):
        return _Shared(value)
    if name in summary.whole or not is_own(value):
        return value
    if value in parents:
        return None
    names = sorted(vars(value).keys() & {*summary.attributes, "__getattr__"})
    user.places += [(value.__file__, name) for name in names if vars(value).get("__file__")]
    return [(name, _used(name, vars(value)[name], summary, user, (*parents, value))) for name in names]


def _members(namespace: Namespace) -> list[tuple[str, Any]]:
    return sorted((name, value) for name, value in namespace.items() if not name.startswith("__"))


def _imported(namespace: Namespace, user: Description, *statement: Any) -> Any:
    """What an import inside a function gives. A library is left unimported: its name is in the bytecode."""
    module, level, names = statement
    try:
        top = module.partition(".")[0]
        if not level and not would_be_own(top):
            return None
        found = __import__(module, namespace, None, names, level)
        user.places += [(found.__file__, name) for name in names if found.__file__]
        return getattr(found, names[0]) if names else found
    except (Exception, SystemExit) as error:  # the function may catch it, or never get there
        return type(error).__name__


def _class_parts(cls: type, description: Description) -> Any:
    if _is_library_class(cls):
        return cls.__module__, cls.__qualname__
    module = sys.modules.get(cls.__module__)
    file = getattr(module, "__file__", None)
    if file and is_own(module) and attribute(module, cls.__qualname__) is cls:
        description.places.append((file, cls.__qualname__.partition(".")[0]))
    written = documents.written_attributes(cls) if documents.is_document_class(cls) else vars(cls)
    names = [name for name in written if name not in _CLASS_NOISE and (name != "__annotations__" or written[name])]
    return cls.__name__, type(cls), cls.__bases__, [(name, written[name]) for name in sorted(names)]


def _is_library_class(cls: type) -> bool:
    name = cls.__module__
    if name in ("types", "abc"):  # where classes that are made by a call claim to come from
        return attribute(sys.modules[name], cls.__qualname__) is cls
    module = sys.modules.get(name)
    if module is None:
        return not cls.__flags__ & 0x200  # not a heap type, so written in C
    return name != "__main__" and not is_own(module)
