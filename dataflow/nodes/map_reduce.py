from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from dataflow.code.effort import is_quick
from dataflow.code.fields import fields_read
from dataflow.engine.parts.pairs import by_pairs
from dataflow.engine.shapes import Shape
from dataflow.errors import DataError, UsageError
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import CodeField, Function
from dataflow.nodes.signatures import check_arguments
from dataflow.records.values import Record

if TYPE_CHECKING:
    from dataflow.nodes import creating


class MapReduceNode(ComputeNode):
    """`map(record)` yields `(key, value)` pairs. `reduce(key, values)` gives the `value` of the record for that key."""

    map: Function = CodeField(required=True)
    reduce: Function = CodeField(required=True)

    create: ClassVar[creating.CreateMapReduceNode]
    _dependency_count = (1, 1)

    def clean(self) -> None:
        for name, arguments in (("map", ["record"]), ("reduce", ["key", "values"])):
            try:
                check_arguments(self._data.get(name), len(arguments), self._values)
            except UsageError:
                raise UsageError(
                    f"`{name}` must be a function of ({', '.join(arguments)}), and any `params`."
                ) from None

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        reduce = self._with_params(self.reduce)

        def compute(key: Any, values: list[Any]) -> Record:
            if isinstance(key, tuple | list):
                raise DataError(
                    'a key becomes an `_id`, which cannot be a tuple or a list. Use a dict: {"a": 1, "b": 2}.'
                )
            value = reduce(key, values)
            return {"_id": key, "value": list(value) if isinstance(value, Iterator) else value}

        emit = self._with_params(self.map)
        return replace(by_pairs(emit, compute, fields_read(emit)), quick=is_quick(emit) and is_quick(reduce))
