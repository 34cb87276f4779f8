"""Which fields a query works on, as against those that it only passes on or reads as JSON.

A nested field that no struct keeps intact is JSON. But `max(meta.n)` and `len(items)` would then work on its text.
"""

from __future__ import annotations

from sqlglot import exp

_PASSING = (exp.Select, exp.Alias, exp.Is, exp.Count, exp.Cast)


def worked_on(tree: exp.Query) -> frozenset[str]:
    """Their names in lower case, at any depth."""
    found: set[str] = set()
    sources: dict[str, set[str]] = {}  # by alias
    for column in tree.find_all(exp.Column):
        *outer, last = (part.name.lower() for part in column.parts)
        found.update(outer)
        if isinstance(user := column.parent, exp.Alias):
            sources.setdefault(user.alias.lower(), set()).add(last)
        elif user and not isinstance(user, _PASSING) and "json" not in f"{user.key} {user.name}".lower():
            found.add(last)
    waiting = list(found)
    while waiting:
        waiting += (more := sources.pop(waiting.pop(), set()))
        found |= more
    return frozenset(found)
