import os
import subprocess
import tempfile
from contextlib import contextmanager
from urllib.parse import quote

import pymongo

from dataflow.catalog.fetch import fetched
from dataflow.catalog.server import ALTERNATIVES, MONGODB_VERSION
from tests.support.processes import wait_for


def program():
    return os.environ.get("DATAFLOW_MONGOD") or fetched("mongodb", MONGODB_VERSION, ALTERNATIVES) / "mongod"


@contextmanager
def own_server(folder, *options, replica_set=False):
    """A user's own server, on a Unix socket. Gives its URL."""
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        socket = f"{short}/m.sock"
        command = [program(), f"--dbpath={folder}", f"--bind_ip={socket}", "--nounixsocket", *options]
        command += ["--wiredTigerCacheSizeGB=0.25", *["--replSet=own"] * replica_set]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: os.path.exists(socket))
                url = f"mongodb://{quote(socket, safe='')}/?directConnection=true"
                with pymongo.MongoClient(url) as client:
                    if replica_set:
                        client.admin.command("replSetInitiate", {"_id": "own", "members": [{"_id": 0, "host": socket}]})
                    wait_for(lambda: client.admin.command("hello")["isWritablePrimary"])
                yield url
            finally:
                process.kill()
