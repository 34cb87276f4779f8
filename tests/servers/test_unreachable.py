"""A server that is down, is silent, or refuses the login gives one line, with no password in it."""

import os
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest
import sqlalchemy

import dataflow
from dataflow import DataNode, ServerError, UsageError, settings
from tests.support.deployments import PASSWORD, reserved_port
from tests.support.processes import COMMAND, wait_for
from tests.support.sql_servers import execute
from tests.support.stores import BACKENDS, DATABASE

TITLES = {"mongodb": "MongoDB", "postgresql": "PostgreSQL", "mysql": "MySQL"}
WRONG = "wr0ng/s3cret@é€"


def assert_each_is_one_line(urls, expected, project, monkeypatch):
    """Uses each URL as a connection, and a MongoDB one as the catalog too: from Python and the command, all at once."""

    def from_python(name, catalog):
        with settings.pinned_for_thread(settings.Project(project, project, catalog)), pytest.raises(ServerError) as got:
            dataflow.data_node(name).all()
        assert got.value.__cause__ is None and got.value.__suppress_context__  # or a traceback would show the driver's
        return str(got.value)

    def from_command(name, catalog):
        more = {"DATAFLOW_URL": catalog} if catalog else {}
        done = subprocess.run([*COMMAND, "head", name], env=os.environ | more, capture_output=True, timeout=120)
        assert (done.returncode, done.stdout) == (1, b"")
        return done.stderr.decode()

    cases = []
    for number, (backend, url) in enumerate(urls):
        monkeypatch.setenv(f"DATAFLOW_CONNECTION_N{number}", url)
        DataNode.create(f"n{number}", db_backend=backend, db_name=DATABASE, connection=f"n{number}")
        cases += [(backend, f"n{number}", catalog) for catalog in [None, *[url] * (backend == "mongodb")]]
    with ThreadPoolExecutor(2 * len(cases)) as pool:
        said = [(backend, pool.submit(way, *case)) for backend, *case in cases for way in (from_command, from_python)]
    for backend, future in said:
        [line] = future.result().splitlines()
        assert TITLES[backend] in line and re.search(expected, line), line
        assert "s3cret" not in line and len(line) < 400, line


def test_a_server_that_is_down_or_silent(project, monkeypatch):
    with reserved_port() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        ports = closed, silent.getsockname()[1]
        urls = [(each, f"{each}://app:{quote(WRONG, safe='')}@127.0.0.1:{n}/db") for each in BACKENDS for n in ports]
        assert_each_is_one_line(urls, r"cannot reach .* Check the URL", project, monkeypatch)


@pytest.fixture
def guarded(request, deployments, stores):
    """By back end, the URL of a user whose password, which is left as `{}`, needs escaping."""
    postgresql, mysql = (request.getfixturevalue(f"{backend}_url") for backend in BACKENDS[1:])
    if "host=/tmp" not in postgresql or "unix_socket=/tmp" not in mysql:
        pytest.skip("it adds users, which it does only to servers that the tests started")
    with ExitStack() as undo:
        execute(mysql, None, f"CREATE USER app IDENTIFIED BY '{PASSWORD}'", f"GRANT ALL ON {DATABASE}.* TO app")
        undo.callback(execute, mysql, None, "DROP USER app")
        execute(postgresql, None, f"CREATE USER app PASSWORD '{PASSWORD}' IN ROLE postgres")
        rules = Path(execute(postgresql, None, "SHOW hba_file")[0][0])
        rules.write_text(f"local all app scram-sha-256\n{rules.read_text()}")
        execute(postgresql, None, "SELECT pg_reload_conf()")
        wait_for(lambda: refuses(postgresql.replace("postgres@", "app:x@")))
        yield {
            "mongodb": re.sub("//.*@", "//app:{}@", deployments("read-write").url),
            "postgresql": postgresql.replace("postgres@", "app:{}@"),
            "mysql": mysql.replace("root@", "app:{}@"),
        }


def refuses(url):
    try:
        execute(url, "postgres", "SELECT 1")
    except sqlalchemy.exc.OperationalError:
        return True


def test_a_wrong_password_and_then_the_right_one(guarded, project, monkeypatch):
    wrong = [(backend, url.format(quote(WRONG, safe=""))) for backend, url in guarded.items()]
    assert_each_is_one_line(
        wrong, "refused the login|password authentication failed|Access denied", project, monkeypatch
    )
    for backend, url in guarded.items():
        monkeypatch.setenv(f"DATAFLOW_CONNECTION_{backend.upper()}", url.format(quote(PASSWORD, safe="")))
        node = DataNode.create(backend, db_backend=backend, db_name=DATABASE, connection=backend)
        node.add([{"n": 1}])
        assert node.all() == [{"n": 1}]


@pytest.mark.parametrize("password", ["s3@cret", "12/s3cret", "s3cret?x", "s3cret%", "s3cret word@", "s3cret:[x]/"])
def test_a_mongodb_password_that_is_not_escaped_is_not_shown(project, password):
    with reserved_port() as port:
        dataflow.connect(f"mongodb://app:{password}@127.0.0.1:{port}/")
        with pytest.raises(UsageError, match="percent-encode") as caught:
            DataNode.find_by(name="any")
    assert "cret" not in str(caught.value)
