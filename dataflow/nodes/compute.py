"""A compute node, and the three bases that node types derive from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from bson import ObjectId
from mongoengine import IntField, StringField

from dataflow import settings
from dataflow.catalog import definitions, reads
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.catalog.definitions import COMPUTE, DATA
from dataflow.checks import Check
from dataflow.code.fields import fields_read
from dataflow.code.loader import Loader
from dataflow.engine import step
from dataflow.engine.build import Build
from dataflow.engine.failures import Failure
from dataflow.engine.graph import state_key
from dataflow.engine.memory import saved_memory
from dataflow.engine.params import Param
from dataflow.engine.parts.per_key import by_function
from dataflow.engine.parts.per_record import each
from dataflow.engine.shapes import PerRecord, Shape, Tally, Whole
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe
from dataflow.engine.verify import Verdict, verify
from dataflow.engine.workers.pool import Pool, processors
from dataflow.errors import ComputeError, UsageError
from dataflow.nodes.checks import ChecksField
from dataflow.nodes.computing import Computable, Params, document_of, opened, opened_for, shape_of
from dataflow.nodes.data import DEFAULT_DATABASE, DataNode
from dataflow.nodes.fields import Seconds, SecondsField, ValueField
from dataflow.nodes.links import refuse_cycle, refuse_target
from dataflow.nodes.node import Node, Reference, from_document
from dataflow.nodes.params import ParamsField, in_this_run
from dataflow.nodes.reading import Readable
from dataflow.nodes.signatures import keywords_for
from dataflow.records.batches import batches_of
from dataflow.records.query import Query
from dataflow.records.values import Record

if TYPE_CHECKING:
    from dataflow.nodes import creating

OWN_TARGET = ObjectId(bytes(12))  # `data_node_id` was left out
MANY = sys.maxsize


class ComputeNode(Readable, Computable, Node):
    """Derives records from its dependencies. A subclass defines `compute_all`."""

    dependency_ids: Sequence[Reference] | Reference = ValueField(default=list)
    data_node_id: DataNode | str | ObjectId | None = ValueField(default=OWN_TARGET)
    write: str = StringField(default="replace", choices=["replace", "append"], required=True)
    checks: Sequence[Check | Callable[[Record], object]] | None = ChecksField()
    retries: int | None = IntField(min_value=0)
    timeout: Seconds | None = SecondsField()
    recompute_interval: Seconds | None = SecondsField()
    max_parallel_processes: int | None = IntField(min_value=1)
    params: Mapping[str, Param] | None = ParamsField()

    create: ClassVar[creating.CreateComputeNode]  # type: ignore[assignment]
    _kind = COMPUTE
    _dependency_count: ClassVar[tuple[int, int]] = (0, MANY)

    def compute_all(self, *dependencies: Any) -> Any:
        """Called once with the dependencies. Returns or yields records, or returns a table. Order is kept."""
        raise NotImplementedError

    @property
    def dependencies(self) -> list[DataNode | ComputeNode]:
        with self._named_errors():
            catalog = current()
            found = (definitions.with_id(catalog, key) for key in self._stored(catalog)["dependency_ids"])
            return [from_document(in_this_run(node)) for node in found]

    @property
    def data_node(self) -> DataNode | None:
        """The target."""
        with self._named_errors():
            catalog = current()
            key = self._stored(catalog)["data_node_id"]
            return key and from_document(in_this_run(definitions.with_id(catalog, key)))

    def all_dependencies(self) -> list[DataNode | ComputeNode]:
        """Every node that this one rests on, each after its own dependencies."""
        with self._named_errors(), opened([self]) as (_, graph, wanted):
            found: dict[ObjectId, Document] = {}
            for node in graph.with_ancestors(wanted):
                found |= {dependency["_id"]: dependency for dependency in (*graph.dependencies(node), node)}
            return list(map(from_document, list(found.values())[:-1]))

    def preview(self, limit: int = 20, params: Params = None) -> list[Record]:
        """Some output, from the inputs as they are now. Writes nothing."""
        with self._named_errors(), opened_for(self, params) as (catalog, graph, node):
            memory = saved_memory(node, catalog.collection("states").find_one({"_id": state_key(node)}) or {}, None)
            around = node, graph.inputs(node), graph.target(node), catalog, settings.project()
            with _as_compute_error():
                recipe = Recipe(shape_of, *around, memory=memory)
                return Build(recipe, Loader(), partial(reads.snapshot, catalog)).first(
                    sys.maxsize if Query.of(limit=limit).limit is None else limit
                )

    def accept(self, params: Params = None) -> None:
        """Takes the node's output as right for its options and code as they now are, after a harmless edit."""
        with self._named_errors(), opened_for(self, params) as (catalog, graph, node):
            step.accept(Survey(catalog, graph, [node], Loader()), node)

    def verify(self, params: Params = None) -> Verdict:
        """Compares the target with a rebuild from the inputs as they are now. The result is true if they agree."""
        with self._named_errors(), opened_for(self, params) as (catalog, graph, node), _as_compute_error():
            return verify(Survey(catalog, graph, [node], Loader()), node, shape_of, Pool(processors()))

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        return self._whole(self.compute_all, inputs)

    @property
    def _values(self) -> dict[str, Any]:
        """Of its parameters, in a run. Outside one, each is None."""
        return self._document.get("_values") or dict.fromkeys(self.params or ())

    def _with_params(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, with the parameters that it takes passed as keyword arguments."""
        keywords = keywords_for(function, self._values)
        return partial(function, **keywords) if keywords else function

    def _whole(self, function: Callable[..., Any], inputs: Sequence[Any]) -> Whole:
        def produce(_: Any, tally: Tally) -> Any:
            result = function(*inputs, **keywords_for(function, self._values, tally.memory))
            if result is None and self.data_node_id is not None:
                raise UsageError(
                    "it returned nothing. Return records, or give a node with no output data_node_id=None."
                )
            return batches_of(() if result is None else result)

        return Whole(produce, ordered=True)

    def _dependencies(self, catalog: Catalog) -> list[Document]:
        return [document_of(catalog, given) for given in self._given_dependencies()]

    def _given_dependencies(self) -> Sequence[Any]:
        given = self.dependency_ids
        return [] if given is None else given if isinstance(given, list | tuple) else [given]

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        for method in _TO_DEFINE.get(type(self)._shape, ()) if new["_cls"] == self._class_name else ():
            if getattr(type(self), method.__name__) is method:
                raise UsageError(f"its class must define {method.__name__}().")
        dependencies = self._dependencies(catalog)
        fewest, most = self._dependency_count
        if not fewest <= len(dependencies) <= most:
            wanted = f"{fewest}{' or more' * (most == MANY)} {'dependency' if most == 1 else 'dependencies'}"
            raise UsageError(f"it takes {wanted}, but `dependency_ids` gives {len(dependencies)}.")
        links: Document = {"dependency_ids": [dependency["_id"] for dependency in dependencies]}
        target = self._target(catalog)
        links |= {"data_node_id": target, "_writes": target} if target else {"data_node_id": None}
        refuse_target(catalog, old, new | links)
        links |= ChecksField.linked(catalog, self.checks, new | links)
        refuse_cycle(catalog, old, new | links)
        return links

    def _code_objects(self) -> dict[str, Any]:
        return super()._code_objects() | ChecksField.functions(self.checks)

    def _adopt(self, document: Document, loaded: Mapping[str, Any] = {}) -> None:
        super()._adopt(document, loaded)
        self._data["checks"] = ChecksField.restored(document["checks"], self._functions)

    def _target(self, catalog: Catalog) -> ObjectId | None:
        given = self.data_node_id
        if given is None:
            return None
        if given is OWN_TARGET:
            own = catalog.nodes.find_one({"name": self.name, "_kind": DATA, "db_name": DEFAULT_DATABASE})
            return own["_id"] if own else OWN_TARGET
        by_name = isinstance(given, str) and not ObjectId.is_valid(given)
        target = definitions.named(catalog, str(given), DATA) if by_name else document_of(catalog, given)
        if target["_kind"] != DATA:
            raise UsageError(f'`data_node_id` must be a data node, and "{target["name"]}" is a compute node.')
        return target["_id"]

    def _committing(self, catalog: Catalog, old: Document | None, new: Document) -> None:
        if new["data_node_id"] == OWN_TARGET:
            new["data_node_id"] = new["_writes"] = DataNode._implied({"name": self.name}).id


class RecordNode(ComputeNode):
    """Computes each record of one dependency alone, in parallel. A subclass defines `compute_record`."""

    _dependency_count = (1, 1)

    def compute_record(self, record: Record) -> Any:
        """Returns a record or None, or yields any number of records."""
        raise NotImplementedError

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        function = self._with_params(self.compute_record)
        return PerRecord(lambda _: each(function), sees=fields_read(function))


class GroupNode(ComputeNode):
    """Computes each group of one dependency alone, in parallel. A subclass defines both methods below."""

    _dependency_count = (1, 1)

    def group_key(self, record: Record) -> Any:
        """The value that the record's group shares. Values compare as in `where`."""
        raise NotImplementedError

    def compute_group(self, key: Any, records: list[Record]) -> Any:
        """Gets a group's records in their order. Returns a record or None, or yields any number of records."""
        raise NotImplementedError

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        return by_function(self._with_params(self.group_key), self._with_params(self.compute_group))


_TO_DEFINE: dict[Any, list[Any]] = {  # by what calls them
    ComputeNode._shape: [ComputeNode.compute_all],
    RecordNode._shape: [RecordNode.compute_record],
    GroupNode._shape: [GroupNode.group_key, GroupNode.compute_group],
}


@contextmanager
def _as_compute_error() -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        message = f"{failure.message}\n{failure.traceback}".rstrip()
        raise ComputeError(message, None, failure.traceback, failure.record) from None
