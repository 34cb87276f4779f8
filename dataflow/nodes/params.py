"""The `params` option, and which of its files a node stands for when it is read."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from mongoengine.base import BaseField

from dataflow.catalog import bindings
from dataflow.catalog.catalog import Catalog, Document
from dataflow.engine import binding
from dataflow.engine.graph import Graph
from dataflow.engine.params import Param, declared
from dataflow.engine.tasks import scope
from dataflow.errors import UsageError
from dataflow.records.values import show

_RESERVED = ("input", "output", "state")


class ParamsField(BaseField):
    def validate(self, value: Any, clean: bool = True) -> None:
        if not isinstance(value, Mapping) or not all(isinstance(each, Param) for each in value.values()):
            raise UsageError(f'`params` must look like {{"day": Param(date, required=True)}}, not {show(value)}.')
        for name in value:
            if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z]\w*", name) or name in _RESERVED:
                raise UsageError(
                    f"{show(name)} cannot name a parameter. Use a letter, then letters, digits or _, "
                    f"and none of {', '.join(_RESERVED)}."
                )

    def to_mongo(self, value: Any) -> Any:
        return {name: param.stored() for name, param in value.items()}

    def to_python(self, value: Any) -> Any:
        return declared({"params": value})


def in_this_run(node: Document) -> Document:
    """While a node's code runs, a file whose path holds a parameter is the file for that run's values."""
    running = scope.get()
    around = (*running.recipe.inputs, running.recipe.target) if running else ()
    return next((each for each in around if each and each.get("_template") == node["_id"]), node)


def as_read(catalog: Catalog, data: Document) -> Document:
    """Outside a run it is the file of the last run, or else that of the defaults."""
    if "_pattern" not in data or scope.get():
        return in_this_run(data)
    last = bindings.last(catalog, [data["_id"]]).get(data["_id"], {})
    if last.get("pattern") == data["path"]:
        return binding.at_path(data, last["last_path"])
    try:
        return file_for(catalog, data, {})
    except UsageError as error:
        raise UsageError(f"no run has filled in {data['path']} yet. Say which file, with at() or -p.") from error


def file_for(catalog: Catalog, data: Document, given: Mapping[str, Any]) -> Document:
    if "_pattern" not in data:
        raise UsageError("only a file whose path holds a parameter has records for each value. Read it without any.")
    graph = Graph.load(catalog)
    binding.refuse_unknown(graph.nodes.values(), given)
    return binding.bind_file(graph, data, list(graph.nodes.values()), given)
