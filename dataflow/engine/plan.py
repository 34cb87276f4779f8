"""What would run, and why: plain data that `plan`, `ls` and `compute` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dataflow.catalog.catalog import Document
from dataflow.engine.graph import Graph, accumulates
from dataflow.engine.refreshing.choice import FORCED, FULL, choose
from dataflow.engine.survey import Survey
from dataflow.errors import DataflowError

FRESH, STALE = "fresh", "stale"


@dataclass(frozen=True)
class PlannedStep:
    name: str
    state: str  # "fresh" or "stale"
    reasons: list[str]
    dependencies: list[str]
    mode: str | None  # "full" or "incremental", for a stale step. Its ancestors' changes may yet call for a rebuild.
    how: str = ""  # why it has that mode

    def __str__(self) -> str:
        return f"{self.name}: {'; '.join(self.reasons) or self.state}{aside(self)}"


@dataclass(frozen=True)
class Plan:
    """`steps` holds each node by name, after its ancestors."""

    steps: dict[str, PlannedStep]

    def __iter__(self) -> Iterator[PlannedStep]:
        return iter(self.steps.values())

    def __str__(self) -> str:
        return "\n".join(map(str, self))


def aside(step: Any) -> str:
    """The mode of a planned or a finished step and the reason for it, unless that is why the step runs at all."""
    return f" ({step.mode}: {step.how})" if step.how and step.how not in step.reasons else ""


def chosen(graph: Graph, wanted: Sequence[Document], only: bool) -> list[Document]:
    """The compute nodes that a run on `wanted` covers, each after its parents."""
    producers = {node["_id"]: node for node in map(graph.producer, wanted) if node}
    return [node for node in graph.with_ancestors(producers.values()) if not only or node["_id"] in producers]


def own_reasons(survey: Survey, node: Document, forced: bool) -> list[str]:
    return [FORCED] * forced + survey.reasons(node)


def make_plan(survey: Survey, forced: Sequence[Document] = ()) -> Plan:
    forced_ids = {node["_id"] for node in forced}
    steps: dict[str, PlannedStep] = {}
    rebuilt: set[Any] = set()
    for node in survey.nodes:
        parents = dict.fromkeys(parent["name"] for parent in survey.feeding.parents(node))
        reasons = own_reasons(survey, node, node["_id"] in forced_ids)
        reasons += [f'its ancestor "{name}" is stale' for name in parents if name in steps and steps[name].reasons]
        dependencies = [each["name"] for each in survey.graph.dependencies(node)]
        state, mode, how = (STALE, *_mode(survey, node, FORCED in reasons, rebuilt)) if reasons else (FRESH, None, "")
        steps[node["name"]] = PlannedStep(node["name"], state, reasons, dependencies, mode, how)
        if mode == FULL and not accumulates(node, survey.graph.target(node)):
            rebuilt.add(node["data_node_id"])
    return Plan(steps)


def _mode(survey: Survey, node: Document, forced: bool, rebuilt: set[Any]) -> tuple[str, str]:
    try:
        choice = choose(survey, node, forced, rebuilt, look=survey.loader is not None)
    except DataflowError:  # the run will say what is wrong
        return FULL, "an input cannot be read"
    return choice.mode, choice.how
