"""Formats and stores that other packages offer through entry points."""

from __future__ import annotations

from functools import cache
from typing import Any

from dataflow.errors import UsageError


@cache
def offered(group: str) -> dict[str, Any]:
    """The entry points by name. Listing them reads every package's metadata, so try the built-in names first."""
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=group)}


def load(group: str, name: str) -> Any:
    point = offered(group)[name]
    try:
        return point.load()
    except Exception as error:
        raise UsageError(
            f'"{name}" comes from {point.value}, which cannot be loaded ({error!r}). Repair or reinstall its package.'
        ) from error
