"""A project on servers of its own, behind proxies, with a small graph for each operation."""

import importlib
import json
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

import pymongo

import dataflow
from tests.faults import model, servers
from tests.faults.proxy import Proxy
from tests.support.sql_servers import execute

_DATABASE = "faults"
_TABLES = f"SELECT table_name FROM information_schema.tables WHERE table_schema IN ('public', '{_DATABASE}')"


@contextmanager
def world_on(database):
    """Takes over this process's folder and environment."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", prefix="faults")))
        folder.chmod(0o755)
        os.chdir(folder)
        sys.path.insert(0, str(folder))
        shutil.copy(Path(__file__).with_name("job.py"), folder)
        Path("dataflow.toml").touch()
        world = World(database, stack.enter_context(servers.Disk(folder / "disk")))
        os.environ["DATAFLOW_HOME"] = str(world.home)
        for name in dict.fromkeys(["mongodb", database]):
            real, front = folder / name, folder / f"{name}-proxy"
            real.mkdir()
            front.mkdir()
            world.servers[name] = server = stack.enter_context(getattr(servers, name)(real, world.disk.path / name))
            world.proxies[name] = Proxy(name, front / server.socket.name, server.socket, world.hear)
            url = server.url.replace(f"{folder.name}/{name}", f"{folder.name}/{front.name}")
            url = url.replace(f"{folder.name}%2F{name}", f"{folder.name}%2F{front.name}")
            os.environ["DATAFLOW_URL" if name == "mongodb" else f"DATAFLOW_{name.upper()}_URL"] = url
        if database != "mongodb":
            execute(server.url, None, f"CREATE DATABASE {_DATABASE}")
        yield world


class World:
    def __init__(self, database, disk):
        self.database, self.disk, self.home = database, disk, disk.path / "home"
        self.servers, self.proxies, self.watch = {}, {}, None
        self._graphs, self._numbers = {}, count()

    def hear(self, *request):
        return (watch := self.watch) and watch(*request)

    def new_batch(self, large=False):
        return f"{next(self._numbers):05}{model.LARGE * large}"

    def graph(self, operation):
        if operation not in self._graphs:
            self._graphs[operation] = Graph(self, operation, f"{operation}{next(self._numbers)}")
        return self._graphs[operation]

    def discard(self, operation):
        """Its next use starts anew."""
        graph = self._graphs.pop(operation)
        for name in (graph.sizes, graph.node):
            dataflow.compute_node(name).delete()
        for name in (graph.sizes, graph.node, graph.source):
            dataflow.data_node(name).delete(drop_data=True)

    def staging(self):
        """What dataflow has left in the databases and on the disk, as another program finds it."""
        with pymongo.MongoClient(self.servers["mongodb"].url) as client:
            names = client[_DATABASE].list_collection_names()
        if self.database != "mongodb":
            names += [name for (name,) in execute(self.servers[self.database].url, _DATABASE, _TABLES)]
        ours = {name for name in names if name.startswith("dataflow.")} - {"dataflow.fences"}
        return ours | set(map(str, self.home.glob("spill/*/*")))


class Graph:
    """A source, the node that is computed from it, and a count of that node's batches."""

    def __init__(self, world, operation, name):
        self.source, self.node, self.sizes = f"{name}_source", name, f"{name}_sizes"
        job = importlib.import_module("job")

        def data(name, database=world.database):
            return dataflow.DataNode.create(name, db_backend=database, db_name=_DATABASE)

        # Only MongoDB says what changed, so a refresh starts there.
        source = data(self.source, "mongodb" if operation == "refresh" else world.database)
        places = {"dependency_ids": [source], "data_node_id": data(name)}
        if operation == "append":
            node = dataflow.FunctionNode.create(name, function=job.unseen, write="append", **places)
        else:
            node = dataflow.MapNode.create(name, function=job.doubled, **places)
        places = {"dependency_ids": [node], "data_node_id": data(self.sizes, "mongodb")}
        sizes = dataflow.MapReduceNode.create(self.sizes, map=job.one_for_its_batch, reduce=job.total, **places)
        self.in_source = self.in_node = [world.new_batch() for _ in range(3)]
        source.add(record for batch in self.in_source for record in model.records_of(batch))
        sizes.compute(jobs=1)

    def change(self, batch):
        """Adds a batch, and removes all but the two latest of the others."""
        source = dataflow.data_node(self.source)
        source.add(model.records_of(batch))
        source.clear({"batch": self.in_source[:-2]})
        self.in_source = [*self.in_source[-2:], batch]

    def will_refresh(self):
        return dataflow.plan(self.node).steps[self.node].mode == "incremental"

    def importing(self, write):
        """The command that makes this write."""
        file = Path(f"{write.batch}.jsonl")
        file.write_text("".join(json.dumps(record) + "\n" for record in model.records_of(write.batch)))
        return ["import", self.source, str(file), *["--replace"] * write.replaces]

    def look(self):
        """Which nodes claim to be fresh, and the version that each holds."""
        fresh = {name for name, step in dataflow.plan(self.sizes).steps.items() if step.state == "fresh"}
        return fresh, {
            self.source: model.version_of(dataflow.data_node(self.source).all()),
            self.node: model.version_of(dataflow.data_node(self.node).all(), 2),
            self.sizes: model.version_of_sizes(dataflow.data_node(self.sizes).all()),
        }
