"""Which steps may start. No I/O, threads or clock."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping


class Schedule:
    def __init__(self, parents: Mapping[str, Iterable[str]]) -> None:
        """`parents` gives each step's parents. Those that are not steps themselves are ignored."""
        self._waiting = {name: {parent for parent in its if parent in parents} for name, its in parents.items()}
        self._children: dict[str, list[str]] = {name: [] for name in parents}
        for name, its in self._waiting.items():
            for parent in its:
                self._children[parent].append(name)
        self.ready = deque(name for name, its in self._waiting.items() if not its)

    def succeed(self, name: str) -> None:
        for child in self._children[name]:
            if child in self._waiting:  # else it is blocked
                self._waiting[child].discard(name)
                if not self._waiting[child]:
                    self.ready.append(child)

    def fail(self, name: str) -> list[str]:
        """Returns the steps that this failure newly blocks. They never become ready."""
        blocked, stack = [], [name]
        while stack:
            for child in self._children[stack.pop()]:
                if self._waiting.pop(child, None) is not None:
                    blocked.append(child)
                    stack.append(child)
        return blocked
