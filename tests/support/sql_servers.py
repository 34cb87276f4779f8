"""Real PostgreSQL and MySQL servers, each on a Unix socket in a folder of its own."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import sqlalchemy

from dataflow.catalog.fetch import fetched
from tests.support.processes import wait_for

POSTGRESQL_VERSION, MYSQL_VERSION = "18", "9.6"
_NOBODY = 65534
_DRIVERS = {"postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}


@contextmanager
def postgresql_server(durable=False):
    """Gives the URL of a new server, with no database in it."""
    root = os.geteuid() == 0
    # The server refuses to run as root, and no other user may enter root's own cache.
    with patch.dict(os.environ, {"XDG_CACHE_HOME": "/var/cache"} if root else {}):
        programs = fetched("postgresql", POSTGRESQL_VERSION, "Or set DATAFLOW_POSTGRESQL_URL.")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        who = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if root else {}
        if root:
            os.chown(folder, _NOBODY, _NOBODY)
            programs.parents[1].chmod(0o755)  # made just above, and it holds only these programs
        # A linguistic collation, as most servers have: it must not leak into comparisons.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        _run([programs / "initdb", "data", "--username=postgres", "--auth=trust", "--no-sync", *locale], folder, **who)
        command = [programs / "postgres", "-D", "data", "-k", folder, "--listen_addresses=", "--timezone=Asia/Tokyo"]
        command += [] if durable else ["--fsync=off", "--full_page_writes=off"]
        with _serving(command, folder, f"postgresql://postgres@/?host={folder}", signal.SIGQUIT, **who) as url:
            yield url


@contextmanager
def mysql_server(durable=False):
    """Gives the URL of a new server, with no database in it."""
    program = fetched("mysql-server", MYSQL_VERSION, "Or set DATAFLOW_MYSQL_URL.") / "mysqld"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        command = [program, "--no-defaults", f"--datadir={folder}/data", *["--user=root"] * (os.geteuid() == 0)]
        if not durable:
            command += ["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF"]
            command += ["--innodb-flush-method=nosync", "--performance-schema=OFF", "--innodb-redo-log-capacity=32M"]
        _run([*command, "--initialize-insecure"], folder)
        command += [f"--socket={folder}/m.sock", "--skip-networking", "--mysqlx=OFF", "--default-time-zone=+09:00"]
        url = f"mysql://root@localhost/?unix_socket={folder}/m.sock"
        # PyMySQL leaks its socket when it cannot connect, and that warning would fail a test.
        with _serving(command, folder, url, signal.SIGKILL, once_logged="ready for connections"):
            yield url


def engine(url, database=None, isolation_level="AUTOCOMMIT"):
    """Another program's way into the server, with every statement committed at once."""
    address = sqlalchemy.make_url(url)
    driver = _DRIVERS.get(address.get_backend_name(), "mysql+pymysql")
    address = address.set(drivername=driver, database=database or address.database)
    return sqlalchemy.create_engine(address, poolclass=sqlalchemy.NullPool, isolation_level=isolation_level)


def execute(url, database, *statements):
    """Runs the statements as another program would, and returns the rows of the last."""
    with engine(url, database).connect().execution_options(no_parameters=True) as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return list(map(tuple, result)) if result.returns_rows else None


def _run(command, folder, **options):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr


@contextmanager
def _serving(command, folder, url, stop, once_logged="", **options):
    def answers():
        assert process.poll() is None, log.read_text()
        try:
            return once_logged in log.read_text() and execute(url, None, "SELECT 1")
        except sqlalchemy.exc.OperationalError:
            return False

    log = Path(folder, "log")
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, stdout=out, stderr=out, **options) as process:
        try:
            wait_for(answers)
            yield url
        finally:
            process.send_signal(stop)
