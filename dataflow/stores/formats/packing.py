"""The bytes of a file, whether it is plain, gzipped or zipped."""

from __future__ import annotations

import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from dataflow.errors import DataError, UsageError

Span = tuple[int, int]  # of bytes: whole lines, or in a file of columns the same share of the rows

# A packed file is refused only past both. Real data packs 5 to 50 times.
MAX_UNPACKED_BYTES = 2**30
MAX_PACKING_RATIO = 200
_BEST_DEFLATE_RATIO = 1032
_USUAL_RATIO = 10
DAMAGED = (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


def unpacked_name(path: Path) -> str:
    """The file's name without .gz or .zip."""
    return path.stem if path.suffix.lower() in (".gz", ".zip") else path.name


class Source:
    """A file that can be read any number of times. `name` is the name that tells its format.

    With a `span`, it is that part of a file that is not packed.
    """

    def __init__(self, path: Path, span: Span | None = None) -> None:
        if not os.path.isfile(path):
            problem = "is not a regular file" if os.path.exists(path) else "does not exist"
            raise UsageError(f"{path.absolute()} {problem}. Give the path of a file.")
        self.path, self.span = path, span
        self.name = unpacked_name(path)
        self._packing = path.suffix.lower()
        size = span[1] - span[0] if span else path.stat().st_size
        limit = _unpacked_limit(path)
        unpacked = 0
        try:
            if self._packing == ".zip":
                with _reading((*DAMAGED, ValueError)), zipfile.ZipFile(path) as archive:
                    self._member = _only_file(archive)
                    archive.open(self._member).close()  # checks its header
                unpacked = self._member.file_size
                self.name = self._member.filename if Path(self._member.filename).suffix else self.name
            elif self._packing == ".gz" and not size:  # which Python's gzip, unlike the program, would accept
                raise DataError("it is empty, so it cannot be unpacked. Fetch it again.")
            elif self._packing == ".gz" and size * _BEST_DEFLATE_RATIO > limit:
                with self.open() as stream:  # gzip records no size that can be trusted
                    while unpacked <= limit and (block := stream.read(2**20)):
                        unpacked += len(block)
        except (DataError, UsageError) as error:
            raise type(error)(f"{path}: {error}") from error.__cause__
        check_unpacked(path, unpacked)
        self.size = unpacked or (size * _USUAL_RATIO if self._packing == ".gz" else size)  # unpacked; an estimate

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The unpacked bytes, as a stream that is seekable unless it is of a span."""
        with _reading(), ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(self.path.open("rb"))
            if self._packing == ".gz":
                stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=stream)))
            elif self._packing == ".zip":
                stream = stack.enter_context(stack.enter_context(zipfile.ZipFile(stream)).open(self._member))
            elif self.span:
                stream.seek(self.span[0])
                stream = stack.enter_context(io.BufferedReader(_Limited(stream, self.size)))
            yield stream

    def whole(self) -> Source:
        return Source(self.path) if self.span else self

    def following(self) -> list[Source]:
        """The rest of the file after the span, if there is any."""
        size = self.path.stat().st_size
        return [Source(self.path, (self.span[1], size))] if self.span and self.span[1] < size else []


class _Limited(io.RawIOBase):
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._left = stream, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(memoryview(buffer)[: self._left])
        self._left -= count
        return count


@contextmanager
def _reading(damaged: tuple[type[Exception], ...] = DAMAGED) -> Iterator[None]:
    try:
        yield
    except damaged as error:
        raise DataError(f"it cannot be unpacked ({error}). Fetch it again, or correct its suffix.") from error
    except OSError as error:
        raise UsageError(f"it cannot be read: {error.strerror or error}.") from error


def _only_file(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    # macOS adds hidden companions to every archive that it makes.
    files = [f for f in archive.infolist() if not f.is_dir() and not PurePosixPath(f.filename).name.startswith(".")]
    if len(files) != 1:
        names = [file.filename for file in files[:5]]
        raise DataError(f"the archive holds {len(files)} files {names}, not one. Unpack it and import each file.")
    check_member(files[0])
    return files[0]


def check_member(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & 0b1000001 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError("the archive is encrypted, or packed by another method than deflate. Unpack it first.")


def check_unpacked(path: Path, size: int) -> None:
    if size > (limit := _unpacked_limit(path)):
        raise DataError(f"{path} unpacks to more than {limit:,} bytes. If you trust it, unpack it first.")


def _unpacked_limit(path: Path) -> int:
    return max(MAX_UNPACKED_BYTES, path.stat().st_size * MAX_PACKING_RATIO)
