"""One parsed statement: its digest, and the names that it uses, binds and changes."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from dataflow.code.bytecode import short_hash

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_SCOPES = {*FUNCTIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp}
_MUTATORS = {"add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "setdefault", "sort", "update"}
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")

Headers = tuple[ast.AST, ...]


def split(body: list[Any], headers: Headers) -> Iterator[tuple[ast.AST, Headers]]:
    """The statements of a block, one import each, with the heads of the `if`, `for` and `with` around them."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from ((ast.Import([alias]), headers) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((ast.ImportFrom(node.module, [alias], node.level), headers) for alias in node.names)
        elif isinstance(node, DEFINITIONS) or not (hasattr(node, "body") or hasattr(node, "cases")):
            yield node, headers
        else:
            head = type(node)(**{name: [] if name in _BLOCKS else value for name, value in ast.iter_fields(node)})
            yield head, headers
            is_guard = isinstance(node, ast.If) and root_name(getattr(node.test, "left", None)) == "__name__"
            for block in _BLOCKS:
                inner = headers if is_guard else (*headers, head, ast.Constant(block))
                yield from split(getattr(node, block, []), inner)


def root_name(node: Any) -> str:
    """The `a` of `a.b[c](d)`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


class Statement:
    """`ours` are the file's names for dataflow, whose decorators define a node and are no part of its code."""

    def __init__(self, node: Any, headers: Headers, ours: set[str], label: Headers = ()) -> None:
        self.node, self._ours = node, ours
        self._text: list[Any] = []
        self.uses: set[str] = set()
        self.binds: set[str] = set()
        self.changes: set[str] = set()
        self.changes_when_run: set[str] = set()
        self.changes_arguments = False
        self.attributes: set[str] = set()
        self.imports: list[tuple[str, str | None]] = []  # a module, and the name taken from it
        self.runs: list[tuple[str, set[str]]] = []  # what it calls at once, with the names that it passes
        self.repeats = bool(headers) and any(isinstance(head, ast.For | ast.While) for head in headers)
        if label:
            self._read(list(label))
            self.uses = set()
        if headers:
            self._read(list(headers))
            self.binds = set()
        self._read(node)
        if isinstance(node, ast.ClassDef):
            self.binds = {node.name}
        self.digest = short_hash(ascii(self._text).encode())
        del self._text
        value = getattr(node, "value", None)
        is_named = isinstance(node, (*DEFINITIONS, ast.Import, ast.ImportFrom))
        self.is_value = not is_named and root_name(value) not in ours
        self.calls_on = {root_name(value)} if isinstance(node, ast.Expr) and isinstance(value, ast.Call) else set()

    def _read(self, node: Any) -> None:
        kind = type(node)
        if kind is ast.Name:
            self._text.append(("name", node.id))
            (self.uses if type(node.ctx) is ast.Load else self.binds).add(node.id)
        elif kind is ast.Constant:
            self._text.append([node.value])
        elif kind is list:
            for item in node:
                if type(item) is not ast.Expr or type(item.value) is not ast.Constant:  # a docstring
                    self._read(item)
            self._text.append(0)
        elif not isinstance(node, ast.AST):
            self._text.append(node)
        elif kind in _SCOPES:
            self._read_scope(node)
        else:
            self._text.append(kind.__name__)
            self._note(node, kind)
            for name in node._fields:
                if name != "ctx":
                    self._read(getattr(node, name, None))

    def _read_scope(self, node: Any) -> None:
        self._text.append(type(node).__name__)
        if isinstance(node, FUNCTIONS):
            self._text.append(node.name)
            self.binds.add(node.name)
            decorators = [each for each in node.decorator_list if root_name(each) not in self._ours]
            self.runs += [(root_name(each), set()) for each in decorators]
            self._read(decorators)
        is_function = hasattr(node, "args")
        if is_function:
            self._read([*node.args.defaults, *node.args.kw_defaults])
        outer = self.uses, self.binds, self.changes, self.runs
        self.uses, self.binds, self.changes, self.runs = set(), set(), set(), []
        self._read([node.args, node.body] if is_function else [value for _, value in ast.iter_fields(node)])
        local = self.binds - self.changes_when_run
        self.changes_arguments |= bool(self.changes & local)
        (self.changes_when_run if is_function else outer[2]).update(self.changes - local)
        outer[0].update(self.uses - local)
        self.uses, self.binds, self.changes, self.runs = outer

    def _note(self, node: Any, kind: type) -> None:
        if kind is ast.Attribute or kind is ast.Subscript:
            if kind is ast.Attribute:
                self.attributes.add(node.attr)
            if type(node.ctx) is not ast.Load:
                self.changes.add(root_name(node))
        elif kind is ast.Call:
            if type(node.func) is ast.Name:
                self.runs.append((node.func.id, {root_name(each) for each in node.args}))
            elif getattr(node.func, "attr", None) in _MUTATORS and not isinstance(self.node, ast.Expr):
                self.changes.add(root_name(node))
        elif kind is ast.arg:
            self.binds.add(node.arg)
        elif kind is ast.Global or kind is ast.Nonlocal:
            self.changes_when_run.update(node.names)
        elif kind is ast.ClassDef:
            self.binds.add(node.name)
            self.runs += [(root_name(each), set()) for each in node.decorator_list]
        elif kind is ast.Import:
            self.imports += [(alias.name, None) for alias in node.names]
            self.binds.update(alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif kind is ast.ImportFrom:
            self.imports += [("." * node.level + (node.module or ""), alias.name) for alias in node.names]
            self.binds.update(alias.asname or alias.name for alias in node.names)
