from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import StringField

from dataflow.engine.parts.per_record import each
from dataflow.engine.shapes import Need, PerRecord, Shape
from dataflow.errors import DataError
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import Paths, PathsField, listed
from dataflow.nodes.times import TimeReader
from dataflow.records.paths import get, with_value
from dataflow.records.values import Record, show

if TYPE_CHECKING:
    from dataflow.nodes import creating


class ToTimeNode(ComputeNode):
    """Parses the fields `keys` to datetimes. `timezone` is that of text which names none."""

    keys: Paths = PathsField(required=True)
    format: str | None = StringField()
    timezone: str | None = StringField()

    create: ClassVar[creating.CreateToTimeNode]
    _dependency_count = (1, 1)

    def clean(self) -> None:
        TimeReader(self.format, self.timezone)

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        paths, reader = listed(self.keys), TimeReader(self.format, self.timezone)

        def parsed(record: Record) -> Record:
            for path in paths:
                if (value := get(record, path)) is not None:
                    try:
                        record = with_value(record, path, reader.read(value))
                    except DataError as problem:
                        raise DataError(f'the field "{path}" holds {show(value)}, which {problem}') from None
            return record

        return PerRecord(lambda _: each(parsed), needs=[Need(inputs[0].name, paths)])
