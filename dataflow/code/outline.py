"""Which statements of a file stand behind a name or an expression, by parsing alone.

A key picks the code to start from: a qualified name, `*` for the whole file, or `@` and the digest of an expression.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any

from dataflow.code.bytecode import short_hash
from dataflow.code.statements import DEFINITIONS, FUNCTIONS, Statement, root_name, split

_CODE_OPTIONS = ("function", "map", "reduce", "checks")


class Scope:
    """The statements of a module or a function, by the names that they bind or change."""

    def __init__(self, node: Any, parent: Scope | None, ours: set[str]) -> None:
        self.parent = parent
        self.statements = [Statement(part, headers, ours) for part, headers in split(node.body, ())]
        if parent:
            self.statements.insert(0, Statement(node.args, (), ours))
        self.binders: dict[str, list[Statement]] = defaultdict(list)
        self.writers: dict[str, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in statement.binds:
                self.binders[name].append(statement)
        for statement in self.statements:
            for name in statement.binds | self._changed_by(statement):
                self.writers[name].append(statement)

    def _changed_by(self, statement: Statement) -> set[str]:
        changed = {name for name in statement.calls_on if any(each.is_value for each in self.binders.get(name, ()))}
        for name, arguments in statement.runs:
            for callee in self.binders.get(name, ()):
                if isinstance(callee.node, DEFINITIONS):
                    changed |= callee.changes_when_run | (arguments if callee.changes_arguments else set())
        return changed | statement.changes


class Outline:
    """One version of one file."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.tree = ast.parse(text)
        self._ours = set(_names_from_dataflow(self.tree))
        self.top = Scope(self.tree, None, self._ours)
        self._scopes: dict[ast.AST, Scope] = {}

    def reach(self, keys: Iterable[str]) -> tuple[str, list[Statement]]:
        """The digest of the code behind the keys, and its statements."""
        pending = [found for key in keys for found in self._find(key)]
        reached = dict.fromkeys(statement for statement, _ in pending)
        text = [statement.digest for statement, _ in pending]
        seen = set()
        for statement, start in pending:
            for name in [*sorted(statement.uses), "*"]:
                scope: Scope | None = start
                while scope and (scope, name) not in seen:
                    seen.add((scope, name))
                    for writer in scope.writers.get(name, ()):
                        text.append(writer.digest)
                        if writer not in reached:
                            reached[writer] = None
                            pending.append((writer, scope))
                    scope = None if name in scope.binders else scope.parent
        return short_hash(" ".join(text).encode()), list(reached)

    def definition(self, name: str) -> Any:
        """The `def` or `class` of a top-level name, if nothing else in the file, nor a loop, binds that name."""
        found = self.top.binders.get(name, [])
        if len(found) == 1 and isinstance(found[0].node, DEFINITIONS) and not found[0].repeats:
            return found[0].node
        return None

    def lambdas_at(self, line: int) -> list[str]:
        return self._expressions[1].get(("lambda", line), [])

    def arguments_at(self, line: int) -> list[str]:
        """The keys of what the call at a line was given: only its code, where the options tell which that is."""
        return self._expressions[1].get(("code", line)) or self._expressions[1].get(("call", line), [])

    def source(self, key: str) -> str | None:
        for statement, _ in self._find(key):
            node = statement.node
            if isinstance(node, ast.Lambda):
                return ast.unparse(node)
            if isinstance(node, DEFINITIONS):
                first = min(part.lineno for part in (node, *node.decorator_list))
                lines = [line.removeprefix(b" " * node.col_offset) for line in self._lines[first - 1 : node.end_lineno]]
                return b"\n".join(lines).decode(errors="replace") + "\n"
        return None

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.text.splitlines()

    def _find(self, key: str) -> list[tuple[Statement, Scope]]:
        if key.startswith("@"):
            return self._expressions[0].get(key, [])
        if key == "*":
            return [(statement, self.top) for statement in self.top.statements]
        first, *rest = key.split(".<locals>.")
        found = [(statement, self.top) for statement in self.top.writers.get(first.partition(".")[0], ())]
        for part in rest:
            scopes = [self._scope(each.node, scope) for each, scope in found if isinstance(each.node, FUNCTIONS)]
            inner = [(each, scope) for scope in scopes for each in scope.writers.get(part.partition(".")[0], ())]
            found = inner or found
        return found

    def _scope(self, function: ast.AST, parent: Scope) -> Scope:
        if function not in self._scopes:
            self._scopes[function] = Scope(function, parent, self._ours)
        return self._scopes[function]

    @cached_property
    def _expressions(self) -> tuple[dict[str, list[tuple[Statement, Scope]]], dict[tuple[str, int], list[str]]]:
        """Lambdas and the arguments of calls, by key, and those keys by kind and line."""
        by_key, by_line = defaultdict(list), defaultdict(list)
        pending: list[tuple[ast.AST, Scope, tuple[ast.AST, ...]]] = [(self.tree, self.top, ())]
        decorators: set[ast.AST] = set()
        for node, scope, label in pending:
            kind, parts, lines = "", [], set()
            if isinstance(node, FUNCTIONS):
                scope = self._scope(node, scope)
                decorators.update(node.decorator_list)
            elif isinstance(node, ast.Lambda):
                kind, parts, lines = "lambda", list[ast.AST]([node]), {node.lineno}
            elif isinstance(node, ast.Call):
                # The node's name tells two equal lambdas apart.
                label = tuple(option.value for option in node.keywords if option.arg == "name") or label
                kind, parts = "code", [option for option in node.keywords if option.arg in _CODE_OPTIONS]
                lines = {node.lineno, node.func.end_lineno or 0}
                if not parts and node not in decorators:
                    saves = isinstance(node.func, ast.Attribute) and node.func.attr == "save"
                    kind, parts = "call", [node] if saves else [*node.args, *node.keywords]
                    parts = [ast.Tuple(parts)] if parts else []  # type: ignore[arg-type]
                    label = label or (ast.Constant(root_name(node)),)
            for part in parts:
                statement = Statement(part, (), self._ours, label)
                by_key[f"@{statement.digest}"].append((statement, scope))
                for line in lines:
                    by_line[kind, line].append(f"@{statement.digest}")
            pending += [(child, scope, label) for child in ast.iter_child_nodes(node)]
        return by_key, by_line


@lru_cache(maxsize=64)
def outline(text: bytes) -> Outline:
    return Outline(text)


def _names_from_dataflow(tree: ast.Module) -> Iterator[str]:
    for node, _ in split(tree.body, ()):
        if isinstance(node, ast.Import | ast.ImportFrom):
            alias = node.names[0]
            if (getattr(node, "module", alias.name) or "").partition(".")[0] == "dataflow":
                yield alias.asname or alias.name.partition(".")[0]
