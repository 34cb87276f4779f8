"""From the ids that changed to the work that a refresh must redo: one rule for each shape."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from dataflow.engine.refreshing.choice import MOST_ROWS
from dataflow.engine.refreshing.lineage import Lineage
from dataflow.engine.refreshing.tokens import NONE, of_ids
from dataflow.engine.refreshing.trail import MEMBERS, OUTPUTS, REMOVED, TABLES, Trail
from dataflow.engine.shapes import PerKey, PerPair, Shape
from dataflow.stores.snapshot import NeedsRebuild, Snapshot

ID, KEY, ORIGIN, PARTNER = 0, 1, 1, 2  # the columns of members and of outputs
REACHES_FAR = "the change reaches so many records that a rebuild is cheaper"
ReadKeys = Callable[[int, Sequence[Any]], list[Trail]]  # reads these ids of that input, and notes their keys


class Affected(NamedTuple):
    ids: list[list[Any]]  # the records of each input to compute again
    outputs: list[int]  # the rows of the lineage whose records that replaces
    keys: set[int] | None = None  # of those records, only these groups


def affected(
    shape: Shape, inputs: Sequence[Snapshot], changes: list[list[Any]], old: Lineage, new: Trail, read: ReadKeys
) -> Affected:
    """What the lineage gains and loses about the inputs is noted in `new`."""
    if not isinstance(shape, PerKey | PerPair):
        rows = []
        for position, ids in enumerate(changes):
            rows += _having(old, old.find(OUTPUTS, ORIGIN, set(of_ids(ids)[0])), PARTNER, {position})
        return Affected(changes, rows)
    touched = [_touched_keys(side, ids, old, new, read) for side, ids in enumerate(changes)]
    if isinstance(shape, PerKey):
        members = _with_members(MEMBERS, changes[0], touched[0], old)
        return Affected([list(members.values())], old.find(OUTPUTS, ORIGIN, touched[0]), touched[0])
    return _pairs(shape, inputs, changes, [keys - {NONE} for keys in touched], old)


def _pairs(
    shape: PerPair, inputs: Sequence[Snapshot], changes: list[list[Any]], touched: list[set[int]], old: Lineage
) -> Affected:
    """Joins the changed records with their partners. A record that could gain or lose its last match needs them all.

    Every output whose origins are all among those records is replaced, so the rest are untouched.
    """
    keeps = shape.left.keep_unmatched, shape.right.keep_unmatched
    wanted = [touched[1 - side] | (touched[side] if keeps[1 - side] else set()) for side in (0, 1)]
    left, right = (_with_members(MEMBERS + side, changes[side], wanted[side], old) for side in (0, 1))
    for side, ids in enumerate((left, right)):
        if keeps[side] and not inputs[side].own_ids and len(ids) > len(changes[side]):
            raise NeedsRebuild(f'it must look for the matches of all of "{(shape.left, shape.right)[side].name}"')
    rows = _having(old, old.find(OUTPUTS, ORIGIN, left.keys()), PARTNER, {*right, NONE})
    if keeps[1]:
        rows += _having(old, old.find(OUTPUTS, PARTNER, right.keys()), ORIGIN, {NONE})
    return Affected([list(left.values()), list(right.values())], rows)


def _touched_keys(side: int, ids: list[Any], old: Lineage, new: Trail, read: ReadKeys) -> set[int]:
    """The keys that the records had, and those that they have."""
    table = MEMBERS + side
    rows = old.find(table, ID, set(of_ids(ids)[0]))
    new.add(REMOVED, (row * TABLES + table for row in rows))
    keys = set(old.values(table, KEY, rows))
    for trail in read(side, ids) if ids else ():
        keys.update(trail.tables[table][KEY])
        new.spellings |= trail.spellings
        new.add(table, *trail.tables[table])
    return keys


def _with_members(table: int, changed: list[Any], keys: set[int], old: Lineage) -> dict[int, Any]:
    """The changed ids, and those that have one of the keys, by token."""
    rows = old.find(table, KEY, keys)
    one_row = dict(zip(old.values(table, ID, rows), rows, strict=True))
    if len(one_row) > 10 * MOST_ROWS:
        raise NeedsRebuild(REACHES_FAR)
    found = dict(zip(one_row, old.ids(table, one_row.values()), strict=True))
    return found | dict(zip(of_ids(changed)[0], changed, strict=True))


def _having(old: Lineage, rows: list[int], column: int, wanted: Collection[int]) -> list[int]:
    return [row for row, value in zip(rows, old.values(OUTPUTS, column, rows), strict=True) if value in wanted]
