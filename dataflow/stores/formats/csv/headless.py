"""Tells a row of names from a record, by the numbers and dates in the rows below it."""

from __future__ import annotations

import re
from itertools import pairwise, starmap, zip_longest
from operator import lt

# Years often head columns. Anything else that starts like a number or a date is data.
is_data = re.compile(r"\s*(?!(?:19|20)\d\d\s*$)[-+]?\d").match
_is_number = re.compile(r"[-+]?([0-9]++)(?:[.,][0-9]++)?").fullmatch
_is_moment = re.compile(r"\d[-+\d.,:/TZ ]{1,40}").fullmatch


def looks_like_data(cells: list[str]) -> bool:
    """Whether most of them are numbers or dates."""
    return 2 * len(list(filter(is_data, cells))) > len(cells)


def is_record(first: list[str], below: list[list[str]]) -> bool:
    """Whether it has a number or a date wherever the rows below do, and each would fit in among theirs."""
    cells = dict(enumerate(map(str.strip, first)))
    kinds = kinds_in(below)
    if not (kinds and cells[0] and kinds.keys() <= cells.keys()) or _are_labels(first, below, list(kinds)):
        return False
    return all(is_data(cells[at]) and _kind(cells[at]) in kinds[at] for at in kinds)


def _are_labels(first: list[str], below: list[list[str]], places: list[int]) -> bool:
    """Whether its numbers look like the names of a pivot, or like those that pandas gives to columns with none."""

    def numbers(row: list[str]) -> list[float]:
        return [float(cell.replace(",", ".")) for cell in map(str.strip, row[places[0] :]) if _is_number(cell)]

    def rises(row: list[str]) -> bool:
        return all(starmap(lt, pairwise(numbers(row))))

    mine = numbers(first)
    if len(mine) < len(first) - places[0] or len(mine) < 2:
        return mine == [0] and places[0] == len(first) - 1
    counts = all(after == before + 1 for before, after in pairwise(mine))
    return counts or (places[0] > 0 and rises(first) and not all(map(rises, below)))


def kinds_in(rows: list[list[str]]) -> dict[int, set[int | str]]:
    """For each column that holds only numbers or dates, the kinds of cell that would fit in."""
    columns = enumerate(zip_longest(*rows, fillvalue=""))
    found = {at: {_kind(cell) for cell in map(str.strip, column) if cell} for at, column in columns}
    for kinds in found.values():
        kinds |= {kind + step for kind in kinds if isinstance(kind, int) for step in (-1, 1)}
    return {at: kinds for at, kinds in found.items() if kinds and "" not in kinds}


def _kind(cell: str) -> int | str:
    """How many whole digits a number has, or the pattern of a date. Empty for text."""
    if number := _is_number(cell):
        return len(number[1])
    return re.sub(r"\d+", "9", cell) if _is_moment(cell) else ""
