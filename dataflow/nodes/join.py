from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import repeat
from operator import contains
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import StringField

from dataflow.engine.shapes import JoinSide, Need, PerPair, Shape
from dataflow.errors import DataError, UsageError
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import Paths, PathsField, listed
from dataflow.records.paths import projected
from dataflow.records.values import Record

if TYPE_CHECKING:
    from dataflow.nodes import creating


class JoinNode(ComputeNode):
    """Gives a record for each pair whose keys match. The left value wins a field that both have."""

    key1: Paths = PathsField(required=True)
    key2: Paths = PathsField(required=True)
    join_type: str = StringField(default="inner", choices=["inner", "left", "full"], required=True)
    select_keys1: Paths | None = PathsField()
    select_keys2: Paths | None = PathsField()
    prefix1: str | None = StringField()
    prefix2: str | None = StringField()

    create: ClassVar[creating.CreateJoinNode]
    _dependency_count = (2, 2)

    def clean(self) -> None:
        if len(listed(self.key1)) != len(listed(self.key2)):
            raise UsageError("`key1` and `key2` must name the same number of fields.")

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        left = _side(inputs[0].name, self.key1, self.join_type != "inner", self.select_keys1, self.prefix1)
        right = _side(inputs[1].name, self.key2, self.join_type == "full", self.select_keys2, self.prefix2)
        return PerPair(left, right, needs=[_need(left), _need(right)])


def _need(side: JoinSide) -> Need:
    return Need(side.name, [*side.paths, *(side.fields or ())], picked=bool(side.fields), compared=side.paths)


def _side(name: str, key: Any, keep_unmatched: bool, selected: Any, prefix: str | None) -> JoinSide:
    fields = listed(selected) if selected else None
    prepare = partial(_contribution, name, fields, prefix)
    return JoinSide(name, listed(key), keep_unmatched, prepare, fields, None if fields or prefix else _id_name(name))


def _id_name(name: str) -> str:
    return f"{name}_id"


def _contribution(name: str, fields: list[str] | None, prefix: str | None, records: list[Record]) -> list[Record]:
    if fields:
        records = projected(records, fields)
    if any(map(contains, records, repeat("_id"))):  # a join makes new ids. In a file, only some may have one.
        passed = _id_name(name)
        if any(passed in record and record[passed] != record.get("_id", record[passed]) for record in records):
            raise DataError(f'"{name}" has a field "{passed}", where its `_id` would go. Select only one of the two.')
        records = [{passed: record.pop("_id"), **record} if "_id" in record else record for record in records]
    if prefix:
        records = [{prefix + field: value for field, value in record.items()} for record in records]
    return records
