"""A staging for records that are only to be compared with the collection's."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dataflow.records.batches import Batches
from dataflow.stores.mongodb.inserts import Chunk, chunks_of
from dataflow.stores.mongodb.staging import IDS_PER_PART, MongoStaging, digested
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.staging import Written


@dataclass(kw_only=True)
class Trial(MongoStaging):
    """The records wait in local files. The server gets them only if their digests differ, and they are read back."""

    folder: Path
    is_local = False

    def write(self, batches: Batches, part: int = 0) -> Written:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with (self.folder / str(part)).open("wb") as file:
            chunks = chunks_of(batches, self.schema)
            return digested(chunk for chunk in chunks if file.write(pickle.dumps(chunk)))._replace(notes=part)

    def read_back(self, written: Sequence[Written]) -> Snapshot:
        return self.snapshot([self.write_chunks(self._kept(part.notes), part.notes * IDS_PER_PART) for part in written])

    def _kept(self, part: int) -> Iterator[Chunk]:
        with (self.folder / str(part)).open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)
