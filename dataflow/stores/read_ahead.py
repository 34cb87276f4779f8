"""Keeps a server's cursor moving, however slow its reader is."""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import time
from collections.abc import Generator, Iterator
from queue import SimpleQueue
from typing import IO, TypeVar

from dataflow.records.values import Record

Chunk = TypeVar("Chunk", bytes, list[Record])
PATIENCE_SECONDS = 20.0  # well inside the time that servers keep a snapshot or an idle cursor
_CHUNKS_IN_MEMORY = 2


def read_ahead(chunks: Generator[Chunk, None, None]) -> Iterator[Chunk]:
    """Fetches `chunks` on a second thread. Once a read has taken long, the rest is fetched to disk at full speed."""
    ready: SimpleQueue[Chunk | tuple[int, int] | BaseException | None] = SimpleQueue()
    room = threading.Semaphore(_CHUNKS_IN_MEMORY)
    abandoned = threading.Event()
    deadline = time.monotonic() + PATIENCE_SECONDS

    def fetch(overflow: IO[bytes]) -> None:
        try:
            for chunk in chunks:
                has_room = room.acquire(timeout=max(0.0, deadline - time.monotonic()))
                if abandoned.is_set():
                    return
                if has_room:
                    ready.put(chunk)
                else:
                    start, length = overflow.tell(), overflow.write(pickle.dumps(chunk))
                    overflow.flush()
                    ready.put((length, start))
            ready.put(None)
        except BaseException as error:
            ready.put(error)
        finally:
            chunks.close()

    with tempfile.TemporaryFile() as overflow:
        threading.Thread(target=fetch, args=[overflow], name="dataflow-read", daemon=True).start()
        try:
            while (item := ready.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                if isinstance(item, tuple):
                    yield pickle.loads(os.pread(overflow.fileno(), *item))
                else:
                    room.release()
                    yield item
        finally:
            abandoned.set()
            room.release()
