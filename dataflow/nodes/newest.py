from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import StringField

from dataflow.engine.shapes import Need, PerKey, Shape
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.fields import Paths, PathsField, listed
from dataflow.records.paths import get, keys_at
from dataflow.records.values import OWN_RANK, Record, rank

if TYPE_CHECKING:
    from dataflow.nodes import creating


class NewestNode(ComputeNode):
    """Per `id_key`, the record with the highest `date_key`. The later record wins a tie."""

    id_key: Paths = PathsField(required=True)
    date_key: str = StringField(required=True)

    create: ClassVar[creating.CreateNewestNode]
    _dependency_count = (1, 1)

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        paths = listed(self.id_key)
        need = Need(inputs[0].name, read := [*paths, self.date_key], compared=read)
        return PerKey(partial(keys_at, paths=paths), list, _newer_by(self.date_key), needs=[need], looks_at=need.paths)


def _newer_by(path: str) -> Callable[[Record, Record], Record]:
    read: Callable[[Record, str], Any] = get if "." in path else dict.get

    def newer(earlier: Record, later: Record) -> Record:
        old, new = read(earlier, path), read(later, path)
        if type(old) is type(new) and type(new) in OWN_RANK:
            return earlier if old > new else later
        return earlier if rank(old) > rank(new) else later

    return newer
