"""What would run, and why: plain data that `plan`, `ls` and `compute` share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dataflow.catalog.catalog import Document
from dataflow.engine.graph import Graph
from dataflow.engine.survey import Survey

FRESH, STALE = "fresh", "stale"


@dataclass(frozen=True)
class PlannedStep:
    name: str
    state: str  # "fresh" or "stale"
    reasons: list[str]
    dependencies: list[str]
    mode: str | None  # "full" for a stale step


@dataclass(frozen=True)
class Plan:
    """`steps` holds each node by name, after its ancestors."""

    steps: dict[str, PlannedStep]

    def __iter__(self) -> Iterator[PlannedStep]:
        return iter(self.steps.values())

    def __str__(self) -> str:
        return "\n".join(f"{step.name}: {'; '.join(step.reasons) or step.state}" for step in self)


def chosen(graph: Graph, wanted: Sequence[Document], only: bool) -> list[Document]:
    """The compute nodes that a run on `wanted` covers, each after its parents."""
    producers = {node["_id"]: node for node in map(graph.producer, wanted) if node}
    return [node for node in graph.with_ancestors(producers.values()) if not only or node["_id"] in producers]


def own_reasons(survey: Survey, node: Document, forced: bool) -> list[str]:
    return ["it was forced"] * forced + survey.reasons(node)


def make_plan(survey: Survey, forced: Sequence[Document] = ()) -> Plan:
    forced_ids = {node["_id"] for node in forced}
    steps: dict[str, PlannedStep] = {}
    for node in survey.nodes:
        parents = dict.fromkeys(parent["name"] for parent in survey.graph.parents(node))
        reasons = own_reasons(survey, node, node["_id"] in forced_ids)
        reasons += [f'its ancestor "{name}" is stale' for name in parents if name in steps and steps[name].reasons]
        dependencies = [each["name"] for each in survey.graph.dependencies(node)]
        state, mode = (STALE, "full") if reasons else (FRESH, None)
        steps[node["name"]] = PlannedStep(node["name"], state, reasons, dependencies, mode)
    return Plan(steps)
