"""What one part notes of where its output came from. The trails of all the parts are the node's lineage.

A trail is a few tables of 64-bit integers. Its file is a run of chunks, each a header and its columns. Where the ids
in the first column are not plain numbers, there follow the bounds of their spellings, and the text that holds those.
"""

from __future__ import annotations

import os
import struct
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, compress, islice, repeat
from pathlib import Path
from secrets import token_hex
from typing import Any

import xxhash

from dataflow.engine.refreshing import tokens
from dataflow.records.batches import Batches
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.snapshot import Snapshot

# MEMBERS, and the next for a second input: (input id, key).
# OUTPUTS: (output id, then the input id and the input's position; or the key and 0; or the left id and the right id).
# REMOVED: (a row of an earlier file, as its number times TABLES, plus its table).
MEMBERS, OUTPUTS, REMOVED, TABLES = 0, 2, 3, 4
WIDTHS = (2, 2, 3, 1)
HEADER = struct.Struct("=qqq")  # the table, its rows, and the bytes of its text
CHECKED_BYTES = 1_000_000  # a file up to this size is checked when it is read, and a larger one synced when written
_CHUNK_ROWS = 130_000  # more than CHECKED_BYTES
_STILL_NEEDED = 20_000  # spellings: those of a batch that is being worked on
Traced = Iterable[tuple[Sequence[int], list[Record]]]


class Trail:
    """Notes nothing unless `on`. With a `folder`, the tables go to a file there, and otherwise stay in memory.

    A shape appends to `origins`, and a join to `partners` too, before it gives each output record.
    """

    def __init__(self, on: bool = False, folder: Path | None = None, keys: set[int] | None = None) -> None:
        self.on, self.keys = on, keys  # `keys` are the only ones that a per-key shape is to compute
        self.position = 0  # of the input that a per-record part reads
        self.origins: list[int] = []
        self.partners: list[int] = []
        self.tables = [[array("q") for _ in range(width)] for width in WIDTHS]
        self.spellings: dict[int, bytes] = {}
        self.file: list[Any] | None = None  # its name, size and checksum, once there is one
        self._folder = folder

    def read(
        self, source: Snapshot, query: Query | None = None, fields: Sequence[str] | None = None, spell: bool = False
    ) -> Traced:
        """Batches, after the tokens of their ids. `spell` keeps the ids too, so that a refresh can read them again."""
        if not self.on:
            return Snapshot.traced(source, query, fields)  # which reads no ids
        return ((self.tokens(ids, spell), batch) for ids, batch in source.traced(query, fields))

    def tokens(self, ids: Sequence[Any], spell: bool) -> Sequence[int]:
        found, spellings = tokens.of_ids(ids)
        self.spellings |= spellings if spell else {}
        return found

    def note_keys(self, side: int, ids: Sequence[int], keys: Sequence[Hashable]) -> None:
        if self.on and ids:
            if ids[0] == ids[-1] and len(set(ids)) == 1:  # the records of a file share one id
                keys = list(set(keys))
            self.add(MEMBERS + side, ids[: len(keys)], tokens.of_keys(keys))

    def wanted(self, keys: Sequence[Hashable], records: list[Record]) -> tuple[Sequence[Hashable], list[Record]]:
        if self.keys is None:
            return keys, records
        kept = list(map(self.keys.__contains__, tokens.of_keys(keys)))
        return list(compress(keys, kept)), list(compress(records, kept))

    def note_output(self, batches: Batches, first_id: int) -> Iterator[list[Record]]:
        """Passes the batches on. Their records have their own `_id`, or get the numbers from `first_id`."""
        for batch in filter(None, batches):
            rows = len(batch)
            if self.on:
                given = "_id" in batch[0] and self.tokens([record.get("_id") for record in batch], spell=True)
                partners = self.partners[:rows] or [self.position] * rows
                self.add(OUTPUTS, given or range(first_id, first_id + rows), self.origins[:rows], partners)
            del self.origins[:rows], self.partners[:rows]
            first_id += rows
            yield batch

    def add(self, table: int, *columns: Iterable[int]) -> None:
        for held, column in zip(self.tables[table], columns, strict=True):
            held.fromlist(column if type(column) is list else list(column))
        if len(self.tables[table][0]) > _CHUNK_ROWS:
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._folder and self.file:
            self.spellings = {}
            if self.file[1] > CHECKED_BYTES:
                with suppress(FileNotFoundError), open(self._folder / self.file[0], "rb") as file:
                    os.fsync(file.fileno())

    def _flush(self) -> None:
        if self._folder is None:
            return
        pieces: list[Any] = []
        for table, columns in enumerate(self.tables):
            if rows := len(columns[0]):
                spelt = list(map(self.spellings.get, columns[0], repeat(b""))) if self.spellings else []
                text = b"".join(spelt)
                text += bytes(-len(text) % 8)
                bounds = array("q", accumulate(map(len, spelt), initial=0) if text else ())
                pieces += [HEADER.pack(table, rows, len(text)), *columns, bounds, text]
                self.tables[table] = [array("q") for _ in columns]
        self.spellings = dict(islice(self.spellings.items(), max(0, len(self.spellings) - _STILL_NEEDED), None))
        if pieces:
            data = b"".join(pieces)  # a file of more than one such write is large
            self.file = self.file or [token_hex(8), 0, xxhash.xxh3_64_hexdigest(data)]
            try:
                with open(os.open(self._folder / self.file[0], os.O_WRONLY | os.O_CREAT, 0o600), "ab") as file:
                    self.file[1] += file.write(data)
            except OSError:  # the cache was deleted or is full. The size no longer matches, so it will not be used.
                self.file[1] += 1
