"""What a user's function takes."""

from __future__ import annotations

import inspect
from typing import Any

from dataflow.errors import UsageError


def takes_state(function: Any) -> bool:
    signature = _signature(function, follow_wrapped=True)
    return bool(signature and "state" in signature.parameters)


def check_arguments(function: Any, count: int, with_state: bool = False) -> None:
    """Refuses a function that cannot take one argument for each dependency."""
    try:
        if signature := _signature(function, follow_wrapped=False):
            signature.bind(*range(count), **{"state": {}} if with_state and takes_state(function) else {})
    except TypeError as error:
        raise UsageError(f"its function gets one argument for each of its {count} dependencies: {error}.") from None


def _signature(function: Any, follow_wrapped: bool) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # stored code, or a built-in
        return None
