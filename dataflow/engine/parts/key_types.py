"""The types that keys turn out to have, and those that cannot have been meant. Only all the parts together can tell."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from dataflow.engine.shapes import PerPair, Shape, Tally
from dataflow.errors import DataError
from dataflow.records.values import family
from dataflow.stores.snapshot import Snapshot

Seen = set[tuple[Any, ...]]  # the position of an input, the place of a path among those that are compared, and a family


def note(tally: Tally, at: int, columns: Iterable[list[Any]]) -> None:
    for place, values in enumerate(columns):
        tally.seen |= {(at, place, family(kind)) for kind in set(map(type, values))}


def judge(shape: Shape, inputs: Sequence[Snapshot], seen: Seen) -> None:
    if problem := typed_apart(shape, inputs, seen):
        raise DataError(problem)
    if not isinstance(shape, PerPair):
        return
    for place, paths in enumerate(zip(shape.left.paths, shape.right.paths, strict=True)):
        left, right = (_families(seen, at, place) for at in (0, 1))
        if left and right and not {*left} & {*right}:
            raise DataError(
                f'"{paths[0]}" of "{shape.left.name}" holds {", ".join(left)} values and "{paths[1]}" '
                f'of "{shape.right.name}" holds {", ".join(right)} values, so nothing can match. '
                "Convert one side with a map first, or give it a `schema`: one stray cell makes a CSV column text."
            )


def typed_apart(shape: Shape, inputs: Sequence[Snapshot], seen: Seen) -> str:
    """What is wrong, if some CSV files of one input gave a key as 200 and others as "200"."""
    for at, (source, need) in enumerate(zip(inputs, shape.needs, strict=False)):
        for place, path in enumerate(need.compared if source.guesses_types else ()):
            if len(found := _families(seen, at, place)) > 1:
                return (
                    f'the files of "{need.input_name}" give "{path}" as {" and as ".join(found)} values, which never '
                    f'compare equal. Give that node one type for it, such as schema={{"{path}": "string"}}.'
                )
    return ""


def _families(seen: Seen, at: int, place: int) -> list[str]:
    return sorted({fact[2] for fact in seen if fact[:2] == (at, place)} - {"null"})
