"""Functions that a loop makes all share its variable. The copy of each is to have the value of its own turn."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from dataflow.code.bytecode import summarize
from dataflow.code.places import closure, is_installed, layers, without_node

_latest: dict[tuple[int, int, str], Any] = {}  # each variable's value when its code was last noted


class Variable(NamedTuple):
    code: CodeType  # that uses it
    holder: Any  # the globals, or a cell
    name: str
    value: Any

    @property
    def key(self) -> tuple[int, int, str]:
        return id(self.code), id(self.holder), self.name

    def swap(self, value: Any) -> Any:
        if isinstance(self.holder, dict):
            value, self.holder[self.name] = self.holder.get(self.name, value), value
        else:
            value, self.holder.cell_contents = self.holder.cell_contents, value
        return value


def noted(objects: Iterable[Any]) -> list[Variable]:
    """The variables that the functions themselves use, as they are now."""
    found = [variable for obj in objects for variable in _variables(obj)]
    _latest.update({variable.key: variable.value for variable in found})
    return found


@contextmanager
def rewound(variables: Iterable[Variable]) -> Iterator[None]:
    """Gives back their noted values to those with which the same code has been noted again since."""
    with ExitStack() as stack:
        for variable in variables:
            if _latest[variable.key] is not variable.value:
                stack.callback(variable.swap, variable.swap(variable.value))
        yield


def _variables(obj: Any) -> Iterator[Variable]:
    for function in layers(obj.func if isinstance(obj, partial) else without_node(obj)):
        if isinstance(function, FunctionType) and not is_installed(function.__code__.co_filename):
            code, names = function.__code__, function.__globals__
            cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
            yield from (Variable(code, names, name, names[name]) for name in summarize(code).globals if name in names)
            yield from (Variable(code, cells[name], name, value) for name, value in closure(function).items())
