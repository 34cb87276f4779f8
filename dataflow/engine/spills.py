"""Folders for what a piece of work keeps on disk."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex

from dataflow.settings import Project


@contextmanager
def spill_folder(project: Project, name: str) -> Iterator[Path]:
    """A path that nothing else has. It also clears what a killed run left under that name."""
    parent = project.spill / name
    shutil.rmtree(parent, ignore_errors=True)
    try:
        yield parent / token_hex(4)
    finally:
        shutil.rmtree(parent, ignore_errors=True)
