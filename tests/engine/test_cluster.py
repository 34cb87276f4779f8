"""Nodes on a real Dask cluster."""

import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import dataflow
from dataflow import CommandNode, ComputeError, DataNode, FileNode, FunctionNode, JoinNode, MapNode, NewestNode
from dataflow.catalog.catalog import current
from dataflow.catalog.datasets import open_dataset
from dataflow.engine.parts import buckets
from dataflow.engine.workers import cluster_worker, pace, parcels
from dataflow.errors import ServerError, UsageError
from tests.support.dask_cluster import dask_cluster
from tests.support.nodes import holding
from tests.support.processes import COMMAND, python, wait_for, write


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    for name in ("rates", "unsent"):
        write(folder / "stale" / f"{name}.py", "RATE = 'stale'")
    with dask_cluster(folder) as cluster:
        for _ in range(2):
            cluster.hire(PYTHONPATH=str(folder / "stale"), DATAFLOW_SECRET_KEY="the worker's own")
        yield cluster


@pytest.fixture
def cluster(shared_cluster, project):
    shared_cluster.wait_for(2)
    return shared_cluster


def by(field, records):
    return sorted(records, key=lambda record: repr(record.get(field)))


def said(run="last"):
    return "\n".join(line["message"] for line in dataflow.catalog.runs.log_of(current(), run))


def stagings(node):
    dataset = open_dataset(current(), node._stored(current()))
    if node.db_backend == "mongodb":
        return [name for name in dataset.database.db.list_collection_names() if name.startswith("dataflow.staging")]
    with dataset.database.session() as session:
        return list(session.tables(dataset.staging_prefix))


def held_once(gate, at):
    """A function that waits at one record, in the first process that gets there, until `gate` is removed."""
    gate = str(gate)

    def function(record):
        import os
        import time

        if record["n"] == at and not os.path.lexists(gate + ".passed"):
            os.symlink(str(os.getpid()), gate + ".passed")
            os.symlink(str(os.getpid()), gate)
            while os.path.lexists(gate):
                time.sleep(0.01)
        return {"n": record["n"], "text": "x" * 3000, **({"late": True} if record["n"] == at + 1 else {})}

    return function


