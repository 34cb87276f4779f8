"""From the parameters of one call to its runs: one, or one for each value of a range."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from bson import ObjectId

from dataflow.catalog import bindings, leases
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.definitions import subject
from dataflow.engine import binding, params
from dataflow.engine.binding import Bound, Given
from dataflow.engine.graph import Graph, accumulates, state_key
from dataflow.engine.plan import chosen
from dataflow.engine.results import Run
from dataflow.errors import ComputeError, UsageError, about

T = TypeVar("T")


def bind_all(graph: Graph, wanted: list[Document], given: Given, only: bool) -> dict[str, Bound]:
    """The graph of each run, by a label that is empty unless it is a backfill. Whatever is wrong is refused here."""
    if not given and not any(map(binding.has_params, graph.nodes.values())):
        return {"": Bound(graph, wanted)}
    nodes = binding.around(graph, wanted)
    binding.refuse_unknown(nodes, given)
    spans: dict[str, Sequence[Any]] = {}
    for node in nodes:
        with about(subject(node)):
            found = {name: param.span(name, given.get(name)) for name, param in params.declared(node).items()}
        spans |= {name: span for name, span in found.items() if span}

    def bind(values: Given) -> Bound:
        return binding.bind(graph, wanted, lambda _: {**given, **values}, only)

    runs = {params.listed(values): bind(values) for values in params.combinations(spans)}
    _refuse_replacing(runs)
    return runs


def run_all(catalog: Catalog, runs: Mapping[str, Bound], only: bool, run: Callable[[Bound], Run]) -> Run:
    """Takes the runs in order, past any that fail. The result has all their steps, and the last one's id."""
    done: dict[str, Run] = {}
    errors: list[ComputeError] = []
    for label, bound in runs.items():
        with ExitStack() as stack:
            if bound.changed:
                _take_turn(catalog, bound, only, stack)
            try:
                done[label] = run(bound)
            except ComputeError as error:
                done[label] = error.run
                errors.append(
                    ComputeError(f"{label}: " * bool(label) + str(error), None, error.traceback, error.record)
                )
    steps = merged({label: each.steps for label, each in done.items()})
    result = Run(done[label].id, steps, sum(each.seconds for each in done.values()))
    if errors:
        raise ComputeError("\n".join(map(str, errors)), result, errors[0].traceback, errors[0].record)
    return result


def merged(runs: Mapping[str, Mapping[str, T]]) -> dict[str, T]:
    """The steps of a backfill are called `download[day:2016-05-02]`."""
    return {f"{name}[{label}]" if label else name: step for label, its in runs.items() for name, step in its.items()}


def _take_turn(catalog: Catalog, bound: Bound, only: bool, stack: ExitStack) -> None:
    """Keeps a run with other values from replacing a target between its step and the steps that read it."""
    replaced = _replaced(bound, only)
    turns = {binding.derived_id(key, "turn"): node for key, (node, _) in replaced.items()}
    for key in sorted(turns):  # in one order, so that two runs never wait for each other
        stack.enter_context(leases.hold(catalog, key, subject(turns[key])))
    bindings.remember(catalog, bound.changed, {key: binding.stored_id(node) for key, node in turns.items()})


def _replaced(bound: Bound, only: bool) -> dict[ObjectId, tuple[Document, set[str]]]:
    """By target, each node that replaces it with something that depends on parameters, and their values."""
    graph, found = bound.graph, {}
    values: dict[str, set[str]] = {}
    for node in chosen(graph, bound.wanted, only):
        own = {repr(pair) for each in (node, *graph.inputs(node)) for pair in each.get("_values", {}).items()}
        values[node["name"]] = own.union(*(values.get(parent["name"], ()) for parent in graph.parents(node)))
        if values[node["name"]] and (target := graph.target(node)) and not accumulates(node, target):
            found[state_key(node)] = node, values[node["name"]]
    return found


def _refuse_replacing(runs: Mapping[str, Bound]) -> None:
    """An ancestor may be replaced once a descendant has kept what it made of it. The last target in a line may not."""
    first: dict[ObjectId, tuple[str, set[str]]] = {}
    for label, bound in runs.items() if len(runs) > 1 else ():
        asked = _last_targets(bound)
        for key, (node, values) in _replaced(bound, only=False).items():
            if key in asked and first.setdefault(key, (label, values))[1] != values:
                raise UsageError(
                    f"{subject(node)}: it cannot be backfilled, since its output for {label} would replace that for "
                    f'{first[key][0]}. Give it a file whose path holds the parameter, an UpsertNode or write="append".'
                )


def _last_targets(bound: Bound) -> set[ObjectId]:
    """Those of the named nodes. One with no target, which keeps nothing, stands for its parents."""
    graph = bound.graph
    last = {node["name"] for node in map(graph.producer, bound.wanted) if node}
    nodes = chosen(graph, bound.wanted, only=False)
    for node in reversed(nodes):
        if node["name"] in last and not graph.target(node):
            last |= {parent["name"] for parent in graph.parents(node)}
    return {state_key(node) for node in nodes if node["name"] in last}
