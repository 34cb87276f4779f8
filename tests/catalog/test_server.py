import os
import shutil
import signal
import subprocess
import sys

import psutil
import pymongo
import pytest

from dataflow import DataNode, ServerError, settings
from dataflow.catalog import fetch
from dataflow.catalog.server import EmbeddedServer
from tests.support.processes import COMMAND, wait_for


@pytest.fixture(params=["plain", "with a space/" + "long" * 30])
def server(request, tmp_path, monkeypatch):
    """The embedded server of a new project, not yet started."""
    folder = tmp_path.parent / f"s{os.getpid()}{len(os.listdir(tmp_path.parent))}" / request.param
    folder.mkdir(parents=True)
    (folder / "dataflow.toml").touch()
    monkeypatch.chdir(folder)
    yield EmbeddedServer(settings.project())
    EmbeddedServer(settings.project()).stop()


def test_two_first_uses_start_one_private_server_and_say_where_the_data_lives(server):
    code = "import dataflow; dataflow.DataNode.create('n').add([{'n': 1}])"
    uses = [subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) for _ in range(2)]
    said = "".join(use.communicate(timeout=300)[1] for use in uses)
    assert [use.returncode for use in uses] == [0, 0], said
    assert said.count(f"Your data lives in {server.data}") == 1
    assert DataNode.find_by(name="n").count() == 2
    assert psutil.Process(server.pid()).net_connections("inet") == []
    assert [folder.stat().st_mode & 0o777 for folder in (server.folder, server.socket.parent)] == [0o700] * 2
    url = subprocess.run([*COMMAND, "server", "url"], capture_output=True, text=True, check=True).stdout.strip()
    with pymongo.MongoClient(url) as client:
        assert client.main.n.count_documents({}) == 2


@pytest.mark.parametrize("server", ["plain"], indirect=True)
def test_it_comes_back_with_its_data_after_a_kill_a_lost_socket_or_a_move(server, monkeypatch):
    node = DataNode.create("n")
    node.add([{"n": 1}])
    os.kill(server.pid(), signal.SIGKILL)
    wait_for(lambda: server.pid() is None)
    node.add([{"n": 2}])
    server.socket.unlink()
    node.add([{"n": 3}])
    subprocess.run([*COMMAND, "server", "stop"], check=True, capture_output=True)
    assert server.pid() is None
    folder = server.folder.parents[1]
    monkeypatch.chdir(shutil.move(folder, f"{folder}-moved"))
    assert node.all() == [{"n": 1}, {"n": 2}, {"n": 3}]


@pytest.mark.parametrize("server", ["plain"], indirect=True)
@pytest.mark.parametrize(
    ("script", "cause"), [(None, "cannot run"), ("exit 14", "status 14. See"), ("kill -ILL $$", "AVX")]
)
def test_a_server_that_cannot_start_says_what_to_do(server, tmp_path, monkeypatch, script, cause):
    if script:
        (tmp_path / "mongod").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "mongod").chmod(0o700)
    monkeypatch.setenv("DATAFLOW_MONGOD", str(tmp_path / "mongod"))
    with pytest.raises(ServerError, match=f"{cause}.*Set DATAFLOW_URL"):
        DataNode.create("n")


def test_a_failed_download_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ServerError, match=r"cannot download mongodb: .+ Use your own\."):
        fetch.fetched("mongodb", "[not a version", "Use your own.")
