"""A data node whose records are made by its class, on each read."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import StringField

from dataflow import settings
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.definitions import subject
from dataflow.code.loader import Loader
from dataflow.engine.tasks import scope
from dataflow.errors import CodeError, DataflowError, UsageError, about
from dataflow.nodes import live
from dataflow.nodes.data import DataNode
from dataflow.nodes.node import CLASS, from_document
from dataflow.records.batches import Batches, batches_of
from dataflow.records.schema import check_records
from dataflow.records.values import as_read_back
from dataflow.stores.dataset import Database, Index
from dataflow.stores.evaluated import Spooled, WholeDataset
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.staging import Staging

if TYPE_CHECKING:
    from dataflow.nodes import creating

_UNWRITABLE = "its records are made by its records() method, so none can be written."


class RuntimeQueryNode(DataNode):
    """A base class: a subclass defines `records`. It always counts as changed."""

    db_backend: str = StringField(default="runtime", choices=["runtime"], required=True)

    create: ClassVar[creating.CreateRuntimeQueryNode]

    def records(self) -> Any:
        """Returns or yields records, or returns a table. Called once for each read."""
        raise NotImplementedError

    def clean(self) -> None:
        super().clean()
        if CLASS not in self._document.get("_code", ()) and type(self).records is RuntimeQueryNode.records:
            raise UsageError("its class must define records().")
        if self.indexes or self.connection:
            raise UsageError("it stores nothing, so it has no `indexes` and no `connection`. Leave them out.")

    def _unwritable(self, write: str) -> str | None:
        return _UNWRITABLE

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        return super()._prepare(catalog, old, new) | {"_unlisted": True}


class RuntimeDatabase(Database):
    def dataset(self, name: str, indexes: Sequence[Index], options: Mapping[str, Any]) -> RuntimeDataset:
        return RuntimeDataset(self, name, (), options["schema"] or {}, dict(options))

    def observe(self, names: Sequence[str], memory: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        return {name: f"runtime/{secrets.token_hex(8)}" for name in names}, memory

    def versions_can_recur(self) -> bool:
        return False


@dataclass(frozen=True)
class RuntimeDataset(WholeDataset):
    node: Document = field(default_factory=dict, compare=False)

    def snapshot(self) -> Snapshot:
        loader, code = Loader(), self.node["_code"][CLASS]
        outer = scope.set(None)  # whatever it reads, no change can go unnoticed
        try:
            with about(subject(self.node)), settings.pinned(settings.project()), loader.inside(code["folder"]):
                node_type = live.original(self.node, CLASS) or loader.load(code)
                return Spooled.of(self._batches(from_document(self.node, {CLASS: node_type})))
        finally:
            scope.reset(outer)

    def _batches(self, node: RuntimeQueryNode) -> Batches:
        try:
            for batch in batches_of(node.records()):
                check_records(batch, self.schema)
                yield as_read_back(batch)
        except DataflowError:
            raise
        except (Exception, SystemExit) as error:
            raise CodeError(settings.redact(f"its records() raised {type(error).__name__}: {error}")) from error

    def info(self) -> dict[str, Any]:
        return {"size": 0, "indexes": []}

    def exists(self) -> bool:
        return True

    def is_empty(self) -> bool:
        return True

    def holds_others(self, published: dict[str, int]) -> bool:
        return False

    def staging(self) -> Staging:
        raise UsageError(_UNWRITABLE)

    def settle(self, token: str | None = None) -> bool:
        return False

    def drop(self) -> None:
        pass
