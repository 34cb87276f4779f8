from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dataflow.engine.per_record import unchanged
from dataflow.engine.shapes import PerRecord, Shape
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import ValueField
from dataflow.records.query import Query
from dataflow.records.where import parse, storable


class WhereNode(ComputeNode):
    """Keeps the records that match `where`."""

    where = ValueField(parse, required=True)

    _dependency_count = (1, 1)
    _methods = ()

    def clean(self) -> None:
        self.where = storable(self.where)

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        return PerRecord(lambda _: unchanged, query=Query.of(self.where))