def held_at(gate):
    wait_for(gate.is_symlink)
    return psutil.Process(int(os.readlink(gate)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_spilling_nodes_give_the_local_result_and_then_refresh(cluster, monkeypatch):
    monkeypatch.setattr(pace, "SPLIT_SECONDS", 0)
    monkeypatch.setattr(pace, "QUICK_SECONDS", 1e-9)
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 200_000)
    monkeypatch.setattr(cluster_worker, "_MESSAGE_BYTES", 5000)
    left = holding("left", [{"n": n, "k": f"k{n % 1500}"} for n in range(3000)])
    right = holding("right", [{"k": f"k{n}", "v": n} for n in range(100, 2000)])
    nodes = [
        JoinNode.create("joined", dependency_ids=[left, right], key1="k", key2="k"),
        NewestNode.create("newest", dependency_ids=[left], id_key="k", date_key="n"),
    ]
    fetched, pack = [], parcels.pack
    monkeypatch.setattr(parcels, "pack", lambda *given: fetched.append(parcel := pack(*given)) or parcel)

    dataflow.compute(*nodes, cluster=cluster.address)
    assert {holder for parcel in fetched for holder in parcel.pieces} == set(cluster.workers().values())
    assert [node.count() for node in nodes] == [2800, 1500]
    monkeypatch.setattr(pace, "SPLIT_SECONDS", 100)
    assert all(node.verify() for node in nodes)

    for address, split_seconds in ((None, 100), (cluster.address, 0)):
        monkeypatch.setattr(pace, "SPLIT_SECONDS", split_seconds)
        left.add([{"n": left.count(), "k": "k200"}])
        assert {step.mode for step in dataflow.compute(*nodes, cluster=address).steps.values()} == {"incremental"}
    monkeypatch.setattr(pace, "SPLIT_SECONDS", 100)
    assert all(node.verify() for node in nodes)
    wait_for(lambda: not cluster.leftovers())


def test_a_modules_code_is_sent_as_it_is_now(cluster, run):
    write("rates.py", "RATE = 2")
    write("pkg/late.py", "EXTRA = 1")
    write("defs.py", """
        import os, dataflow, rates
        def scale(record):
            from pkg import late
            return {"n": record["n"] * rates.RATE + late.EXTRA, "file": rates.__file__, "folder": os.getcwd()}
        dataflow.MapNode.create("scaled", dependency_ids=["numbers"], function=scale)
    """)  # fmt: skip
    holding("numbers", [{"n": 10}])
    run("compute", "scaled", "-f", "defs.py", "--cluster", cluster.address)
    node = dataflow.compute_node("scaled")
    [record] = node.all()
    assert record["n"] == 21
    assert all(Path(record[name]).is_relative_to(cluster.folder.resolve()) for name in ("file", "folder"))
    write("rates.py", "RATE = 3")
    node.compute(cluster=cluster.address)
    assert node.all()[0]["n"] == 31


def test_a_prompts_and_a_scripts_code_reach_the_workers_with_the_secrets(cluster, monkeypatch):
    monkeypatch.setenv("DATAFLOW_SECRET_KEY", "from-the-environment")
    write("dataflow.toml", '[secrets]\nother = "from-the-settings"')
    write("rates.py", "RATE = 2")
    program = """if True:
        import dataflow, rates
        def reveal():
            return [{"seen": (dataflow.secret("key") + dataflow.secret("other"))[::-1], "rate": rates.RATE}]
        dataflow.FunctionNode.create(%r, function=reveal)
    """
    write("script.py", program % "scripted")
    python("script.py")
    python("-c", program % "typed")

    def leak():
        raise ValueError(dataflow.secret("key"))

    with pytest.raises(ComputeError, match=r"ValueError: \*\*\*"):
        dataflow.compute("scripted", "typed", FunctionNode.create("leak", function=leak), cluster=cluster.address)
    for name in ("scripted", "typed"):
        assert dataflow.compute_node(name).all() == [{"seen": "from-the-environmentfrom-the-settings"[::-1], "rate": 2}]
    shown = cluster.logs() + cluster.client.run_on_scheduler(lambda dask_scheduler: repr(dask_scheduler._to_dict()))
    assert "batch_of_work" in shown
    assert "from-the-" not in shown and "mongodb://" not in shown


def test_what_needs_this_host_stays_here_or_is_refused(cluster):
    write("in.jsonl", '{"n": 1}\n')
    write("unsent.py", "RATE = 2")
    source = FileNode.create("source", path="in.jsonl")
    MapNode.create("of_file", dependency_ids=[source], function=lambda record: record | {"at": os.getcwd()})
    CommandNode.create("command", command="cp in.jsonl copy.jsonl", data_node_id=None)
    FunctionNode.create("opens", function=lambda: [{"text": Path("in.jsonl").read_text()}])
    FunctionNode.create("imports", function=lambda: [{"rate": __import__("un" + str("sent")).RATE}])  # noqa: UP018
    with pytest.raises(ComputeError) as raised:
        dataflow.compute("of_file", "command", "opens", "imports", cluster=cluster.address)
    steps = raised.value.run.steps
    assert dataflow.compute_node("of_file").all() == [{"n": 1, "at": os.getcwd()}]
    assert Path("copy.jsonl").exists()
    assert 'of_file | stays on this host, as "source" is not in a database' in said()
    assert "make the file a FileNode" in steps["opens"].error
    assert "Install that library there" in steps["imports"].error


def test_a_killed_workers_part_is_redone(cluster, store, project):
    source = holding("source", [{"n": n} for n in range(3000)], **store)
    target = DataNode.create("target", **store)
    node = MapNode.create("node", dependency_ids=[source], data_node_id=target, function=held_once(project / "g", 1200))
    with ThreadPoolExecutor() as threads:
        computing = threads.submit(node.compute, cluster=cluster.address)
        part = held_at(project / "g")
        wait_for(lambda: stagings(target))
        part.parent().kill()
        assert computing.result().steps["node"].rows_read == 3000
    assert "Starting again" in said()
    assert sorted(record["n"] for record in node.all()) == list(range(3000))
    wait_for(lambda: has_ended(part) and not stagings(target))


def test_a_worker_that_was_given_up_cannot_write_to_the_result(stores, project, tmp_path_factory, run):
    source = holding("source", [{"n": n} for n in range(3000)])
    targets = [DataNode.create(f"in_{backend}", **store) for backend, store in stores.items()]
    gates = [project / target.name for target in targets]
    nodes = [
        MapNode.create(f"to_{target.name}", dependency_ids=[source], data_node_id=target,
                       function=held_once(gate, 1200), max_parallel_processes=1)
        for target, gate in zip(targets, gates, strict=True)
    ]  # fmt: skip
    with ThreadPoolExecutor() as threads, dask_cluster(tmp_path_factory.mktemp("own")) as cluster:
        last_line = run("compute", "--all", "--cluster", cluster.address, status=1).stderr.splitlines()[-1]
        assert last_line.endswith(f"has no workers. Start one: dask worker {cluster.address}")
        cluster.hire("--no-nanny", "--nthreads=3")
        cluster.wait_for(1)
        [address] = cluster.workers().values()
        computing = threads.submit(dataflow.compute, *nodes, cluster=cluster.address)
        parts = list(map(held_at, gates))
        wait_for(lambda: all(map(stagings, targets)))
        [worker] = {part.parent() for part in parts}
        worker.suspend()
        cluster.client.sync(cluster.client.scheduler.unregister, address=address, stimulus_id="given up")
        wait_for(lambda: not any(map(stagings, targets)))
        for gate in gates:  # its processes now write on, with nothing to stop them
            gate.unlink()
        cluster.hire()
        computing.result()
        wait_for(lambda: not any(map(stagings, targets)))
    for node in nodes:
        assert sorted(record["n"] for record in node.all()) == list(range(3000))
        assert not node.is_stale()


def test_a_part_that_dask_runs_twice_writes_once(cluster, monkeypatch):
    from dataflow.engine.workers.cluster import Job

    def twice_at_first(job, *given):
        monkeypatch.setattr(Job, "_submit", submit)
        submit(job, *given).result()
        return submit(job, *given)

    submit = Job._submit
    monkeypatch.setattr(Job, "_submit", twice_at_first)
    node = FunctionNode.create("node", function=lambda: [{"n": n} for n in range(1000)])
    node.compute(cluster=cluster.address)
    assert "Starting again" in said()
    assert node.all() == [{"n": n} for n in range(1000)]


@pytest.mark.parametrize("stop", ["timeout", signal.SIGINT])
def test_a_stopped_run_stops_its_parts(cluster, project, stop):
    source = holding("source", [{"n": n} for n in range(1500)])
    how = {"function": held_once(project / "g", 0 if stop == "timeout" else 1200), "max_parallel_processes": 1}
    node = MapNode.create("node", dependency_ids=[source], timeout=2 if stop == "timeout" else None, **how)
    with subprocess.Popen([*COMMAND, "compute", "node", "--cluster", cluster.address], stderr=subprocess.PIPE) as run:
        if stop != "timeout":
            held_at(project / "g")
            assert cluster.leftovers()
            run.send_signal(stop)
        words = run.communicate()[1].decode()
    assert (run.returncode, "timeout of 2 seconds" in words) == ((1, True) if stop == "timeout" else (130, False))
    assert "Traceback" not in words
    if (project / "g").is_symlink():  # on a slow machine, the time may be up before that
        wait_for(lambda: not psutil.pid_exists(int(os.readlink(project / "g"))))
    wait_for(lambda: not stagings(node.data_node) and not cluster.leftovers())
    assert node.count() == 0 and node.is_stale()


def test_a_worker_that_cannot_take_part_says_why(cluster, monkeypatch, standalone_url):
    node = FunctionNode.create("node", function=lambda: [{"n": 1}])
    for name, words in (("dataflow", "another version of dataflow"), ("Python", r"Python 3\.\d+, not other")):
        with monkeypatch.context() as patch, pytest.raises(ServerError, match=f"^the worker tcp.* has {words}.*it.$"):
            patch.setitem(parcels.VERSIONS, name, "other")
            node.compute(cluster=cluster.address)

    def seen_by_workers(url):
        catalog = current().__class__(url, current().db_name, current().label)
        monkeypatch.setattr(cluster_worker.Sealed, "of", lambda value: of((catalog, value[1])))
        with pytest.raises(ServerError) as raised:
            node.compute(cluster=cluster.address)
        return str(raised.value)

    of = cluster_worker.Sealed.of
    nowhere = current().url.replace(".sock", "-not.sock") + "&serverSelectionTimeoutMS=100"
    assert "cannot reach the embedded server" in seen_by_workers(nowhere)
    assert "finds another server" in seen_by_workers(standalone_url)


def test_a_connection_must_lead_to_the_same_server_from_a_worker(cluster, monkeypatch, standalone_url):
    monkeypatch.setenv("DATAFLOW_CONNECTION_SHOP", current().url)
    source = holding("source", [{"n": 1}], connection="shop")
    node = FunctionNode.create("node", dependency_ids=[source], function=lambda source: source.all())
    pack, nowhere = parcels.pack, current().url.replace(".sock", "-not.sock") + "&serverSelectionTimeoutMS=100"
    for url, words in ((standalone_url, 'does not find "source"'), (nowhere, 'cannot use "source": cannot reach')):
        with monkeypatch.context() as patch, pytest.raises(ComputeError, match=f"the worker tcp.* {words}"):
            seen = {"DATAFLOW_CONNECTION_SHOP": url}
            patch.setattr(parcels, "pack", lambda around, *rest, seen=seen: pack(around._replace(settings=seen), *rest))
            node.compute(cluster=cluster.address)


def test_the_example_in_the_docs(cluster):
    [program] = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/cluster.md").read_text(), re.S)
    write("program.py", program.replace("tcp://head:8786", cluster.address))
    assert python("program.py").stdout.strip() == program.rpartition("# ")[2].strip()


def test_a_cluster_that_cannot_be_used_is_refused(project, monkeypatch):
    node = FunctionNode.create("node", function=lambda: [{"n": 1}])
    monkeypatch.setattr("dataflow.engine.workers.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed, pytest.raises(ServerError, match=r"^cannot reach the Dask scheduler at .* up\.$"):
        closed.bind(("127.0.0.1", 0))
        node.compute(cluster=f"127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(UsageError, match="scheduler's address"):
        node.compute(cluster="")
    without = "import sys, dataflow; sys.modules['distributed'] = None; dataflow.compute('node', cluster='unused')"
    assert "pip install distributed" in python("-c", without, status=1).stderr
    assert node.is_stale()
