"""One lane's servers, on a small disk of their own."""

import os
import resource
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import quote

import psutil
import pymongo

from tests.support import sql_servers
from tests.support.mongod import program
from tests.support.processes import is_alive, wait_for

_DISK_BYTES = 1500 * 2**20  # at most: only what is written takes memory


def mongodb(folder, data):
    def leads(server):
        if "Waiting for connections" not in server.log.read_text():
            return False
        with pymongo.MongoClient(server.url) as client:
            hello = client.admin.command("hello")
            if not client.local.system.replset.find_one():
                client.admin.command("replSetInitiate", {"_id": "own", "members": [{"_id": 0, "host": socket}]})
            return hello["isWritablePrimary"]

    data.mkdir()
    socket = f"{folder}/m.sock"
    command = [program(), f"--dbpath={data}", f"--bind_ip={socket}", "--nounixsocket", "--replSet=own", "--quiet"]
    command += ["--wiredTigerCacheSizeGB=0.25", "--oplogSize=100", "--slowms=60000"]
    command += ["--setParameter=diagnosticDataCollectionEnabled=false"]
    # Frequent checkpoints keep recovery short, and a journal of small files soon notices a full disk.
    command += ["--syncdelay=10", "--wiredTigerEngineConfigString=log=(file_max=200KB,prealloc=false)"]
    return sql_servers.Server(command, socket, f"mongodb://{quote(socket, safe='')}/?directConnection=true", leads)


def postgresql(folder, data):
    return sql_servers.postgresql(folder, data, True)


def mysql(folder, data):
    # With a binary log, the server meets a full disk by sleeping for a minute.
    lean = "--skip-log-bin", "--performance-schema=OFF", "--innodb-redo-log-capacity=32M"
    lean += "--tls-version=", "--auto-generate-certs=OFF"  # the proxy reads the requests
    return sql_servers.mysql(folder, data, True, *lean)


def kill(server):
    family = _family(server)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    server.process.wait()
    wait_for(lambda: not any(map(is_alive, family)))


def _family(server):
    """Its processes. The first is stopped while they are listed, so that it makes no more."""
    if server.process.poll() is not None:
        return []
    first = psutil.Process(server.process.pid)
    first.suspend()
    return [first, *first.children(recursive=True)]


class Disk:
    """A tmpfs. Where none may be mounted it is a plain folder, and a limit on the size of files stands in."""

    def __init__(self, path):
        self.path = path

    def __enter__(self):
        self.path.mkdir()
        self.mounted = self._mount(f"size={_DISK_BYTES}")
        return self

    def __exit__(self, *_):
        if self.mounted:
            subprocess.run(["umount", "--lazy", self.path], check=True)

    @contextmanager
    def full(self, server):
        if self.mounted:
            wait_for(lambda: self._mount(f"remount,size={psutil.disk_usage(self.path).used}"))
        else:
            _limit(server, 0)
        try:
            yield
        finally:
            self._mount(f"remount,size={_DISK_BYTES}") if self.mounted else _limit(server, resource.RLIM_INFINITY)

    def _mount(self, options):
        command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", self.path]
        return not subprocess.run(command, capture_output=True).returncode


def _limit(server, size):
    for process in _family(server):
        with suppress(psutil.NoSuchProcess):
            # As the server's own user, since even root may lack the right to limit another's process.
            who = {"user": process.uids().real, "group": process.gids().real} if os.geteuid() == 0 else {}
            subprocess.run(["prlimit", f"--pid={process.pid}", f"--fsize={size}:"], capture_output=True, **who)
            process.resume()
