"""What a run returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

COMPUTED, FRESH, FAILED, BLOCKED = "computed", "fresh", "failed", "blocked"


@dataclass
class Step:
    name: str
    dependencies: list[str]
    state: str = FRESH  # "computed", "fresh", "failed" or "blocked"
    mode: str | None = None  # "full" or "incremental", for a step that ran
    how: str = ""  # why it had that mode
    reasons: list[str] = field(default_factory=list)
    rows_read: int = 0
    rows_written: int = 0
    seconds: float = 0.0
    params: dict[str, str] = field(default_factory=dict)  # its own and its files', as text
    error: str | None = None
    traceback: str = field(default="", repr=False)
    record: Any = field(default=None, repr=False)

    def as_document(self) -> dict[str, Any]:
        """The step as history keeps it. The record that failed is in `error`, cut short and without secrets."""
        document = dict(vars(self))
        del document["record"]
        return document


@dataclass
class Run:
    """`steps` holds each node by name, after its ancestors."""

    id: str
    steps: dict[str, Step]
    seconds: float = 0.0

    def __repr__(self) -> str:
        states = [step.state for step in self.steps.values()]
        counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
        return f"<Run {self.id}: {counts or 'no steps'}>"
