"""Arrow files that carry notes, and appear whole or not at all. Failing to write one is no error."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

import bson
import pyarrow as pa

from dataflow.engine import caches
from dataflow.records.values import Record
from dataflow.stores.mongodb import codec


def opened(path: Path) -> tuple[pa.Schema, Iterable[pa.RecordBatch], Record]:
    file = pa.ipc.open_file(pa.memory_map(str(path)))
    last = file.num_record_batches - 1  # it is empty, and carries the notes
    notes = codec.decode(file.get_batch_with_custom_metadata(last).custom_metadata[b"notes"])
    return file.schema, [file.get_batch(number) for number in range(last)], notes


class Draft:
    def __init__(self, path: Path) -> None:
        self._path, self._aside = path, path.with_name(f"{path.name}.{token_hex(4)}")
        self._writer: Any = None

    def __enter__(self) -> Draft:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer = None
        with suppress(OSError):
            self._aside.unlink()

    def start(self, schema: pa.Schema) -> None:
        self.__exit__()
        self._schema, self._bytes = schema, 0
        with suppress(OSError):
            self._aside.touch(0o600)
            self._writer = pa.ipc.new_file(str(self._aside), schema)

    def add(self, batch: pa.RecordBatch, notes: dict[bytes, bytes] | None = None) -> pa.RecordBatch:
        writer, self._writer, self._bytes = self._writer, None, self._bytes + batch.nbytes
        with suppress(OSError):
            if writer and self._bytes <= caches.LARGEST_COPY_BYTES:
                writer.write_batch(batch, custom_metadata=notes)
                self._writer = writer
        return batch

    def finish(self, notes: Record) -> None:
        nothing = pa.RecordBatch.from_arrays([pa.nulls(0, each.type) for each in self._schema], schema=self._schema)
        self.add(nothing, {b"notes": bson.encode(notes, codec_options=codec.OPTIONS)})
        with suppress(OSError):
            if self._writer:
                self._writer.close()
                with self._aside.open("rb") as file:
                    os.fsync(file.fileno())
                self._aside.replace(self._path)
        caches.trim_columns()
