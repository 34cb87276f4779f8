"""Calls the Graphviz that pygraphviz's wheels include."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()  # Graphviz keeps its state in globals


def draw(dot: str, format: str) -> bytes:
    from pygraphviz import AGraph

    with _lock, _silenced():
        graph = AGraph(string=dot)
        try:
            return graph.draw(format=format, prog="dot")
        finally:
            graph.close()


@contextmanager
def _silenced() -> Iterator[None]:
    """The wheels' fontconfig is older than most systems' settings for it, and complains of them on standard error."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
