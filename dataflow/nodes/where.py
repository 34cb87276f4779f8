from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from dataflow.engine.parts.per_record import unchanged
from dataflow.engine.shapes import PerRecord, Shape
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import ValueField
from dataflow.records.query import Query
from dataflow.records.where import parse, storable

if TYPE_CHECKING:
    from dataflow.nodes import creating


class WhereNode(ComputeNode):
    """Keeps the records that match `where`."""

    where: Mapping[str, Any] = ValueField(parse, required=True)

    create: ClassVar[creating.CreateWhereNode]
    _dependency_count = (1, 1)

    def clean(self) -> None:
        self.where = storable(self.where)

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        return PerRecord(lambda _: unchanged, query=Query.of(self.where), only_picks=True)
