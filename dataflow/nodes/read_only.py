from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from dataflow.catalog.catalog import Catalog, Document
from dataflow.errors import UsageError
from dataflow.nodes.data import DataNode

if TYPE_CHECKING:
    from dataflow.nodes import creating


class ReadOnlyDataNode(DataNode):
    """A collection, table or view that another program owns. It is never written to or indexed."""

    create: ClassVar[creating.CreateReadOnlyDataNode]

    def clean(self) -> None:
        super().clean()
        if self.indexes:
            raise UsageError("a read-only node is never indexed. Ask the program that owns the data for the index.")

    def _unwritable(self, write: str) -> str | None:
        return "it is read-only: another program owns its data."

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        return super()._prepare(catalog, old, new) | {"_must_exist": True}

    def _committing(self, catalog: Catalog, old: Document | None, new: Document) -> None:
        """Even an index that the node declared before it became read-only stays."""
