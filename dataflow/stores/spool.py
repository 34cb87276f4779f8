"""Batches that can be read more than once, in bounded memory."""

from __future__ import annotations

import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import xxhash

from dataflow import settings
from dataflow.errors import DataError
from dataflow.records.batches import Batches
from dataflow.records.packing import pack, unpack
from dataflow.records.values import Record

T = TypeVar("T")
_IN_MEMORY_BYTES = 8_000_000


@contextmanager
def spooled(batches: Iterable[T]) -> Iterator[Callable[[], Iterator[T]]]:
    """Drains `batches`, and gives a function that reads them again, one read at a time."""

    def read() -> Iterator[T]:
        kept.seek(0)
        return (pickle.load(kept) for _ in range(count))

    with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as kept:
        count = sum(1 for batch in batches if kept.write(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)))
        yield read


class Chunk(NamedTuple):
    """One batch in a local file."""

    path: str
    offset: int
    length: int
    rows: int
    digest: int

    def read(self) -> bytes:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            return file.read(self.length)


def write_chunks(path: str, batches: Batches, pack: Callable[[list[Record]], bytes] = pack) -> list[Chunk]:
    chunks = []
    with open(path, "ab") as file:
        for batch in filter(None, batches):
            try:
                data = pack(batch)
            except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
                raise DataError(f"a record holds something that is not data ({error}). Convert it first.") from None
            chunks.append(Chunk(path, file.tell(), len(data), len(batch), xxhash.xxh3_64_intdigest(data)))
            file.write(data)
    return chunks


def read_chunk(chunk: Chunk) -> list[Record]:
    return unpack(chunk.read())[0]


class Scratch:
    """A file that lasts as long as this object does in the process that made it. A worker only borrows it."""

    def __init__(self) -> None:
        import fcntl  # which Windows lacks

        parent = settings.project().spill
        parent.mkdir(0o700, parents=True, exist_ok=True)
        for other in parent.glob("records-*"):  # a lock ends with its process, so a free one was left by a kill
            with suppress(OSError), other.open("rb") as file:
                if os.fstat(file.fileno()).st_size:  # an empty one may be about to be locked
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    other.unlink()
        descriptor, self.path = tempfile.mkstemp(prefix="records-", dir=parent)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        weakref.finalize(self, _release, descriptor, Path(self.path), os.getpid())


def _release(descriptor: int, path: Path, owner: int) -> None:
    if os.getpid() == owner:
        path.unlink(missing_ok=True)
    os.close(descriptor)
