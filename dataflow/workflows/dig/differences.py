"""Mends the expressions for which sqlglot's translation would give another result than Presto does."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from sqlglot import exp

from dataflow.errors import UsageError
from dataflow.workflows.dig.td_functions import zone_name

Mend = Callable[[Any], exp.Expression]
_MOVING = (exp.DateAdd, exp.Add, exp.Sub)
_LOCAL = (exp.TimeToStr, exp.Date, exp.Year, exp.Quarter, exp.Month, exp.WeekOfYear, exp.Day, exp.Hour, exp.Minute)
_DAYS = (exp.DayOfYear, exp.DayOfMonth, exp.DayOfWeekIso)


def mend_for(node: Any) -> Mend | None:
    """What gives the expression that is to take its place. Its arguments have been mended."""
    if _is_zoned(node):
        return _in_its_zone if _is_read_locally(node) else None
    if isinstance(node, exp.TimestampTrunc) and _is_zoned(node.this):
        return _truncated_in_its_zone
    if _is_move(node) and _is_date(node.this) and re.match("(?i)day|week|month|quarter|year", _unit(node)):
        return lambda moved: exp.cast(moved, "date")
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


def _is_zoned(node: Any) -> bool:
    return isinstance(node, exp.UnixToTime) and bool(node.args.get("zone"))


def _is_read_locally(node: Any) -> bool:
    """Whether only the hour, the day or the like is taken from it. Elsewhere the moment counts."""
    user = node.parent
    while isinstance(user, exp.Paren | exp.Max | exp.Min | exp.TimestampTrunc) or _is_move(user):
        user = user.parent
    if isinstance(user, exp.Extract):
        return not re.match("(?i)epoch|timezone", user.name)
    return isinstance(user, (*_LOCAL, *_DAYS)) or _is_date(user)


def _in_its_zone(node: exp.Expression) -> exp.Expression:
    return _shifted(node, exp.Anonymous(this="to_timestamp", expressions=[node.this]))


def _truncated_in_its_zone(node: exp.Expression) -> exp.Expression:
    zoned = node.this.copy()
    node.set("this", _in_its_zone(node.this))
    return _shifted(zoned, node)


def _shifted(zoned: exp.Expression, time: exp.Expression) -> exp.Expression:
    """A moment becomes the local time, and a local time the moment."""
    zone = zoned.args["zone"]
    known = exp.Literal.string(zone_name(zone)) if zone.is_string else zone.copy()
    return exp.Anonymous(this="timezone", expressions=[known, time])


def _is_move(node: Any) -> bool:
    return isinstance(node, exp.DateAdd) or (isinstance(node, _MOVING) and isinstance(node.expression, exp.Interval))


def _unit(move: Any) -> str:
    return (move if isinstance(move, exp.DateAdd) else move.expression).text("unit")


def _is_date(node: Any) -> bool:
    return isinstance(node, exp.Date | exp.CurrentDate) or (isinstance(node, exp.Cast) and node.is_type("date"))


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
