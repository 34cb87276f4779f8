from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from functools import partial
from math import isfinite
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import IntField

from dataflow.code.effort import is_quick
from dataflow.code.fields import fields_read
from dataflow.engine.parts.per_record import each, in_lists
from dataflow.engine.shapes import PerRecord, Shape, Transform
from dataflow.errors import DataError, UsageError
from dataflow.nodes.compute import MANY, ComputeNode
from dataflow.nodes.fields import CodeField, Function
from dataflow.nodes.signatures import check_arguments
from dataflow.records.paths import get, with_value
from dataflow.records.values import Record, key_of, show

if TYPE_CHECKING:
    from dataflow.nodes import creating

_MISSING = object()


class MapNode(ComputeNode):
    """Transforms each record: with a `function`, or by the rules of a second dependency, a mapping table."""

    function: Function | None = CodeField()
    batch_size: int | None = IntField(min_value=1)

    create: ClassVar[creating.CreateMapNode]
    _dependency_count = (1, MANY)

    def clean(self) -> None:
        function, count = self._data.get("function"), len(self._given_dependencies())
        if function is None and (count != 2 or self.batch_size):
            raise UsageError("give it a `function`, or two dependencies: the records and a mapping table.")
        check_arguments(function, count, self._values)

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        function, further = None if self.function is None else self._with_params(self.function), inputs[1:]

        def transform(_: int) -> Transform:
            if function is None:
                return each(partial(_apply, list(map(_checked, further[0].all()))))
            call = (lambda records: function(records, *further)) if further else function
            return in_lists(call, self.batch_size) if self.batch_size else each(call)

        sees = fields_read(function) if function and not self.batch_size else None
        return PerRecord(transform, sees=sees, quick=function is not None and not further and is_quick(function))


def _checked(rule: Record) -> Record:
    rule = {name: value for name, value in rule.items() if value is not None}
    names_are_text = all(isinstance(rule.get(name, ""), str) for name in ("key", "mapped_key"))
    if not rule.get("key") or not names_are_text or not isinstance(rule.get("values", {}), dict) or "map" in rule:
        raise DataError(
            f"the mapping table's record {show(rule)} is no rule. A rule has a `key`, and may have a `mapped_key`, "
            "a dict of `values` and a `default`. For code, give the node a `function`."
        )
    return rule


def _apply(rules: list[Record], record: Record) -> Record:
    for rule in rules:
        old = get(record, rule["key"], _MISSING)
        key = key_of(old)
        if isinstance(key, int) or (isinstance(key, float | Decimal) and isfinite(key) and key == int(key)):
            key = str(int(key))  # a stored dict's keys are text, so that is how it lists a whole number
        default = rule.get("default")
        new = rule.get("values", {}).get(key, old if default is None else default)
        if new is not _MISSING:
            record = with_value(record, rule.get("mapped_key") or rule["key"], new)
    return record
