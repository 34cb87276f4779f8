"""Projects, settings and secrets: from the environment first, then from `dataflow.toml`."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dataflow.errors import UsageError, did_you_mean

FILE_NAME = "dataflow.toml"
_KEYS = ("home", "url", "postgresql_url", "mysql_url", "mongod")
_TABLES = {"connections": "CONNECTION", "secrets": "SECRET"}
_CREDENTIALS = re.compile(r"(?<=://)([^:/@\s]*):(\S*)@")
_PASSWORD = re.compile(r"(?s)://[^:/@]*:(.*)@")  # in a whole setting, where it may even hold a space
_SECRET_OPTION = re.compile(r"(?i)([?&]\w*(?:password|token|secret|properties)\w*=)[^&\s]*")
_SHORTEST_MASKED = 4  # masking a shorter secret would garble ordinary words, and so give it away


@dataclass(frozen=True)
class Project:
    """Where the settings come from. `folder` is None outside any project."""

    folder: Path | None
    working_folder: Path
    url: str | None = field(default=None, repr=False)

    @property
    def file(self) -> Path:
        return (self.folder or _user_home()) / FILE_NAME

    @cached_property
    def home(self) -> Path:
        """The folder for the embedded server's data and the caches."""
        return self.path("HOME") or (self.folder / ".dataflow" if self.folder else _user_home())

    @property
    def spill(self) -> Path:
        """The folder for what does not fit in memory. /tmp may itself be memory."""
        return self.home / "spill"

    def get(self, name: str) -> str | None:
        """The setting `DATAFLOW_<name>`, or None."""
        if name == "URL" and self.url:
            return self.url
        return os.environ.get(f"DATAFLOW_{_normal(name)}") or self.in_file().get(_normal(name))

    def path(self, name: str) -> Path | None:
        """A setting that is a path. One from the file is relative to the file."""
        value = self.get(name)
        if not value:
            return None
        base = self.working_folder if os.environ.get(f"DATAFLOW_{name}") else self.file.parent
        return (base / Path(value).expanduser()).resolve()

    def secrets(self) -> set[str]:
        """Every secret, and every password in a URL, that the settings hold."""
        settings = [*self.in_file().items(), ("URL", self.url or "")]
        settings += [(key[9:], value) for key, value in os.environ.items() if key.startswith("DATAFLOW_")]
        found = {value for name, value in settings if name.startswith("SECRET_")}
        for _, value in settings:
            if match := _PASSWORD.search(value):
                found |= {match[1], unquote(match[1])}
        return found - {""}

    def in_file(self) -> dict[str, str]:
        """The file's settings, each by the name that follows `DATAFLOW_` in the environment."""
        try:
            return _flatten(tomllib.loads(self.file.read_text("utf-8-sig")))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise UsageError(f"{self.file}: {error}") from None


_connected: str | None = None
_pinned: list[Project] = []
_threads_own: ContextVar[Project | None] = ContextVar("project", default=None)


def project() -> Project:
    """The project in force: that of the nearest `dataflow.toml` that the user owns, at or above the working folder."""
    if own := _threads_own.get():
        return own
    if _pinned:
        return _pinned[-1]
    here = Path.cwd()
    for folder in (here, *here.parents):
        file = folder / FILE_NAME
        if os.path.isfile(file) and file.stat().st_uid == os.geteuid() and folder != _user_home():
            return Project(folder, here, _connected)
    return Project(None, here, _connected)


@contextmanager
def pinned(chosen: Project) -> Iterator[None]:
    """Keeps to one project while users' code runs in other folders."""
    _pinned.append(chosen)
    try:
        yield
    finally:
        _pinned.remove(chosen)


@contextmanager
def pinned_for_thread(chosen: Project) -> Iterator[None]:
    """The same for work in the background, which must not move the program's other threads."""
    token = _threads_own.set(chosen)
    try:
        yield
    finally:
        _threads_own.reset(token)


def connect(url: str | None) -> None:
    """Uses the MongoDB server at `url` as the catalog from now on. None goes back to the settings."""
    global _connected
    if not _pinned:  # a module that is loaded during a run must not move that run
        _connected = url


def secret(name: str) -> str:
    """The secret `name`, read now from `DATAFLOW_SECRET_<NAME>` or from `[secrets]` in `dataflow.toml`."""
    return named_setting("secrets", name)


def named_setting(table: str, name: str) -> str:
    """One entry of `[secrets]` or `[connections]`, or an error that says where to put it."""
    key = f"{_TABLES[table]}_{_normal(name)}"
    value = project().get(key)
    if value is None:
        raise UsageError(
            f'the {table[:-1]} "{name}" is not set. Set DATAFLOW_{key}, '
            f'or put {name} = "..." under [{table}] in {project().file}.'
        )
    return value


def redact(text: str) -> str:
    """`text` without the passwords of its URLs, and without any secret of the settings."""
    text = _SECRET_OPTION.sub(r"\1***", _CREDENTIALS.sub(r"\1:***@", text))
    return starred(text, [value for value in project().secrets() if len(value) >= _SHORTEST_MASKED])


def starred(text: str, values: Iterable[str]) -> str:
    """`text` with stars for the values, also where `repr` has escaped them."""
    for value in sorted(values, key=len, reverse=True):
        text = text.replace(value, "***").replace(repr(value)[1:-1], "***")
    return text


def _user_home() -> Path:
    return Path.home() / ".dataflow"


def _normal(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def _flatten(document: dict[str, Any]) -> dict[str, str]:
    settings: dict[str, str] = {}
    for key, value in document.items():
        if key in _TABLES and isinstance(value, dict):
            settings |= {f"{_TABLES[key]}_{_normal(name)}": str(entry) for name, entry in value.items()}
        elif key in _KEYS and isinstance(value, str):
            settings[key.upper()] = value
        elif key in _KEYS or key in _TABLES:
            raise ValueError(f'"{key}" must be {"a table" if key in _TABLES else "quoted text"}.')
        else:
            known = [*_KEYS, *_TABLES]
            raise ValueError(f'"{key}" is not a setting.{did_you_mean(key, known)} Settings: {", ".join(known)}.')
    return settings
