"""Which fields a query works on, as against those that it only passes on or reads as JSON.

A nested field that no struct keeps intact is JSON. But `max(meta.n)` and `len(items)` would then work on its text.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any

from sqlglot import exp

_HANDING_ON = (exp.Paren, exp.Coalesce, exp.Case, exp.If, exp.AnyValue, exp.ArgMax, exp.ArgMin, exp.First, exp.Last)
_IN_WINDOWS = (exp.Window, exp.Filter, exp.IgnoreNulls, exp.FirstValue, exp.LastValue, exp.Lag, exp.Lead)
_INDIFFERENT = (exp.Select, exp.Is, exp.Count, exp.Cast)
_MOST_ALIASES = 20  # that are followed, one behind the other


def worked_on(tree: exp.Query) -> frozenset[str]:
    """Their paths, in lower case."""
    tables = {each.alias_or_name.lower() for each in tree.find_all(exp.Table, exp.Subquery)}
    found: set[str] = set()
    sources: dict[str, set[str]] = {}  # by alias
    for column in tree.find_all(exp.Column):
        names = [part.name.lower() for part in column.parts]
        *outer, path = accumulate(names[len(names) > 1 and names[0] in tables :], "{}.{}".format)
        found.update(outer, names[:1] if len({*names[:2]}) > 1 else ())  # a field may have its table's name
        user: Any = column.parent
        while isinstance(user, (*_HANDING_ON, *_IN_WINDOWS, exp.ArrayAgg)):
            user = user.parent
        if isinstance(user, exp.Alias):
            sources.setdefault(user.alias.lower(), set()).add(path)
        elif not isinstance(user, _INDIFFERENT) and "json" not in f"{user.key} {user.name}".lower():
            found.add(path)
    heads = found
    for _ in range(_MOST_ALIASES):
        heads = {source for head in heads for source in sources.get(head, ())} - found
        found = found | heads
    return frozenset(found)
