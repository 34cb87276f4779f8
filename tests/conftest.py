"""Fixtures on real servers. A test that uses the catalog asks for `project`."""

import os
import signal
import subprocess
from pathlib import Path

import pymongo
import pytest
from hypothesis import HealthCheck, settings

import dataflow
from dataflow.catalog.catalog import current
from dataflow.catalog.server import EmbeddedServer
from dataflow.settings import Project
from tests.support.mongod import own_server
from tests.support.processes import COMMAND

pytest_plugins = ["tests.support.stores", "tests.support.selection", "tests.support.capped"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with it ignored

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
_KEPT = ("DATAFLOW_MONGOD", "DATAFLOW_POSTGRESQL_URL", "DATAFLOW_MYSQL_URL")
for _name in [name for name in os.environ if name.startswith("DATAFLOW_") and name not in _KEPT]:
    del os.environ[_name]


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """The folder of the embedded server that the tests share."""
    folder = tmp_path_factory.mktemp("home")
    yield folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATAFLOW_HOME", str(folder))
        EmbeddedServer(Project(None, folder)).stop()


@pytest.fixture
def project(home, chosen_server, tmp_path, monkeypatch):
    """An empty catalog, and an empty working folder that is a project."""
    monkeypatch.setenv("DATAFLOW_HOME", str(home))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dataflow.toml").touch()
    if chosen_server:
        monkeypatch.setenv("DATAFLOW_URL", chosen_server.url)
    wipe(chosen_server.admin_url if chosen_server else current().url)
    yield tmp_path
    dataflow.connect(None)


@pytest.fixture
def mongo(project, chosen_server):
    """Another program's client on the same server."""
    with pymongo.MongoClient(chosen_server.admin_url if chosen_server else current().url, tz_aware=True) as client:
        yield client


@pytest.fixture(scope="session")
def standalone_url(tmp_path_factory):
    with own_server(tmp_path_factory.mktemp("standalone")) as url:
        yield url


@pytest.fixture(params=["replica set", "standalone"])
def either_server(request, project, chosen_server, monkeypatch):
    """Like `project`, once on each kind of MongoDB server."""
    if request.param == "standalone" and not chosen_server:
        monkeypatch.setenv("DATAFLOW_URL", request.getfixturevalue("standalone_url"))
        wipe(current().url)
    return request.param


@pytest.fixture
def run(project):
    """Runs the real command, and checks its exit status."""

    def run(*arguments, status=0, **options):
        done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def public_data():
    if not PUBLIC_DATA.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return PUBLIC_DATA


def wipe(url):
    with pymongo.MongoClient(url, w=1) as client:
        for name in set(client.list_database_names()) - {"admin", "config", "local", "dataflow"}:
            client.drop_database(name)
        for name in set(client.dataflow.list_collection_names()) - {"dataflow.meta"}:
            client.dataflow[name].delete_many({})
