from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from dataflow.engine.parts.per_record import unchanged
from dataflow.engine.shapes import Need, PerRecord, Shape
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import Paths, PathsField, listed
from dataflow.records.query import Query

if TYPE_CHECKING:
    from dataflow.nodes import creating


class SelectKeysNode(ComputeNode):
    """Keeps only the given fields of each record."""

    keys: Paths = PathsField(required=True)

    create: ClassVar[creating.CreateSelectKeysNode]
    _dependency_count = (1, 1)

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        paths = listed(self.keys)
        need = Need(inputs[0].name, paths, picked=True)
        return PerRecord(lambda _: unchanged, query=Query(fields=paths), only_picks=True, needs=[need])
