from __future__ import annotations

import inspect
from typing import Any

from dataflow.errors import UsageError
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import CodeField


class FunctionNode(ComputeNode):
    """Calls `function` once with the dependencies. It returns or yields records, or returns a table."""

    function = CodeField(required=True)

    def clean(self) -> None:
        check_arguments(self._data["function"], len(self._given_dependencies()))

    def compute_all(self, *dependencies: Any) -> Any:
        return self.function(*dependencies)


def check_arguments(function: Any, count: int) -> None:
    """Refuses a function that cannot take one argument for each dependency."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # stored code, or a built-in
        return
    try:
        signature.bind(*range(count))
    except TypeError as error:
        raise UsageError(f"its function gets one argument for each of its {count} dependencies: {error}.") from None
