"""A node with its ancestors and their data, as one file. The work is imported on first use."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from dataflow.code.loader import is_loading


def dump(node: Any, path: str | os.PathLike[str], data: bool = True) -> int:
    """Writes the node and its ancestors to one file, with their `data` unless it is read-only. Returns their number."""
    from dataflow.nodes.archive_dump import write_archive

    return 0 if is_loading() else write_archive(node, Path(path).expanduser(), data)


def restore(path: str | os.PathLike[str]) -> list[Any]:
    """Creates the archive's nodes with their data, all or none, and returns them. Its compute nodes are stale."""
    from dataflow.nodes.archive_restore import read_archive

    return [] if is_loading() else read_archive(Path(path).expanduser())
