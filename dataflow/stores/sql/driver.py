"""What a server's Python driver needs said."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from sqlalchemy import URL

CONNECT_SECONDS = 5


class Driver(ABC):
    schemes: ClassVar[tuple[str, ...]]
    name: ClassVar[str]
    options: ClassVar[dict[str, Any]]
    error: ClassVar[type[Exception]]

    @staticmethod
    @abstractmethod
    def address(url: URL, database: str) -> URL:
        """Where to connect, to work in the database."""

    @staticmethod
    @abstractmethod
    def connect(**options: Any) -> Any:
        """The driver's own connection."""

    @staticmethod
    @abstractmethod
    def prepare(raw: Any) -> None:
        """Makes a new connection independent of the server's settings."""

    @staticmethod
    @abstractmethod
    def diagnose(error: Any) -> tuple[str | None, str]:
        """The driver's error as a fault that `database.py` knows, if it is one, and the server's words."""
