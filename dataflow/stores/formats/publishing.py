"""Writes a file whole or not at all."""

from __future__ import annotations

import gzip
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast
from uuid import uuid4

from dataflow.errors import UsageError


@contextmanager
def publish(path: Path) -> Iterator[IO[bytes]]:
    """A stream whose bytes, packed as the suffix says, become the file only if the block succeeds."""
    with replacing(path) as file, _packed(file, path) as stream:
        yield stream


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """The same, with no packing."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    if os.path.exists(target) and not target.is_file():
        raise UsageError(f"{path} is not a regular file. Give the path of a file.")
    if not os.path.isdir(target.parent):
        raise UsageError(f"{path}: the folder {target.parent} does not exist. Create it first.")
    aside = target.with_name(f".dataflow-{uuid4().hex}.tmp")
    try:
        with ExitStack() as stack:
            file = aside.open("xb")
            stack.callback(aside.unlink, missing_ok=True)
            with file:
                if target.exists():
                    shutil.copymode(target, aside)
                yield file
                file.flush()
                os.fsync(file.fileno())
            aside.replace(target)
    except OSError as error:
        raise UsageError(f"{path} was not written: {error}.") from error


@contextmanager
def _packed(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".gz":
        with gzip.GzipFile(path.stem, "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
            yield cast(IO[bytes], packed)
    elif path.suffix.lower() == ".zip":
        member = zipfile.ZipInfo(path.stem)  # with no time, the same records give the same bytes
        member.compress_type = zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(file, "w") as archive, archive.open(member, "w", force_zip64=True) as stream:
            yield stream
    else:
        yield file
