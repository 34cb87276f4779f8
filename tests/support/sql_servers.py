"""Real PostgreSQL and MySQL servers, each on a Unix socket in a folder of its own."""

import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import sqlalchemy

from dataflow.catalog.fetch import fetched
from tests.support.processes import wait_for

POSTGRESQL_VERSION, MYSQL_VERSION = "18", "9.6"
_NOBODY = 65534
_DRIVERS = {"postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}


class Server:
    """A server's process, which can be killed and started again on the same data."""

    def __init__(self, command, socket, url, answers, stop=signal.SIGKILL, **who):
        self.socket, self.url, self.log = Path(socket), url, Path(socket).with_name("log")
        self._command, self._answers, self._stop, self._who = command, answers, stop, who

    def start(self):
        def answers():
            assert self.process.poll() is None, self.log.read_text()
            return self._answers(self)

        with self.log.open("w") as out:
            self.process = subprocess.Popen(self._command, cwd=self.log.parent, stdout=out, stderr=out, **self._who)
        wait_for(answers)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.send_signal(self._stop)
        self.process.wait()


def postgresql(folder, data, durable):
    """A new server with no database in it, whose socket and log are in `folder`."""
    root = os.geteuid() == 0
    # The server refuses to run as root, and no other user may enter root's own cache.
    with patch.dict(os.environ, {"XDG_CACHE_HOME": "/var/cache"} if root else {}):
        programs = fetched("postgresql", POSTGRESQL_VERSION, "Or set DATAFLOW_POSTGRESQL_URL.")
    who = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []} if root else {}
    os.mkdir(data)
    if root:
        for each in (folder, data):
            os.chown(each, _NOBODY, _NOBODY)
        programs.parents[1].chmod(0o755)  # made just above, and it holds only these programs
    # A linguistic collation, as most servers have: it must not leak into comparisons.
    locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
    _run([programs / "initdb", data, "--username=postgres", "--auth=trust", "--no-sync", *locale], folder, **who)
    command = [programs / "postgres", "-D", data, "-k", folder, "--listen_addresses=", "--timezone=Asia/Tokyo"]
    command += [] if durable else ["--fsync=off", "--full_page_writes=off"]
    url = f"postgresql://postgres@/?host={folder}"
    return Server(command, f"{folder}/.s.PGSQL.5432", url, _answers, signal.SIGQUIT, **who)


def mysql(folder, data, durable, *options):
    """A new server with no database in it, whose socket and log are in `folder`."""
    program = fetched("mysql-server", MYSQL_VERSION, "Or set DATAFLOW_MYSQL_URL.") / "mysqld"
    command = [program, "--no-defaults", f"--datadir={data}", *["--user=root"] * (os.geteuid() == 0)]
    command += options
    if not durable:
        command += ["--skip-log-bin", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=OFF"]
        command += ["--innodb-flush-method=nosync", "--performance-schema=OFF", "--innodb-redo-log-capacity=32M"]
    _run([*command, "--initialize-insecure"], folder)
    command += [f"--socket={folder}/m.sock", "--skip-networking", "--mysqlx=OFF", "--default-time-zone=+09:00"]

    def answers(server):  # PyMySQL leaks its socket when it cannot connect, and that warning would fail a test
        return "ready for connections" in server.log.read_text() and _answers(server)

    return Server(command, f"{folder}/m.sock", f"mysql://root@localhost/?unix_socket={folder}/m.sock", answers)


@contextmanager
def _serving(make, durable=False):
    """Gives the URL of a new server."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, make(folder, f"{folder}/data", durable) as server:
        yield server.url


postgresql_server, mysql_server = partial(_serving, postgresql), partial(_serving, mysql)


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


def _answers(server):
    try:
        return execute(server.url, None, "SELECT 1")
    except sqlalchemy.exc.OperationalError:
        return False
