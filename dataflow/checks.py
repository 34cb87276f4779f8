"""Checks that a node's output must pass before it is published: `checks=[Unique("id"), NotNull("id"), ...]`.

A plain function is a check too. It gets each record, and returns true for a good one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from dataflow.engine.failures import RecordFailure
from dataflow.engine.parts.presence import absent
from dataflow.engine.shapes import Output
from dataflow.errors import CheckFailed, UsageError, did_you_mean
from dataflow.records.paths import column, keys_at
from dataflow.records.values import Record, key_of, keys_of, show

_SHOWN = 5


class Check:
    """`arguments` make the same check again, and are what the catalog stores."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = list(arguments)

    def offenders(self, output: Output) -> Iterator[Record]:
        raise NotImplementedError

    def run(self, output: Output) -> None:
        shown, count = [], 0
        for count, record in enumerate(self.offenders(output), 1):
            if count <= _SHOWN:
                shown.append(record)
        if count:
            lines = "".join(f"\n  {show(record)}" for record in shown)
            problem = f"{count:,} record{'s fail' if count > 1 else ' fails'} the check {self!r}"
            raise CheckFailed(f"{problem}, so the old data stays. Correct the input, or the check.{lines}", shown)

    def _require(self, output: Output, paths: Sequence[str]) -> None:
        """A misspelt field would pass for a null in every record."""
        names: set[str] = set()
        for batch in output.whole():
            if not (paths := absent(batch, paths)):
                return
            names = names or set().union(*batch)
        if names:
            hint = did_you_mean(paths[0], names) or " Check its spelling."
            raise CheckFailed(
                f'no record has the field "{paths[0]}" of the check {self!r}, so the old data stays.{hint}'
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(show, self.arguments))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.arguments == other.arguments


class Unique(Check):
    """No two records share the value of a field, or the values of several. A key with a null in it repeats nothing."""

    def __init__(self, fields: str | Sequence[str]) -> None:
        super().__init__(_paths(fields))

    def offenders(self, output: Output) -> Iterator[Record]:
        paths = _listed(self.arguments[0])
        self._require(output, paths)
        seen: set[Hashable] = set()
        for batch in output.whole():
            for key, record in zip(keys_at(batch, paths), batch, strict=True):
                if key not in seen:
                    seen.add(key)
                elif key is not None and not (len(paths) > 1 and isinstance(key, tuple) and None in key):
                    yield record


class NotNull(Check):
    """Every record has a value in a field, or in each of several."""

    def __init__(self, fields: str | Sequence[str]) -> None:
        super().__init__(_paths(fields))

    def offenders(self, output: Output) -> Iterator[Record]:
        for batch in output.new():
            rows = zip(batch, *(column(batch, path) for path in _listed(self.arguments[0])), strict=True)
            yield from (record for record, *values in rows if None in values)


class OneOf(Check):
    """A field holds one of `values`, or is null."""

    def __init__(self, field: str, values: Iterable[Any]) -> None:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise UsageError(f"OneOf takes a field and a list of values, not {show(values)}.")
        super().__init__(
            _path(field), sorted(values, key=repr) if isinstance(values, set | frozenset) else list(values)
        )

    def offenders(self, output: Output) -> Iterator[Record]:
        field, values = self.arguments
        self._require(output, [field])
        return _outside(output.new(), field, set(map(key_of, values)))


class References(Check):
    """A field is null, or holds a value that `node` has in `node_field`. The node may be the checked one itself."""

    def __init__(self, field: str, node: Any, node_field: str) -> None:
        super().__init__(_path(field), node, _path(node_field))

    def offenders(self, output: Output) -> Iterator[Record]:
        field, node, node_field = self.arguments
        self._require(output, [field])
        batches = output.whole() if node is None else node._batches([node_field])
        return _outside(output.linked(), field, {key for batch in batches for key in keys_at(batch, [node_field])})


class MinCount(Check):
    """The target will hold at least `count` records."""

    def __init__(self, count: int) -> None:
        if type(count) is not int or count < 0:
            raise UsageError(f"MinCount takes a whole number from 0, not {show(count)}.")
        super().__init__(count)

    def run(self, output: Output) -> None:
        rows = 0
        for batch in output.whole():
            if (rows := rows + len(batch)) >= self.arguments[0]:
                return
        if rows < self.arguments[0]:
            raise CheckFailed(f"its {rows:,} records fail the check {self!r}, so the old data stays. Check its inputs.")


class Predicate(Check):
    """What a function in `checks` becomes."""

    def __init__(self, name: str, function: Callable[[Record], Any]) -> None:
        super().__init__(name)
        self.function = function

    def offenders(self, output: Output) -> Iterator[Record]:
        for record in chain.from_iterable(output.new()):
            try:
                good = self.function(record)
            except Exception as error:
                raise RecordFailure(record) from error
            if not good:
                yield record

    def __repr__(self) -> str:
        return f"{self.arguments[0]}(), which must return true for a good record"


def _outside(batches: Iterable[list[Record]], field: str, allowed: set[Hashable]) -> Iterator[Record]:
    for batch in batches:
        pairs = zip(keys_of(column(batch, field)), batch, strict=True)
        yield from (record for key, record in pairs if key is not None and key not in allowed)


def _path(field: Any) -> str:
    if not isinstance(field, str) or not field:
        raise UsageError(f"a check takes a field's path, not {show(field)}.")
    return field


def _paths(fields: Any) -> str | list[str]:
    return list(map(_path, fields)) if isinstance(fields, list | tuple) and fields else _path(fields)


def _listed(fields: str | list[str]) -> list[str]:
    return [fields] if isinstance(fields, str) else fields
