"""Batches that can be read more than once, in bounded memory."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_IN_MEMORY_BYTES = 8_000_000


@contextmanager
def spooled(batches: Iterable[T], in_memory: int = _IN_MEMORY_BYTES) -> Iterator[Callable[[], Iterator[T]]]:
    """Drains `batches`, and gives a function that reads them again, one read at a time."""

    def read() -> Iterator[T]:
        kept.seek(0)
        return (pickle.load(kept) for _ in range(count))

    with tempfile.SpooledTemporaryFile(in_memory) as kept:
        count = sum(1 for batch in batches if kept.write(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)))
        yield read
