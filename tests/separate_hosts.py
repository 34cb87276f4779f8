"""Runs a cluster whose workers each have a network and a disk of their own. As root, on Linux with iproute2:

python -m tests.separate_hosts
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path

import psutil
import pymongo

import dataflow
from dataflow.catalog import runs
from dataflow.catalog.catalog import current
from dataflow.catalog.server import EmbeddedServer
from dataflow.engine.parts import buckets
from dataflow.errors import ServerError
from dataflow.settings import project
from tests.support.dask_cluster import dask_cluster
from tests.support.mongod import program
from tests.support.processes import wait_for

HUB, WORKERS, RECORDS, PASSWORD = "10.77.0.1", 3, 200_000, "not-for-the-logs"


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def main():
    """Joins the namespaces by a bridge in one of them, so that this host's own network is untouched."""
    hub = f"dataflow-{os.getpid()}"
    with ExitStack() as stack:
        for space in (hub, *(f"{hub}-{number}" for number in range(WORKERS))):
            ip(f"netns add {space}")
            stack.callback(ip, f"netns delete {space}")
            ip(f"-n {space} link set lo up")
        ip(f"-n {hub} link add name switch up type bridge")
        ip(f"-n {hub} address add {HUB}/24 dev switch")
        for number in range(WORKERS):
            ip(f"-n {hub} link add to{number} type veth peer name eth0 netns {hub}-{number}")
            ip(f"-n {hub} link set to{number} master switch up")
            ip(f"-n {hub}-{number} address add 10.77.0.{10 + number}/24 dev eth0")
            ip(f"-n {hub}-{number} link set eth0 up")
        return subprocess.run(["ip", "netns", "exec", hub, sys.executable, "-m", __spec__.name, hub]).returncode


def in_the_hub(hub):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        stack.enter_context(chdir(folder))
        os.environ["DATAFLOW_HOME"] = str(folder / "home")
        os.environ.pop("DATAFLOW_URL", None)
        cluster = stack.enter_context(dask_cluster(folder, HUB, DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL="15s"))
        own_disk = f'mount -t tmpfs own {folder} && mkdir "$HOME" && cd "$HOME" && exec "$@"'
        for number in range(WORKERS):
            within = "ip", "netns", "exec", f"{hub}-{number}", "sh", "-c", own_disk, "sh"
            cluster.hire("--no-nanny", host=f"10.77.0.{10 + number}", within=within)
        cluster.wait_for(WORKERS)
        the_embedded_server_is_refused(cluster)
        dataflow.connect(start_mongodb(folder, stack))
        nodes_survive_losses(cluster)
        assert PASSWORD not in cluster.logs()


def the_embedded_server_is_refused(cluster):
    try:
        dataflow.FunctionNode.create("one", function=lambda: [{"n": 1}]).compute(cluster=cluster.address)
    except ServerError as error:
        assert "cannot reach the embedded server" in str(error)
        print("refused:", error)
    else:
        raise AssertionError("a worker reached the embedded server")
    finally:
        EmbeddedServer(project()).stop()


def start_mongodb(folder, stack):
    (folder / "data").mkdir()
    command = [program(), f"--dbpath={folder}/data", f"--bind_ip={HUB}", "--nounixsocket", "--replSet=hub"]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
    stack.callback(server.kill)
    with pymongo.MongoClient(HUB, directConnection=True) as client:
        client.admin.command("replSetInitiate", {"_id": "hub", "members": [{"_id": 0, "host": HUB}]})
        wait_for(lambda: client.admin.command("hello")["isWritablePrimary"])
        client.admin.command("createUser", "user", pwd=PASSWORD, roles=["root"])
    return f"mongodb://user:{PASSWORD}@{HUB}/?replicaSet=hub"


def nodes_survive_losses(cluster):
    def doubled(record):
        return record | {"twice": sum(record["n"] for _ in range(200)) // 100}

    def kill():
        psutil.Process(pids[cluster.workers()["worker-1"]]).kill()

    buckets.MEMORY_BYTES //= 10  # so that the join spills
    pids = cluster.client.run(os.getpid)
    source = dataflow.DataNode.create("source")
    source.add({"n": n, "key": f"k{n}"} for n in range(RECORDS))
    mapped = dataflow.MapNode.create("mapped", dependency_ids=[source], function=doubled)
    joined = dataflow.JoinNode.create("joined", dependency_ids=[source, mapped], key1="key", key2="key")
    names = current().nodes.database.client[source.db_name].list_collection_names
    faults = [(joined, "a cut cable", lambda: ip("link set to2 down")), (mapped, "a killed worker", kill)]
    mapped.compute(cluster=cluster.address)
    for node, fault, cause in faults:
        with ThreadPoolExecutor() as threads:
            computing = threads.submit(node.compute, force=True, cluster=cluster.address)
            wait_for(lambda: any(name.startswith("dataflow.staging") for name in names()))
            cause()
            log = runs.log_of(current(), computing.result().id)
        assert any("Starting again" in line["message"] for line in log), log
        assert node.count() == RECORDS and node.verify()
        print(f"after {fault}, {node.name} has the {RECORDS:,} records of a local rebuild")
    source.add([{"n": -1, "key": "new"}])
    assert {step.mode for step in joined.compute(cluster=cluster.address).steps.values()} == {"incremental"}
    assert mapped.verify() and joined.verify()
    print("both then refresh incrementally")


if __name__ == "__main__":
    sys.exit(in_the_hub(sys.argv[1]) if sys.argv[1:] else main())
