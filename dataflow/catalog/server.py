"""The embedded server: a one-member replica set on a Unix socket, in a folder that only its owner can enter."""

from __future__ import annotations

import os
import re
import signal
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import xxhash
from pymongo import MongoClient
from pymongo.errors import ConnectionFailure, OperationFailure

from dataflow.catalog.fetch import fetched
from dataflow.errors import ServerError
from dataflow.settings import Project

MONGODB_VERSION = "8.0"
ALTERNATIVES = "Set DATAFLOW_URL to a MongoDB server, or DATAFLOW_MONGOD to a mongod program."
_REPLICA_SET = "dataflow"
_LONGEST_SOCKET_PATH = 100
_PATIENCE_SECONDS = 300  # recovery after a crash can be slow
_NOT_INITIATED, _WRONG_HOST = 94, 93
_OPEN_FILES = 64_000  # each collection is a file, and the server aborts when it cannot open one


class EmbeddedServer:
    stays_stopped = False  # set by a process that only watches, and so must not undo a `stop`

    def __init__(self, project: Project) -> None:
        self._project = project
        self.folder = project.home / "server"
        self.data = self.folder / "data"
        self._log = self.folder / "mongod.log"
        self._ready = self.folder / "ready"

    @cached_property
    def socket(self) -> Path:
        beside = self.folder / "mongod.sock"
        if len(str(beside)) <= _LONGEST_SOCKET_PATH and re.fullmatch(r"[\w./-]+", str(beside), re.ASCII):
            return beside
        # Not TMPDIR: cron must find the same socket without it.
        return Path(f"/tmp/dataflow-{os.geteuid()}", f"{xxhash.xxh3_64_hexdigest(os.fsencode(self.folder))}.sock")

    @property
    def url(self) -> str:
        return f"mongodb://{quote(str(self.socket), safe='')}/?directConnection=true"

    def ensure(self) -> int:
        """Starts the server unless it is up. Returns a number that is new after each start."""
        if not self.is_up():
            with self._exclusive():
                if self.stays_stopped and not self._ready.exists():  # a crash leaves that file
                    raise ServerError("the embedded server has been stopped. Start it with `dataflow server start`.")
                if not self.is_up():
                    self._start()
        return self._ready.stat().st_mtime_ns

    def is_up(self) -> bool:
        return os.path.exists(self._ready) and self._listens()

    def pid(self) -> int | None:
        """The server's process id. Its lock on the data, unlike a pid file, cannot outlive it."""
        import fcntl

        with suppress(FileNotFoundError, ValueError), (self.data / "mongod.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(lock.read())
        return None

    def stop(self) -> bool:
        """Stops the server cleanly. False if it was not running."""
        if not self.folder.exists():
            return False
        with self._exclusive():
            return self._stop()

    def _listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.socket)):
                return False
        _require_own(self.socket.parent)
        return True

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        from filelock import FileLock

        try:
            for folder in (self.folder, self.socket.parent):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                _require_own(folder)
        except OSError as error:
            raise ServerError(f"cannot make the server's folder: {error}. Set DATAFLOW_HOME to another.") from None
        with FileLock(self.folder / "lock"):
            yield

    def _stop(self) -> bool:
        self._ready.unlink(missing_ok=True)
        pid = self.pid()
        if pid is None:
            return False
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
        self._wait(lambda: self.pid() is None and not self._listens(), "stop")
        return True

    def _start(self) -> None:
        self._stop()  # one that lost its socket, or whose starter was killed
        first = not self.data.exists()
        program = self._project.path("MONGOD") or fetched("mongodb", MONGODB_VERSION, ALTERNATIVES) / "mongod"
        self.data.mkdir(0o700, exist_ok=True)
        (self.folder / ".gitignore").write_text("*\n")
        process = self._spawn(program)
        self._wait(lambda: self._running(process) and self._listens(), "start")
        client: MongoClient[dict[str, object]]
        with MongoClient(self.url, serverSelectionTimeoutMS=1000) as client:
            self._wait(lambda: self._running(process) and self._leads(client), "start")
        self._ready.touch()
        if first:
            print(f"dataflow: started MongoDB. Your data lives in {self.data}", file=sys.stderr)

    def _spawn(self, program: Path) -> subprocess.Popen[bytes]:
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
        options = {
            "dbpath": self.data,
            "bind_ip": self.socket,
            "replSet": _REPLICA_SET,
            "wiredTigerCacheSizeGB": round(max(0.25, min(4, memory / 8)), 2),
            "oplogSize": 1024,
            "oplogMinRetentionHours": 0.1,  # so that no bulk write can push out history that is still unread
            "slowms": 60_000,
            "setParameter": "diagnosticDataCollectionEnabled=false",
        }
        command = [str(program), "--nounixsocket", "--quiet", *(f"--{name}={value}" for name, value in options.items())]
        command += ["--setParameter=shutdownTimeoutMillisForSignaledShutdown=0"]
        try:
            with self._log.open("wb") as log:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    env={},
                    umask=0o077,
                    start_new_session=True,
                )
        except OSError as error:
            raise ServerError(f"cannot run {program}: {error.strerror}. {ALTERNATIVES}") from None
        threading.Thread(target=process.wait, name="dataflow-reaper", daemon=True).start()
        return process

    def _running(self, process: subprocess.Popen[bytes]) -> bool:
        if process.returncode == -signal.SIGILL:
            raise ServerError(f"this processor lacks instructions that MongoDB needs (AVX on x86-64). {ALTERNATIVES}")
        if process.returncode is not None:
            raise ServerError(f"MongoDB ended with status {process.returncode}. See {self._log}. {ALTERNATIVES}")
        return True

    def _leads(self, client: MongoClient[dict[str, object]]) -> bool:
        """Whether the server takes writes. Sets up the replica set when it is new, or its folder has moved."""
        config = {"_id": _REPLICA_SET, "version": 1, "members": [{"_id": 0, "host": str(self.socket)}]}
        with suppress(ConnectionFailure, OperationFailure):  # it is still starting
            try:
                client.admin.command("replSetGetStatus")
            except OperationFailure as error:
                if error.code == _NOT_INITIATED:
                    client.admin.command("replSetInitiate", config)
                elif error.code == _WRONG_HOST:
                    client.admin.command("replSetReconfig", config, force=True)
            return bool(client.admin.command("hello")["isWritablePrimary"])
        return False

    def _wait(self, done: Callable[[], bool], verb: str) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not done():
            if time.monotonic() > deadline:
                raise ServerError(f"MongoDB did not {verb} in {_PATIENCE_SECONDS} seconds. See {self._log}.")
            time.sleep(0.02)


def _require_own(folder: Path) -> None:
    """The server has no password: the folder of its socket is all that keeps others out."""
    status = folder.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        raise ServerError(f"{folder} is not a folder of this user's. Run as its owner, or set DATAFLOW_HOME.")
    if status.st_mode & 0o077:
        folder.chmod(0o700)
