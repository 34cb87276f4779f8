from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from dataflow.engine.shapes import Shape
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import CodeField, Function
from dataflow.nodes.signatures import check_arguments

if TYPE_CHECKING:
    from dataflow.nodes import creating


class FunctionNode(ComputeNode):
    """Calls `function` once with the dependencies. It returns or yields records, or returns a table.

    An argument named `state` gets a dict that is saved only with the output. Parameters are passed by name.
    """

    function: Function = CodeField(required=True)

    create: ClassVar[creating.CreateFunctionNode]

    def clean(self) -> None:
        check_arguments(self._data["function"], len(self._given_dependencies()), self._values, with_state=True)

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        return self._whole(self.function, inputs)
