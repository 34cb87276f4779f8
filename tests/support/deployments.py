"""The kinds of MongoDB server that users have, each started on loopback with small caches."""

import secrets
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path
from urllib.parse import quote

import pymongo
from pymongo.errors import ConnectionFailure, OperationFailure

from dataflow.stores.mongodb import client
from tests.support.mongod import program
from tests.support.processes import wait_for
from tests.support.stores import DATABASE

PASSWORD = "p@ss:w/rd?#%&+ é[1]"
SHARDS = ("first", "second")
DATABASES = ("dataflow", "main", "a", "b", "app", "shop", DATABASE)  # those that the core uses


@contextmanager
def reserved_port():
    """A closed port that only a server of ours can open, even while that server is down."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


class Process:
    """One `mongod` or `mongos`."""

    def __init__(self, command, port, log):
        self.host, self._log = f"127.0.0.1:{port}", log
        self._command = [*command, "--bind_ip=127.0.0.1", f"--port={port}", "--nounixsocket", "--quiet"]
        self._command += ["--setParameter=enableTestCommands=1", "--setParameter=diagnosticDataCollectionEnabled=false"]
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def command(self, *arguments, login="", **options):
        """Runs an administrative command on this very process, once it listens."""
        wait_for(self._listens, 120)
        source = "local" if login.startswith("__system") else "admin"  # a set's own login, before it has any user
        with pymongo.MongoClient(
            f"mongodb://{login}{self.host}/?directConnection=true&authSource={source}"
        ) as connection:
            return connection.admin.command(*arguments, **options)

    def _listens(self):
        assert self._process.poll() is None, self._log.read_text()[-3000:]
        with suppress(ConnectionRefusedError), socket.create_connection(self.host.split(":")):
            return True


class Deployment(ExitStack):
    """`url` is for dataflow, and `admin_url` for other programs and for setting the scene."""

    def __init__(self, folder):
        super().__init__()
        self._folder, self._hosts, self.login, self.members = Path(folder), [], "", []

    def start(self, *command):
        port = self.enter_context(reserved_port())
        process = Process(command, port, self._folder / f"{port}.log")
        self.callback(process.kill)
        self._hosts.append(process.host)
        return process

    def mongod(self, *options):
        (data := self._folder / secrets.token_hex(4)).mkdir()
        return self.start(program(), f"--dbpath={data}", "--wiredTigerCacheSizeGB=0.25", *options)

    def guarded_set(self, size):
        (key := self._folder / "key").write_text(secrets.token_hex())
        key.chmod(0o400)
        self.members = [self.mongod("--replSet=own", f"--keyFile={key}") for _ in range(size)]
        root = {"pwd": PASSWORD, "roles": ["root", "__system"], "writeConcern": {"w": size}}
        _initiate("own", self.members, f"__system:{key.read_text()}@").command("createUser", "root", **root)
        self.login = f"root:{quote(PASSWORD, safe='')}@"
        self.url = self.admin_url = f"mongodb://{self.login}{','.join(m.host for m in self.members)}/?replicaSet=own"

    def primary(self):
        """The primary, once there is one."""
        with pymongo.MongoClient(self.admin_url, serverSelectionTimeoutMS=120_000) as connection:
            host = connection.admin.command("hello")["me"]
        return next(member for member in self.members if member.host == host)

    def secondaries(self):
        primary = self.primary()
        return [member for member in self.members if member is not primary]

    def elect(self, members):
        return _elect(members, self.login)

    def __exit__(self, *error):
        # A client that outlived its servers would wait for them as it closes.
        for url in [url for url in client._clients if any(host in url for host in self._hosts)]:
            client._clients.pop(url).close()
        return super().__exit__(*error)


def _initiate(name, members, login=""):
    """Returns the first primary."""
    hosts = [{"_id": number, "host": member.host} for number, member in enumerate(members)]
    for member in members:
        member.command("hello")
    unchained = {"chainingAllowed": False}  # so that a member that is made to lag holds up no other
    members[0].command("replSetInitiate", {"_id": name, "members": hosts, "settings": unchained})
    return _elect(members, login)


def _elect(members, login=""):
    """Makes one of them the primary now, rather than after the ten seconds that a set waits."""

    def elected():
        for member in members:
            if (hello := member.command("hello"))["isWritablePrimary"]:
                return member
            if hello.get("primary") == member.host:  # it has won, and is catching up
                return None
        with suppress(ConnectionFailure, OperationFailure):
            next(turns).command("replSetStepUp", login=login)

    turns = cycle(members)
    return wait_for(elected, 120)


def _standalone(made):
    server = made.mongod()
    server.command("hello")
    made.url = made.admin_url = f"mongodb://{server.host}/"


def _replica_set(made):
    made.guarded_set(3)


def _read_write(made):
    made.guarded_set(1)
    roles = [{"role": "readWrite", "db": name} for name in DATABASES]
    made.members[0].command("createUser", "app", pwd=PASSWORD, roles=roles, login=made.login)
    made.url = made.admin_url.replace("//root:", "//app:")


def _mongos(made):
    """Two shards. Other programs come through a router of their own, so dataflow's does not hear of their writes."""
    config = made.mongod("--configsvr", "--replSet=config")
    made.members = [made.mongod("--shardsvr", f"--replSet={name}") for name in SHARDS]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_initiate, ["config", *SHARDS], [[each] for each in (config, *made.members)]))
    routers = [made.start(Path(program()).with_name("mongos"), f"--configdb=config/{config.host}") for _ in range(2)]
    for name, shard in zip(SHARDS, made.members, strict=True):
        routers[0].command("addShard", f"{name}/{shard.host}")
    routers[1].command("enableSharding", "dataflow", primaryShard=SHARDS[0])
    made.url, made.admin_url = (f"mongodb://{router.host}/" for router in routers)


KINDS = {"standalone": _standalone, "replica-set": _replica_set, "read-write": _read_write, "mongos": _mongos}


@contextmanager
def deployed(kind, folder):
    with Deployment(folder) as made:
        KINDS[kind](made)
        yield made
