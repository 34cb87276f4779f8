"""What a code object does and which names it reaches for, without its layout and docstrings."""

from __future__ import annotations

import dis
import sys
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from types import CodeType
from typing import Any

_CONSTANTS, _JUMPS, _NAMES = set(dis.hasconst), set(dis.hasjrel), set(dis.hasname)
_VARIABLES = {*dis.haslocal, *dis.hasfree}
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_FLAGGED = {"LOAD_GLOBAL": 1, "LOAD_SUPER_ATTR": 2, "LOAD_ATTR": int(sys.version_info >= (3, 12))}
# Python 3.13 fuses these pairs only when both stand on one line.
_FUSED = {f"{a}_FAST_{b}_FAST": (f"{a}_FAST", f"{b}_FAST") for a in ("LOAD", "STORE") for b in ("LOAD", "STORE")}
_LAYOUT = (("STORE_NAME", "__doc__"), ("STORE_NAME", "__firstlineno__"))
_CALLING_FLAGS = 0x2AC  # *args, **kwargs and the kinds of generator and coroutine

Step = tuple[str, Any]


@dataclass
class Summary:
    digest: str = ""
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)  # names used otherwise than to take an attribute
    imports: list[tuple[str, int, tuple[str, ...], str]] = field(default_factory=list)  # module, level, from, as


@lru_cache(maxsize=4096)
def summarize(code: CodeType) -> Summary:
    """The summary of a code object, with the code that is nested in it."""
    summary = Summary()
    summary.digest = _digest(code, summary)
    return summary


def short_hash(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def _digest(code: CodeType, summary: Summary) -> str:
    steps, handlers = _steps(code)
    text = []
    for index, (name, value) in enumerate(steps):
        if name in _GLOBALS:
            summary.globals.add(value)
        elif name in _ATTRIBUTES:
            summary.attributes.add(value)
        elif name == "IMPORT_NAME":
            summary.imports += _imports(steps, index)
        if isinstance(value, str):
            if name.startswith("LOAD") and name != "LOAD_CONST" and steps[index + 1][0] not in _ATTRIBUTES:
                summary.whole.add(value)
        elif isinstance(value, CodeType):
            value = _digest(value, summary)
        elif isinstance(value, frozenset):
            value = sorted(map(repr, value))
        text.append((name, value))
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _CALLING_FLAGS
    return short_hash(ascii((text, handlers, counts, code.co_varnames)).encode())


def _imports(steps: list[Step], index: int) -> list[tuple[str, int, tuple[str, ...], str]]:
    level, names, module = steps[index - 2][1], steps[index - 1][1], steps[index][1]
    targets = (value for name, value in steps[index:] if name.startswith("STORE"))
    if names:
        return [(module, level, (name,), target) for name, target in zip(names, targets, strict=False)]
    parent, _, last = module.rpartition(".")
    if steps[index + 1][0] == "IMPORT_FROM":  # import a.b as c
        return [(parent, 0, (last,), next(targets))]
    return [(module, 0, (), next(targets))]


def _steps(code: CodeType) -> tuple[list[Step], list[tuple[int, ...]]]:
    """The instructions with their arguments resolved, and the exception handlers. `dis` is ten times slower."""
    raw = code.co_code
    variables = [*dict.fromkeys(code.co_varnames + code.co_cellvars), *code.co_freevars]
    steps: list[Step] = []
    index_at: list[int] = []
    jumps = []
    extension = 0
    for position, (op, argument) in enumerate(zip(raw[::2], raw[1::2], strict=True)):
        index_at.append(len(steps))
        if not op:
            continue
        name, argument, extension = dis.opname[op], argument | extension, 0
        if name == "EXTENDED_ARG":
            extension = argument << 8
        elif op in _CONSTANTS:
            steps.append((name, code.co_consts[argument]))
        elif op in _NAMES:
            step = name, code.co_names[argument >> _FLAGGED.get(name, 0)]
            if step in _LAYOUT and steps[-1][0] == "LOAD_CONST":
                steps.pop()
            else:
                steps.append(step)
        elif name in _FUSED:
            steps += zip(_FUSED[name], (variables[argument >> 4], variables[argument & 15]), strict=True)
        elif op in _VARIABLES:
            steps.append((name, variables[argument]))
        elif op in _JUMPS:
            after = position + 1
            while after * 2 < len(raw) and not raw[after * 2]:  # a jump counts from the end of its caches
                after += 1
            jumps.append((len(steps), after - argument if "BACKWARD" in name else after + argument))
            steps.append((name, None))
        elif name != "NOP":
            steps.append((name, argument if op >= dis.HAVE_ARGUMENT else None))
    index_at.append(len(steps))
    for index, target in jumps:
        steps[index] = steps[index][0], index_at[target]
    entries = dis.Bytecode(code).exception_entries if code.co_exceptiontable else ()  # type: ignore[attr-defined]
    handlers = [(index_at[e.start // 2], index_at[e.end // 2], index_at[e.target // 2]) for e in entries]
    return steps, [handler for handler in handlers if handler[0] != handler[1]]
