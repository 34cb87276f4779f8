"""A base for other packages' stores that read and replace a dataset whole."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import xxhash

from dataflow import settings
from dataflow.errors import DataError, DataflowError, ServerError, UsageError
from dataflow.records.batches import Batches, batches_of
from dataflow.records.schema import check_records
from dataflow.records.values import Record, as_read_back, digest_of
from dataflow.stores.dataset import MISSING, Database, Index
from dataflow.stores.evaluated import Spooled, WholeDataset
from dataflow.stores.files.staging import FileStaging, drop_stagings
from dataflow.stores.staging import Written


class SimpleStore(Database):
    """A subclass defines the three methods below. `url` is the node's connection, and `name` its `db_name`."""

    @abstractmethod
    def read(self, dataset: str) -> Iterable[Record] | None:
        """One version of the records, as they were written and in that order. None if there is no such dataset."""

    @abstractmethod
    def replace(self, dataset: str, records: Iterator[Record]) -> None:
        """Creates or replaces the dataset, atomically."""

    @abstractmethod
    def drop(self, dataset: str) -> None:
        """Removes the dataset, if it exists."""

    def dataset(self, name: str, indexes: Sequence[Index], options: Mapping[str, Any]) -> SimpleDataset:
        return SimpleDataset(self, name, tuple(indexes), options.get("schema") or {})

    def observe(self, names: Sequence[str], memory: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        return {name: f"{SimpleDataset(self, name).identity()}/" for name in names}, memory

    def versions_can_recur(self) -> bool:
        return True


@dataclass(frozen=True)
class SimpleDataset(WholeDataset):
    database: SimpleStore

    def identity(self) -> str:
        with self.calling():
            records = self.database.read(self.name)
            return MISSING if records is None else _checksum(batches_of(records))

    def snapshot(self) -> Spooled:
        def checked(batch: list[Record]) -> list[Record]:
            check_records(batch, self.schema)
            return as_read_back(batch)

        with self.calling():
            records = self.database.read(self.name)
            return Spooled.of(map(checked, batches_of(() if records is None else records)))

    def info(self) -> dict[str, Any]:
        return {"size": self.snapshot().size, "indexes": []}

    def exists(self) -> bool:
        return self.identity() != MISSING

    def is_empty(self) -> bool:
        return not self.snapshot().rows

    def holds_others(self, published: dict[str, int]) -> bool:
        return self.identity() not in {MISSING, _checksum([]), *published}

    def staging(self) -> _Staging:
        return _Staging(self)

    def settle(self, token: str | None = None) -> bool:
        drop_stagings(self.aside)
        return False

    def reindex(self, before: Sequence[Index]) -> None:
        if self.indexes:
            raise UsageError("its store has no `indexes`. Leave that option out.")

    def drop(self) -> None:
        with self.calling():
            self.database.drop(self.name)

    @property
    def aside(self) -> Path:
        place = ascii([type(self.database), settings.redact(self.database.url), self.database.name, self.name])
        return settings.project().spill / xxhash.xxh3_64_hexdigest(place.encode())

    @contextmanager
    def calling(self) -> Iterator[None]:
        try:
            yield
        except DataflowError:
            raise
        except Exception as error:
            raise ServerError(settings.redact(f"{type(self.database).__name__} failed: {error!r}")) from None


class _Staging(FileStaging):
    """The version is that of the staged records, so a paused writer's late `replace` can never pass for this one."""

    def __init__(self, dataset: SimpleDataset) -> None:
        super().__init__(dataset.aside, {}, dataset.schema)
        self._dataset = dataset

    def read_back(self, written: Sequence[Written]) -> Any:
        return self.snapshot(written)

    def repeats(self, written: Sequence[Written], ordered: bool, unknown: bool) -> bool:
        return unknown and self.seal(written, "", None) == self._dataset.identity()

    def seal(self, written: Sequence[Written], version_before: str, rows_before: int | None) -> str:
        self._staged = self.snapshot(written)
        with self._unless_taken_over():
            self._identity = _checksum(self._staged.scan())
        return self._identity

    def swap(self, version_before: str) -> str:
        dataset = self._dataset
        with dataset.calling(), self._unless_taken_over():
            self.ready.touch()  # fails if another run has taken over
            dataset.database.replace(dataset.name, chain.from_iterable(map(as_read_back, self._staged.scan())))
        self.discard()
        if dataset.identity() != self._identity:
            raise DataError(
                f"{type(dataset.database).__name__} does not give back the records that were written to it. "
                "Convert the values that it cannot hold, and replace what it now has."
            )
        return f"{self._identity}/"


def _checksum(batches: Batches) -> str:
    """A null field counts as a missing one, as a table cannot tell them apart."""
    digest = xxhash.xxh3_128()
    for record in chain.from_iterable(batches):
        digest.update(digest_of({name: value for name, value in record.items() if value is not None}))
    return digest.hexdigest()
