"""The `checks` option: a built-in check is stored as its arguments, and a function as code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mongoengine.base import BaseField

from dataflow.catalog.catalog import Catalog, Document
from dataflow.checks import Check, MinCount, NotNull, OneOf, Predicate, References, Unique
from dataflow.errors import UsageError
from dataflow.nodes.computing import document_of
from dataflow.nodes.node import by_reference
from dataflow.records.values import show

_BUILT_IN = {kind.__name__: kind for kind in (Unique, NotNull, OneOf, References, MinCount)}


class ChecksField(BaseField):
    def validate(self, value: Any, clean: bool = True) -> None:
        def is_check(check: Any) -> bool:
            return type(check) in (*_BUILT_IN.values(), Predicate) or (callable(check) and not isinstance(check, type))

        if not isinstance(value, list | tuple) or not all(map(is_check, value)):
            raise UsageError(f'`checks` must be a list such as [Unique("id"), a_function], not {show(value)}.')

    def to_mongo(self, value: Any) -> Any:
        return [[type(check).__name__, *check.arguments] for check in _as_checks(value)]

    @staticmethod
    def functions(given: Sequence[Any] | None) -> dict[str, Any]:
        checks = enumerate(_as_checks(given))
        return {f"_check_{at}": check.function for at, check in checks if isinstance(check, Predicate)}

    @staticmethod
    def linked(catalog: Catalog, given: Sequence[Any] | None, node: Document) -> Document:
        """The node's `checks` with each referenced node as its id and name, and its `_needs` with those nodes added."""
        stored, needs = node["checks"] and [list(check) for check in node["checks"]], list(node["dependency_ids"])
        for check, entry in zip(_as_checks(given), stored or (), strict=True):
            if isinstance(check, References) and entry[2] is not None:
                other = {} if isinstance(entry[2], str) and entry[2] == node["name"] else document_of(catalog, entry[2])
                itself = not other or other["_id"] in (node["_id"], node["data_node_id"])
                entry[2] = None if itself else {name: other[name] for name in ("_id", "name")}
                needs += [] if itself or other["_id"] in needs else [other["_id"]]
        return {"checks": stored, "_needs": needs}

    @staticmethod
    def restored(stored: list[list[Any]] | None, functions: Mapping[str, Any]) -> list[Check] | None:
        def check(at: int, kind: str, *arguments: Any) -> Check:
            if kind == Predicate.__name__:
                return Predicate(arguments[0], functions[f"_check_{at}"])
            if kind == References.__name__ and arguments[1]:
                return References(arguments[0], by_reference(arguments[1]["_id"], arguments[1]["name"]), arguments[2])
            return _BUILT_IN[kind](*arguments)

        return None if stored is None else [check(at, *entry) for at, entry in enumerate(stored)]


def _as_checks(given: Sequence[Any] | None) -> list[Check]:
    return [
        check if isinstance(check, Check) else Predicate(getattr(check, "__name__", type(check).__name__), check)
        for check in given or ()
    ]
