"""Batches of events, and the files that keep them when a program must end before they are stored."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from pathlib import Path

import bson

from dataflow.records.values import Record
from dataflow.stores.mongodb import codec

EVENT_WEIGHT = 100  # what an event costs in memory, and on the server, beyond its bytes
BATCH_WEIGHT = 4_000_000


@dataclass(frozen=True, eq=False)
class Batch:
    """Its `id` stays the same through every attempt to store it, in any process."""

    table: str
    events: Sequence[bytes] = ()
    weight: int = 0
    file: Path | None = None  # holds the events, if an earlier program saved them
    id: str = field(default_factory=lambda: f"{time.time_ns()}-{secrets.token_hex(6)}")

    def records(self) -> list[Record]:
        if self.file is None:
            return bson.decode_all(b"".join(self.events), codec.OPTIONS)
        with suppress(FileNotFoundError):  # another logger has stored them
            return bson.decode_all(self.file.read_bytes(), codec.OPTIONS)[1:]
        return []


def batches_for(table: str, events: list[bytes]) -> Iterator[Batch]:
    ends = [total // BATCH_WEIGHT for total in accumulate(len(event) + EVENT_WEIGHT for event in events)]
    start = 0
    for _, group in groupby(ends):
        some = events[start : (start := start + len(list(group)))]
        yield Batch(table, some, sum(map(len, some)) + EVENT_WEIGHT * len(some))


@dataclass(frozen=True)
class Saved:
    """A folder with a file for each batch: a document that names the table, then the events."""

    folder: Path

    def add(self, batch: Batch) -> None:
        from dataflow.stores.formats.publishing import replacing

        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(self.folder / f"{batch.id}.bson") as file:
            file.writelines([bson.encode({"table": batch.table}), *batch.events])

    def batches(self) -> list[Batch]:
        found = []
        for path in sorted(self.folder.glob("*.bson")):
            with suppress(FileNotFoundError), path.open("rb") as file:
                found.append(Batch(next(bson.decode_file_iter(file))["table"], file=path, id=path.stem))
        return found
