"""Which functions are plainly quick, before they have ever been timed. A wrong answer only costs time."""

from __future__ import annotations

import builtins
import dis
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

from dataflow.code.bytecode import summarize
from dataflow.code.places import closure

_SCALARS = {type(None), bool, int, float, str, bytes, Decimal, date, datetime, timedelta}
_CONTAINERS = (dict, list, set, tuple)
_QUICK = {*_SCALARS, *_CONTAINERS, abs, all, any, enumerate, isinstance, len, max, min, round, sorted, sum, zip}
_QUICK_IDS = set(map(id, _QUICK))


def is_quick(function: Callable[..., Any]) -> bool:
    """Whether it reaches for nothing but its arguments, plain values and quick built-ins, and has no `while`."""
    given: list[Any] = []
    if isinstance(function, partial):
        given, function = [*function.args, *function.keywords.values()], function.func
    if type(function) is not FunctionType or (summary := summarize(function.__code__)).imports:
        return False
    given += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    given += [function.__globals__.get(name, vars(builtins).get(name)) for name in summary.globals]
    given += closure(function).values()
    return all(type(each) in _SCALARS or id(each) in _QUICK_IDS for each in given) and _only_for(function.__code__)


@lru_cache(maxsize=1024)
def _only_for(code: CodeType) -> bool:
    """Whether each of its loops is a `for`."""
    steps = list(dis.get_instructions(code))
    heads = {step.offset for step in steps if step.opname == "FOR_ITER"}
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return all(step.argval in heads for step in steps if "JUMP_BACKWARD" in step.opname) and all(map(_only_for, nested))
