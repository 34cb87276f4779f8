"""Decorators that define a node named after a function, and leave it callable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from dataflow.errors import UsageError
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.function import FunctionNode
from dataflow.nodes.map import MapNode
from dataflow.nodes.node import Node

N = TypeVar("N", bound=ComputeNode)


def map(*dependencies: Any, **options: Any) -> Callable[[Callable[..., Any]], MapNode]:
    """Defines a MapNode: the function gets each record of the first dependency, then any further dependencies."""
    return _decorator(MapNode, dependencies, options)


def node(*dependencies: Any, **options: Any) -> Callable[[Callable[..., Any]], FunctionNode]:
    """Defines a FunctionNode: the function is called once, with the dependencies."""
    return _decorator(FunctionNode, dependencies, options)


def _decorator(kind: type[N], dependencies: tuple[Any, ...], options: dict[str, Any]) -> Callable[[Any], N]:
    if any(isinstance(each, list) or (callable(each) and not isinstance(each, Node)) for each in dependencies):
        raise UsageError(
            "the decorator takes the node's dependencies, as in @dataflow.node(orders, people) or @dataflow.node()."
        )

    def define(function: Any) -> N:
        defaults: dict[str, Any] = {"name": getattr(function, "__name__", None), "dependency_ids": list(dependencies)}
        made = kind.create(**defaults | options, function=function)
        made.__dict__.update(__wrapped__=function, __name__=defaults["name"], __doc__=function.__doc__)
        return made

    return define
