"""What a user's function takes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from dataflow.errors import UsageError


def keywords_for(function: Any, values: Mapping[str, Any], state: Any = None) -> dict[str, Any]:
    """The parameters that the function takes, and the `state`, if there is one and the function names it."""
    signature = _signature(function, follow_wrapped=True) if values or state is not None else None
    taken = signature.parameters if signature else {}
    takes_any = any(each.kind is each.VAR_KEYWORD for each in taken.values())
    keywords = {name: value for name, value in values.items() if takes_any or name in taken}
    return keywords | ({"state": state} if state is not None and "state" in taken else {})


def check_arguments(function: Any, count: int, values: Mapping[str, Any] = {}, with_state: bool = False) -> None:
    """Refuses a function that cannot take one argument for each dependency."""
    try:
        if signature := _signature(function, follow_wrapped=False):
            signature.bind(*range(count), **keywords_for(function, values, {} if with_state else None))
    except TypeError as error:
        gets = {0: "no argument, as it has no dependency", 1: "one argument, for its one dependency"}.get(
            count, f"one argument for each of its {count} dependencies"
        )
        takes = ", ".join(signature.parameters if signature else ())
        raise UsageError(
            f"its function gets {gets}{', and its `params` by name' * bool(values)}, but it takes ({takes}): "
            f"{error}. Change its arguments, or the node's dependencies or `params`."
        ) from None


def _signature(function: Any, follow_wrapped: bool) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # stored code, or a built-in
        return None
