"""Fixtures that put data nodes in each store: `DataNode.create(name, **store)`."""

import os
import secrets
from contextlib import contextmanager, nullcontext

import pytest

from tests.support.sql_servers import execute, mysql_server, postgresql_server

BACKENDS = ("mongodb", "postgresql", "mysql")
DATABASE = f"dataflow_test_{secrets.token_hex(4)}"  # the only one touched on a server from the environment
_GIVEN = {backend: os.environ.get(f"DATAFLOW_{backend.upper()}_URL") for backend in BACKENDS[1:]}


@contextmanager
def _server(backend, start, drop):
    with nullcontext(_GIVEN[backend]) if _GIVEN[backend] else start() as url:
        execute(url, None, f"CREATE DATABASE {DATABASE}")
        try:
            yield url
        finally:
            if _GIVEN[backend]:
                execute(url, None, drop)


@pytest.fixture(scope="session")
def postgresql_url():
    with _server("postgresql", postgresql_server, f"DROP DATABASE {DATABASE} WITH (FORCE)") as url:
        yield url


@pytest.fixture(scope="session")
def mysql_url():
    with _server("mysql", mysql_server, f"DROP DATABASE {DATABASE}") as url:
        yield url


@pytest.fixture(params=BACKENDS)
def store(request, project, monkeypatch):
    """The options of a data node in an empty database, once for each store."""
    return emptied(request.param, request, monkeypatch)


@pytest.fixture
def stores(request, project, monkeypatch):
    """The same for all the stores at once, by back end."""
    return {backend: emptied(backend, request, monkeypatch) for backend in BACKENDS}


def emptied(backend, request, monkeypatch):
    if backend != "mongodb":
        url = request.getfixturevalue(f"{backend}_url")
        monkeypatch.setenv(f"DATAFLOW_{backend.upper()}_URL", url)
        if backend == "postgresql":
            schemas = execute(url, DATABASE, "SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_)'")
            execute(url, DATABASE, *(f'DROP SCHEMA "{name}" CASCADE' for (name,) in schemas), "CREATE SCHEMA public")
        else:
            execute(url, None, f"DROP DATABASE {DATABASE}", f"CREATE DATABASE {DATABASE}")
    return {"db_backend": backend, "db_name": DATABASE}
