"""Reads the trails that say which input records are behind each record of a target.

The node's state lists their files, so they change together with the versions that they describe. A file never changes:
a refresh adds one, which names the earlier rows that no longer hold.
"""

from __future__ import annotations

import mmap
import os
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import compress, count
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from dataflow.engine.refreshing import tokens
from dataflow.engine.refreshing.trail import CHECKED_BYTES, HEADER, OUTPUTS, REMOVED, TABLES, WIDTHS, Trail
from dataflow.stores.snapshot import NeedsRebuild

GONE = "its lineage is not in the cache"
_WORTH_ARROW = 300_000  # rows, which Python searches in a tenth of the time that importing Arrow takes


class _Chunk(NamedTuple):
    start: int  # the number of its first row in the table
    columns: list[memoryview]
    bounds: memoryview
    text: memoryview

    def spelling(self, row: int) -> bytes:
        return bytes(self.text[self.bounds[row] : self.bounds[row + 1]])


class Lineage:
    def __init__(self, folder: Path, files: Sequence[Sequence[Any]]) -> None:
        """Raises NeedsRebuild unless the files are as they were written."""
        self._folder = folder
        self._chunks: list[list[_Chunk]] = [[] for _ in range(TABLES)]
        self._rows = [0] * TABLES
        for name, size, checksum in files:
            self._take_in(_contents(folder / name, size, checksum))

    @property
    def worn(self) -> bool:
        """Whether most of its rows no longer hold."""
        return self._rows[REMOVED] > 1000 + sum(self._rows[:REMOVED]) // 2

    def find(self, table: int, column: int, values: Collection[int]) -> list[int]:
        """The rows that hold, and have one of the values in that column."""
        rows = self._search(table, column, values)
        removed = set(self.values(REMOVED, 0, self._search(REMOVED, 0, {row * TABLES + table for row in rows})))
        return [row for row in rows if row * TABLES + table not in removed] if removed else rows

    def values(self, table: int, column: int, rows: Iterable[int]) -> list[int]:
        return [chunk.columns[column][row] for chunk, row in self._places(table, rows)]

    def ids(self, table: int, rows: Iterable[int]) -> list[Any]:
        """The ids whose tokens are in the first column."""
        return [
            token if (token := chunk.columns[0][row]) >= 0 else tokens.id_from(chunk.spelling(row))
            for chunk, row in self._places(table, rows)
        ]

    def rewritten(self, renumbered: Callable[[int], int] | None = None) -> list[list[Any]]:
        """New files with just the rows that hold, and with the made output ids `renumbered`."""
        trail = Trail(True, self._folder)
        removed = bytearray(TABLES * max(self._rows))
        for chunk in self._chunks[REMOVED]:
            for code in chunk.columns[0]:
                removed[code] = 1
        for table in range(REMOVED):
            for chunk in self._chunks[table]:
                rows = range(len(chunk.columns[0]))
                kept = [not gone for gone in removed[chunk.start * TABLES + table :: TABLES][: len(rows)]]
                columns: list[Iterable[int]] = [compress(column, kept) for column in chunk.columns]
                if len(chunk.text):
                    trail.spellings |= {chunk.columns[0][row]: chunk.spelling(row) for row in compress(rows, kept)}
                if renumbered and table == OUTPUTS:
                    columns[0] = map(renumbered, columns[0])
                trail.add(table, *columns)
        trail.close()
        return [trail.file] if trail.file else []

    def _take_in(self, data: memoryview) -> None:
        at = 0

        def take(size: int) -> memoryview:
            nonlocal at
            at += size
            return data[at - size : at]

        while at < len(data):
            table, rows, text = HEADER.unpack(take(HEADER.size))
            columns = [take(8 * rows).cast("q") for _ in range(WIDTHS[table])]
            bounds = take(8 * (rows + 1) if text else 0).cast("q")
            self._chunks[table].append(_Chunk(self._rows[table], columns, bounds, take(text)))
            self._rows[table] += rows

    def _places(self, table: int, rows: Iterable[int]) -> Iterable[tuple[_Chunk, int]]:
        chunks = self._chunks[table]
        starts = [chunk.start for chunk in chunks]
        return ((chunk := chunks[bisect_right(starts, row) - 1], row - chunk.start) for row in rows)

    def _search(self, table: int, column: int, values: Collection[int]) -> list[int]:
        chunks = self._chunks[table] if values else []
        if self._rows[table] < _WORTH_ARROW or not values:
            wanted = set(values).__contains__
            return [row for each in chunks for row in compress(count(each.start), map(wanted, each.columns[column]))]
        from dataflow.engine.refreshing.arrays import places_of

        return places_of([each.columns[column] for each in chunks], values)


def confirm(folder: Path, files: Sequence[Sequence[Any]]) -> None:
    """A quick look at whether the files are there."""
    try:
        if any(os.stat(folder / name).st_size != size for name, size, _ in files):
            raise NeedsRebuild(GONE)
    except OSError:
        raise NeedsRebuild(GONE) from None


def _contents(path: Path, size: int, checksum: str | None) -> memoryview:
    try:
        with open(path, "rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size > CHECKED_BYTES else file.read()
    except (OSError, ValueError):
        raise NeedsRebuild(GONE) from None
    if len(data) != size or (size <= CHECKED_BYTES and xxhash.xxh3_64_hexdigest(data) != checksum):
        raise NeedsRebuild(GONE)
    return memoryview(data)
