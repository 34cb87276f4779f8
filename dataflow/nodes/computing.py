"""Computing and planning, for any node: a data node stands for its producer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from bson import ObjectId

from dataflow import settings
from dataflow.catalog import definitions
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.code.loader import Loader, is_loading
from dataflow.engine import backfill, runner
from dataflow.engine.binding import Bound
from dataflow.engine.graph import Graph
from dataflow.engine.params import as_text
from dataflow.engine.plan import STALE, Plan, chosen, make_plan
from dataflow.engine.results import Run
from dataflow.engine.shapes import Shape
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe, scope
from dataflow.errors import UsageError
from dataflow.nodes import live, saving
from dataflow.nodes.node import Node, from_document
from dataflow.records.values import show
from dataflow.stores.mongodb.client import driver_errors

Params = Mapping[str, Any] | None


class Computable:
    def compute(
        self,
        force: bool = False,
        only: bool = False,
        params: Params = None,
        jobs: int | None = None,
        cluster: str | None = None,
        *,
        adopt: bool = False,
    ) -> Run:
        """Brings the node up to date, stale ancestors first.

        `force` rebuilds it even if it is fresh, `only` leaves its ancestors alone, `params` go to every node that
        declares them, `jobs` limits the workers, `cluster` is the address of a Dask scheduler to run on, and `adopt`
        lets it replace records that it did not write.
        """
        return compute(self, force=force, only=only, params=params, jobs=jobs, cluster=cluster, adopt=adopt)

    def plan(self, force: bool = False, only: bool = False, params: Params = None) -> Plan:
        """What `compute` would run, and why. Runs nothing."""
        return plan(self, force=force, only=only, params=params)

    def is_stale(self, params: Params = None) -> bool:
        """Whether `compute` has anything to do."""
        return any(step.state == STALE for step in self.plan(params=params))


def compute(
    *nodes: Any,
    force: bool = False,
    only: bool = False,
    params: Params = None,
    jobs: int | None = None,
    cluster: str | None = None,
    adopt: bool = False,
) -> Run:
    """Brings several nodes, or nodes by name, up to date in one run."""
    if is_loading():
        return Run("", {})
    if scope.get():
        raise UsageError("a node's code cannot compute other nodes. Make them its dependencies.")
    with opened(nodes) as (catalog, graph, wanted):

        def run(bound: Bound) -> Run:
            how: dict[str, Any] = {"force": force, "only": only, "adopt": adopt, "jobs": jobs, "cluster": cluster}
            return runner.run(catalog, bound.graph, bound.wanted, shape_of, **how)

        return backfill.run_all(catalog, backfill.bind_all(graph, wanted, _given(nodes, params), only), only, run)


def plan(*nodes: Any, force: bool = False, only: bool = False, params: Params = None) -> Plan:
    """What `compute` would run, and why. Runs nothing."""
    if is_loading():
        return Plan({})
    with opened(nodes) as (catalog, graph, wanted):
        steps, loader = {}, Loader()
        for label, (bound, named, _) in backfill.bind_all(graph, wanted, _given(nodes, params), only).items():
            forced = [node for node in map(bound.producer, named) if node and force]
            steps[label] = make_plan(Survey(catalog, bound, chosen(bound, named, only), loader), forced).steps
        return Plan(backfill.merged(steps))


def _given(references: Sequence[Any], params: Params) -> dict[str, Any]:
    """`params`, with those of any node that came from `at`."""
    if not isinstance(params, Mapping | None):
        raise UsageError(f'`params` must be a dict such as {{"day": "2016-05-02"}}, not {show(params)}.')
    given = dict(params or {})
    for node in (each for each in references if isinstance(each, Node)):
        for name, text in node._document.get("_given", {}).items():
            if as_text(given.setdefault(name, text)) != text:
                raise UsageError(f'one call takes one value or range for "{name}". Compute the nodes one by one.')
    if given:  # history keeps the values, so none may be a secret
        saving.as_stored({"params": [value for value in given.values() if isinstance(value, str)]})
    return given


@contextmanager
def opened_for(reference: Any, params: Params) -> Iterator[tuple[Catalog, Graph, Document]]:
    """Like `opened`, for one node alone and one value of each parameter."""
    with opened([reference]) as (catalog, graph, wanted):
        bound, *others = backfill.bind_all(graph, wanted, _given([reference], params), only=True).values()
        if others:
            raise UsageError("only `compute` and `plan` take a range. Give one value for each parameter.")
        yield catalog, bound.graph, bound.wanted[0]


@contextmanager
def opened(references: Sequence[Any]) -> Iterator[tuple[Catalog, Graph, list[Document]]]:
    """The graph, with this process's copies of code brought up to date, and the documents of some nodes in it."""
    with settings.pinned(settings.project()), driver_errors():
        catalog = current()
        graph = Graph.load(catalog)
        by_name = {node["name"]: node for node in graph.nodes.values() if node["_kind"] == definitions.COMPUTE}
        wanted = [
            (isinstance(each, str) and by_name.get(each)) or graph.node(document_of(catalog, each)["_id"])
            for each in references
        ]
        live.take_again(each for node in chosen(graph, wanted, only=False) for each in (*graph.inputs(node), node))
        yield catalog, graph, wanted


def document_of(catalog: Catalog, reference: Any) -> Document:
    """The document of a node that is given as itself, by name or by id."""
    if isinstance(reference, Node):
        return reference._stored(catalog)
    if not isinstance(reference, str | ObjectId):
        raise UsageError(f"expected a node, its name or its id, but got {show(reference)}.")
    return definitions.referenced(catalog, reference)


def shape_of(recipe: Recipe, loader: Loader) -> Shape:
    """Makes the node with its code as `loader` has it, and asks it for its shape."""
    node = from_document(recipe.node, {name: loader.load(code) for name, code in recipe.node["_code"].items()})
    inputs = list(map(from_document, recipe.inputs))
    shape = node._shape(inputs[: len(recipe.node["dependency_ids"])])
    return replace(shape, checks=[check.run for check in node.checks]) if recipe.node["checks"] else shape
