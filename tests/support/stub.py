"""Writes dataflow/nodes/creating.pyi from the node types' fields. Run it as `python -m tests.support.stub`."""

import inspect
import json
from pathlib import Path

import dataflow
from dataflow import ComputeNode, DataNode, FunctionNode, MapNode, RuntimeQueryNode

STUB = Path(dataflow.__file__).parent / "nodes" / "creating.pyi"
TYPES = [kind for kind in map(vars(dataflow).get, dataflow.__all__) if "create" in getattr(kind, "__annotations__", ())]
BASES = (ComputeNode, RuntimeQueryNode)
GIVEN = {  # options that are taken in more forms than they are saved in
    "path": "str | os.PathLike[str]",
    "folder": "str | os.PathLike[str]",
    "command": "str | Sequence[str | float | os.PathLike[str]]",
}

HEAD = """\
# The signatures of `create` and the decorators, which editors and type checkers cannot derive from fields.
# Written by `python -m tests.support.stub`. To change an option, edit its field and run that.
# mypy: disable-error-code="override, overload-overlap"

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, ParamSpec, Protocol, Self, TypeVar, overload

from bson import ObjectId

from dataflow import (
{names}
)
from dataflow.checks import Check
from dataflow.nodes.fields import Function, Paths, Seconds
from dataflow.nodes.node import Reference

_N = TypeVar("_N")
_Exact = TypeVar("_Exact", contravariant=True)
_P = ParamSpec("_P")
_R = TypeVar("_R")

# Fits a node type and none of its subclasses, which may have options of their own.
class _Exactly(Protocol[_Exact]):
    def _takes(self, node: _Exact, /) -> None: ...
"""
FAMILY = """
class CreateOwn{family}(Generic[_N]):
    def __call__(
        self,
        name: str,
        *,
{options}
        **options: Any,
    ) -> _N: ...
"""
BASE = """
class Create{name}:
    def __get__(self, node: object, owner: type[_N]) -> CreateOwn{family}[_N]: ...
"""
CONCRETE = '''
class Create{name}(CreateOwn{family}[{name}]):
    @overload
    def __get__(self, node: object, owner: _Exactly[{name}]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwn{family}[_N]: ...
    def __call__(
        self,
        name: str,
        *,
{options}
    ) -> {name}:
        """{doc}"""
'''
DECORATOR = '''
class Callable{name}({name}, Generic[_P, _R]):
    def __call__(self, *arguments: _P.args, **keywords: _P.kwargs) -> _R: ...

def {decorator}(
    *dependencies: Reference,
    name: str = ...,
{options}
) -> Callable[[Callable[_P, _R]], Callable{name}[_P, _R]]:
    """{doc}"""
'''


def parameter(kind, name, field):
    hint = next(hints[name] for hints in map(inspect.get_annotations, kind.__mro__) if name in hints)
    hint = f"Literal{json.dumps(field.choices)}" if field.choices else GIVEN.get(name, hint)
    hint += "" if field.required or hint.endswith(("None", "Any")) else " | None"
    return f"{name}: {hint}" + ("" if field.required and field.default is None else " = ...")


def options(kind, indent=8, without=()):
    """The type's own options first."""
    inherited = (ComputeNode if issubclass(kind, ComputeNode) else DataNode)._options()
    names = sorted((name for name in kind._options() if name not in ("name", *without)), key=inherited.__contains__)
    lines = [*(parameter(kind, name, kind._fields[name]) for name in names), "replace: bool = ..."]
    return "\n".join(f"{' ' * indent}{line}," for line in lines)


def text():
    names = sorted([*(kind.__name__ for kind in TYPES if kind not in BASES), "Param", "Record"])
    parts = [HEAD.format(names="\n".join(f"    {name}," for name in names))]
    parts += [FAMILY.format(family=kind.__name__, options=options(kind)) for kind in (DataNode, ComputeNode)]
    for kind in TYPES:
        family = "ComputeNode" if issubclass(kind, ComputeNode) else "DataNode"
        template = BASE if kind in BASES else CONCRETE
        doc = kind.__doc__.splitlines()[0]
        doc = doc if len(doc) <= 106 else doc[: doc.index(". ") + 1]
        parts.append(template.format(name=kind.__name__, family=family, options=options(kind), doc=doc))
    for decorator, kind in ((dataflow.map, MapNode), (dataflow.node, FunctionNode)):
        own = options(kind, 4, without=("function", "dependency_ids"))
        parts.append(
            DECORATOR.format(name=kind.__name__, decorator=decorator.__name__, options=own, doc=decorator.__doc__)
        )
    return "".join(parts)


if __name__ == "__main__":
    STUB.write_text(text())
