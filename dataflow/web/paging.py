from __future__ import annotations

from flask import request

_FURTHEST = 10**15  # the stores take 64 bits


def offset() -> int:
    """How many rows the request skips."""
    return max(0, min(request.args.get("offset", 0, int), _FURTHEST))
