"""Which fields of a record a function can see, where its code leaves no doubt."""

from __future__ import annotations

import dis
import re
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

_PRYING = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "_getframe", "currentframe", "f_locals"}
_VARIABLES = {*dis.haslocal, *dis.hasfree}


def fields_read(function: Callable[..., Any]) -> list[str] | None:
    """The names in `record["name"]` and `record.get("name")`, if it does nothing else with its first argument."""
    if type(function) is partial and not function.args:
        function = function.func
    plain, position = (function.__func__, 1) if type(function) is MethodType else (function, 0)
    return _fields_read(plain.__code__, position) if type(plain) is FunctionType else None


@lru_cache(maxsize=1024)
def _fields_read(code: CodeType, position: int) -> list[str] | None:
    if code.co_argcount <= position or _PRYING & {*code.co_names}:
        return None
    if (record := code.co_varnames[position]) in code.co_cellvars:
        return None
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "NOP", "PRECALL")]
    found: set[str | None] = set()
    for at, step in enumerate(steps):
        if step.opcode in _VARIABLES:
            *earlier, last = step.argval if isinstance(step.argval, tuple) else [step.argval]  # 3.13 fuses two steps
            if record in earlier or (last == record and not step.opname.endswith("LOAD_FAST")):
                return None
            if last == record:
                found.add(_field(steps[at + 1 : at + 5]))
        elif (text := _text(step)) and text not in found and re.search(rf"\b{record}\b", text):
            return None  # pandas and DuckDB look for the names in a query among their caller's variables
    return sorted(map(str, found)) if found and not found & {None, "_id"} else None  # a made `_id` must stay hidden


def _field(steps: Sequence[dis.Instruction]) -> str | None:
    """The field that these steps take from the record that was just loaded."""
    match [step.opname for step in steps]:
        case ["LOAD_CONST", "BINARY_SUBSCR", *_]:
            return _text(steps[0])
        case ["LOAD_METHOD" | "LOAD_ATTR", "LOAD_CONST", "CALL", *_] if (steps[0].argval, steps[2].arg) == ("get", 1):
            return _text(steps[1])
        case ["LOAD_METHOD" | "LOAD_ATTR", "LOAD_CONST", "LOAD_CONST", "CALL"] if steps[0].argval == "get":
            return _text(steps[1]) if steps[3].arg == 2 else None
    return None


def _text(step: dis.Instruction) -> str | None:
    return step.argval if step.opname == "LOAD_CONST" and type(step.argval) is str else None
