import os
import subprocess
import sys

import pytest

import dataflow
from dataflow import ComputeError, DataNode, FunctionNode, UsageError, settings
from tests.support.processes import write


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    (tmp_path / "work" / "deep").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work" / "deep")
    write(tmp_path / "user/.dataflow/dataflow.toml", 'secrets.api-key = "from home"')
    return tmp_path


def test_the_nearest_file_marks_a_project_and_the_environment_wins(user, monkeypatch):
    assert (settings.project().home, dataflow.secret("api-key")) == (user / "user/.dataflow", "from home")
    write(user / "work/dataflow.toml", 'secrets.api_key = "from the project"')
    assert (settings.project().home, dataflow.secret("api-key")) == (user / "work/.dataflow", "from the project")
    monkeypatch.setenv("DATAFLOW_SECRET_API_KEY", "from the environment")
    assert dataflow.secret("api-key") == "from the environment"


def test_another_users_file_marks_no_project(user, monkeypatch):
    write(user / "work/dataflow.toml", "")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert settings.project().folder is None


@pytest.mark.parametrize(
    ("text", "message"), [('ulr = "x"', 'Did you mean "url"'), ("url = ", "line 1|end of"), ("", "DATAFLOW_SECRET_KEY")]
)
def test_a_wrong_or_missing_setting_says_what_to_do(user, text, message):
    write(user / "work/dataflow.toml", text)
    with pytest.raises(UsageError, match=message):
        dataflow.secret("key")


def test_importing_connects_to_nothing_and_loads_no_heavy_library(user):
    heavy = "{'duckdb', 'pyarrow', 'joblib', 'rich', 'sqlglot', 'numpy', 'sqlalchemy'}"
    code = f"import dataflow.cli.main, sys, threading; print(threading.active_count(), {heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1 set()\n"
    assert os.listdir(user / "user/.dataflow") == ["dataflow.toml"]


@pytest.mark.parametrize("password", ["hunter2-pw", "hun:ter/2@pw"])
def test_a_server_that_is_not_there_gives_one_line_with_no_password(run, password):
    url = f"mongodb://app:{password}@%2Fnowhere%2Fm.sock/?serverSelectionTimeoutMS=100"
    done = run("ls", status=1 if "@" not in password else 2, env={**os.environ, "DATAFLOW_URL": url})
    assert len(done.stderr.splitlines()) == 1
    assert "hun" not in done.stderr


def test_secrets_reach_neither_errors_nor_the_catalog(project, mongo, run):
    url = dataflow.catalog.catalog.current().url
    write("dataflow.toml", f'secrets.token = "t0ps3cret-token"\nconnections.other = "{url}"')
    DataNode.create("source", connection="other").add([{"n": 1}])
    node = FunctionNode.create("call", dependency_ids=["source"], function=lambda _: int(dataflow.secret("token")))
    with pytest.raises(ComputeError, match=r"invalid literal .*\*\*\*") as caught:
        node.compute()
    with pytest.raises(UsageError, match="holds a secret"):
        dataflow.SqlQueryNode.create("q", query=f"SELECT '{dataflow.secret('token')}'")
    stored = [list(mongo.dataflow[name].find()) for name in mongo.dataflow.list_collection_names()]
    everything = f"{caught.value} {stored} {run('compute', 'call', status=1).stderr}"
    assert "t0ps3cret" not in everything
    assert "mongodb://" not in everything
