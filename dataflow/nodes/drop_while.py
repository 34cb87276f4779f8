from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import dropwhile
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import BooleanField, StringField

from dataflow.engine.shapes import Need, PerKey, Shape
from dataflow.errors import UsageError
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import Paths, PathsField, ValueField, listed
from dataflow.records.paths import get, keys_at, sort
from dataflow.records.values import Record, show
from dataflow.records.where import Test, parse

if TYPE_CHECKING:
    from dataflow.nodes import creating

_ORDERINGS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class DropWhileNode(ComputeNode):
    """Per `id_key`, sorted by `sort_by`, drops records from the ends for as long as `field` `op` `value` holds."""

    id_key: Paths = PathsField(required=True)
    sort_by: Paths = PathsField(required=True)
    sort_asc: bool = BooleanField(default=True, required=True)
    drop_mode: str = StringField(default="both", choices=["both", "left", "right"], required=True)
    field: str = StringField(required=True)
    op: str = StringField(choices=["eq", "ne", *_ORDERINGS], required=True)
    value: Any = ValueField()

    create: ClassVar[creating.CreateDropWhileNode]
    _dependency_count = (1, 1)

    def clean(self) -> None:
        try:
            _test(self.op, self.value)
        except UsageError:
            raise UsageError(f'"{self.op}" needs a `value` that has an order, not {show(self.value)}.') from None

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        paths, order, field, holds = listed(self.id_key), listed(self.sort_by), self.field, _test(self.op, self.value)
        descending, mode = not self.sort_asc, self.drop_mode

        def trimmed(records: list[Record]) -> list[Record]:
            records = sort(records, order, descending)
            while mode != "left" and records and holds(get(records[-1], field)):
                records.pop()
            return records if mode == "right" else list(dropwhile(lambda record: holds(get(record, field)), records))

        need = Need(inputs[0].name, [*paths, *order, field], compared=[*paths, *order])
        return PerKey(partial(keys_at, paths=paths), trimmed, needs=[need], looks_at=need.paths)


def _test(op: str, value: Any) -> Test:
    if op not in _ORDERINGS:
        return parse({"": [value] if op == "eq" else {"!=": [value]}})[0].test
    compare = parse({"": {_ORDERINGS[op]: value}})[0].test
    return lambda found: found is None or compare(found)
