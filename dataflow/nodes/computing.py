"""Computing and planning, for any node: a data node stands for its producer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from bson import ObjectId

from dataflow import settings
from dataflow.catalog import definitions
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.code.loader import Loader, is_loading
from dataflow.engine import runner
from dataflow.engine.graph import Graph
from dataflow.engine.plan import STALE, Plan, chosen, make_plan
from dataflow.engine.results import Run
from dataflow.engine.shapes import Shape
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe, scope
from dataflow.errors import UsageError
from dataflow.nodes import live
from dataflow.nodes.node import Node, from_document
from dataflow.records.values import show
from dataflow.stores.mongodb.client import driver_errors


class Computable:
    def compute(self, force: bool = False, only: bool = False, *, jobs: int | None = None, adopt: bool = False) -> Run:
        """Brings the node up to date, stale ancestors first.

        `force` rebuilds it even if it is fresh, `only` leaves its ancestors alone, `jobs` limits the workers, and
        `adopt` lets it replace records in its target that it did not write.
        """
        return compute(self, force=force, only=only, jobs=jobs, adopt=adopt)

    def plan(self, force: bool = False, only: bool = False) -> Plan:
        """What `compute` would run, and why. Runs nothing."""
        return plan(self, force=force, only=only)

    def is_stale(self) -> bool:
        """Whether `compute` has anything to do."""
        return any(step.state == STALE for step in self.plan())


def compute(*nodes: Any, force: bool = False, only: bool = False, jobs: int | None = None, adopt: bool = False) -> Run:
    """Brings several nodes, or nodes by name, up to date in one run."""
    if is_loading():
        return Run("", {})
    if scope.get():
        raise UsageError("a node's code cannot compute other nodes. Make them its dependencies.")
    with opened(nodes) as (catalog, graph, wanted):
        return runner.run(catalog, graph, wanted, shape_of, force=force, only=only, adopt=adopt, jobs=jobs)


def plan(*nodes: Any, force: bool = False, only: bool = False) -> Plan:
    """What `compute` would run, and why. Runs nothing."""
    if is_loading():
        return Plan({})
    with opened(nodes) as (catalog, graph, wanted):
        forced = [node for node in map(graph.producer, wanted) if node and force]
        return make_plan(Survey(catalog, graph, chosen(graph, wanted, only), Loader()), forced)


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
