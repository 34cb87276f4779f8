"""Mends the expressions for which sqlglot's translation would give another result than Presto does."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from sqlglot import exp

from dataflow.errors import UsageError

Mend = Callable[[Any], exp.Expression]
_MOVING = (exp.DateAdd, exp.Add, exp.Sub)
_LOCAL = (exp.TimeToStr, exp.Extract, exp.Cast, exp.Date, exp.TimestampTrunc, exp.Year, exp.Quarter, exp.Month, exp.Day)
_PARTS = (exp.WeekOfYear, exp.DayOfYear, exp.DayOfMonth, exp.DayOfWeekIso, exp.Hour, exp.Minute)


def mend_for(node: Any) -> Mend | None:
    """What gives the expression that is to take its place. Its arguments have been mended."""
    if isinstance(node, exp.UnixToTime) and node.args.get("zone"):
        return _in_its_zone if _is_read_locally(node) else None
    if isinstance(node, _MOVING):
        return (lambda moved: exp.cast(moved, "date")) if _moves_a_date(node) else None
    return _BY_KIND.get(type(node))


def _whole_units(node: exp.Expression) -> exp.Expression:
    unit = exp.Literal.string(node.text("unit"))
    return exp.Anonymous(this="date_sub", expressions=[unit, node.expression, node.this])


def _null_unless_found(node: exp.Expression) -> exp.Expression:
    return exp.case().when(exp.RegexpLike(this=node.this.copy(), expression=node.expression.copy()), node)


def _null_past_the_end(node: exp.Expression) -> exp.Expression:
    if not (node.args.get("delimiter") and node.args.get("part_index")):
        raise UsageError("the call must be split_part(text, delimiter, index).")
    parts = exp.Anonymous(this="string_split", expressions=[node.this, node.args["delimiter"]])
    return exp.Anonymous(this="list_extract", expressions=[parts, node.args["part_index"]])


def _numbered_groups(node: exp.Expression) -> exp.Expression:
    if (new := node.args.get("replacement")) and new.is_string:
        text = re.sub(r"\$(\d)|\\([^\\])|\\\\", lambda m: f"\\{m[1]}" if m[1] else m[2] or m[0], new.name)
        node.set("replacement", exp.Literal.string(text))
    return node


def _is_read_locally(node: Any) -> bool:
    """Whether the hour, the day or the like is taken from it. Elsewhere only the moment counts."""
    user = node.parent
    while isinstance(user, (*_MOVING, exp.Paren, exp.Max, exp.Min)):
        user = user.parent
    if isinstance(user, exp.TimestampTrunc) and isinstance(user.parent, exp.TimeToUnix):
        raise UsageError("to_unixtime would lose the zone of this from_unixtime. Use TD_DATE_TRUNC.")
    return isinstance(user, (*_LOCAL, *_PARTS))


def _in_its_zone(node: exp.Expression) -> exp.Expression:
    moment = exp.Anonymous(this="to_timestamp", expressions=[node.this])
    return exp.Anonymous(this="timezone", expressions=[node.args["zone"], moment])


def _moves_a_date(node: Any) -> bool:
    start = node.this
    is_date = isinstance(start, exp.Date | exp.CurrentDate) or (isinstance(start, exp.Cast) and start.is_type("date"))
    return is_date and (isinstance(node, exp.DateAdd) or isinstance(node.expression, exp.Interval))


def _sunday_is_seven(node: exp.Expression) -> exp.Expression:
    return exp.Extract(this=exp.Var(this="ISODOW"), expression=node.expression) if node.name.upper() == "DOW" else node


_BY_KIND: dict[type, Mend] = {
    exp.Div: lambda node: exp.IntDiv(this=node.this, expression=node.expression),  # others still divide exactly
    exp.Extract: _sunday_is_seven,
    exp.DateDiff: _whole_units,
    exp.RegexpExtract: _null_unless_found,
    exp.RegexpReplace: _numbered_groups,
    exp.SplitPart: _null_past_the_end,
}
