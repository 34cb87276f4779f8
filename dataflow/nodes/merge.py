from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import StringField

from dataflow.engine.parts.per_record import each, unchanged
from dataflow.engine.shapes import PerRecord, Shape, Transform
from dataflow.errors import DataError, UsageError
from dataflow.nodes.compute import MANY, ComputeNode
from dataflow.nodes.fields import ValueField
from dataflow.records.paths import get, with_value
from dataflow.records.values import Record, key_of, show

if TYPE_CHECKING:
    from dataflow.nodes import creating


class MergeNode(ComputeNode):
    """Puts its inputs end to end. `merge_key` tags a record with its input's name, or its entry of `merge_values`."""

    merge_key: str | None = StringField(min_length=1)
    merge_values: Sequence[Any] | None = ValueField()

    create: ClassVar[creating.CreateMergeNode]
    _dependency_count = (2, MANY)

    def clean(self) -> None:
        values, count = self.merge_values, len(self._given_dependencies())
        if values is not None and not self.merge_key:
            raise UsageError("`merge_values` need a `merge_key`, the field that they go in.")
        if values is not None and (not isinstance(values, list | tuple) or len(values) != count):
            raise UsageError(f"`merge_values` must list one value for each of its {count} inputs, not {show(values)}.")

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        path, tags = self.merge_key, self.merge_values or [node.name for node in inputs]

        def transform(position: int) -> Transform:
            return each(partial(_tagged, path, tags[position])) if path else unchanged

        return PerRecord(transform, streamed=range(len(inputs)), ordered=True, looks_at=None if path else ())


def _tagged(path: str, tag: Any, record: Record) -> Record:
    if (old := get(record, path)) is not None and key_of(old) != key_of(tag):
        raise DataError(f'the tag would replace {show(old)} in the field "{path}". Choose another `merge_key`.')
    return with_value(record, path, tag)
