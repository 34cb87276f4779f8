"""Code runs from cron wherever it was written: with no environment, from another folder."""

import os
import subprocess
import sys

import pytest

import dataflow
from dataflow import DataNode
from tests.support.processes import COMMAND, python, write


@pytest.fixture
def cron(project, home, tmp_path_factory):
    user = tmp_path_factory.mktemp("user")
    write(user / ".dataflow/dataflow.toml", f'home = "{home}"')
    DataNode.create("numbers").add({"n": n} for n in range(100))

    def cron(node, status=0):
        command = ["env", "-i", f"HOME={user}", *COMMAND, "compute", node]
        done = subprocess.run(command, cwd=user, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return cron


def last(node):
    return dataflow.compute_node(node).find(sort={"n": -1})["n"]


@pytest.mark.parametrize("prompt", [[sys.executable, "-i"], [*COMMAND, "console"]], ids=["python", "console"])
def test_a_function_typed_at_a_prompt(cron, prompt):
    write("offset.txt", "1000")
    typed = """import dataflow
FACTOR = 3
def scale(n):
    return n * FACTOR + int(open("offset.txt").read())

@dataflow.map("numbers")
def scaled(record):
    return {"n": scale(record["n"])}

"""
    assert "Error" not in subprocess.run(prompt, input=typed, capture_output=True, text=True, check=True).stderr
    assert "computed" in cron("scaled")
    assert last("scaled") == 1297
    assert "fresh" in cron("scaled")


def test_a_module_and_its_sibling_are_loaded_afresh(cron):
    job = "import dataflow, helpers\n@dataflow.map('numbers')\ndef scaled(r):\n"
    job += "    return {{'n': helpers.scale(r['n']) + {}}}\n"
    write("helpers.py", "def scale(n):\n    return n * 2\n")
    write("job.py", job.format(0))
    python("-c", "import job")
    cron("scaled")
    assert last("scaled") == 198
    write("job.py", f"# lines above\nimport os\n\n{job.format(0)}")
    assert "fresh" in cron("scaled")
    write("helpers.py", "def scale(n):\n    return n * 3\n")
    assert "its code changed" in cron("scaled")
    assert last("scaled") == 297
    write("helpers.py", "def scale(n):\n    return n * 4\n")
    write("job.py", job.format(1))
    cron("scaled")
    assert last("scaled") == 397


def test_loading_a_module_repeats_none_of_its_writes(cron):
    write(
        "job.py",
        """
        import dataflow
        numbers = dataflow.DataNode.create("numbers")
        numbers.add([{"n": 100}])

        @dataflow.map(numbers)
        def copy(record):
            return record

        copy.compute()
        """,
    )
    python("-c", "import job")
    assert "fresh" in cron("copy")
    assert dataflow.data_node("numbers").count() == 101


def test_a_script_runs_as_a_copy_and_stops_once_it_is_edited(cron):
    script = """
        import dataflow
        print("side effect")

        @dataflow.map("numbers")
        def scaled(record):
            return {{"n": below(record["n"])}}

        def below(n):
            return n * {}
        """
    write("script.py", script.format(2))
    python("script.py")
    assert "side effect" not in cron("scaled")
    write("script.py", script.format(3))
    assert "script.py" in cron("scaled", status=1)
    assert last("scaled") == 198
    python("script.py")
    cron("scaled")
    assert last("scaled") == 297


def test_each_compute_at_a_prompt_takes_the_copy_again(cron):
    typed = "import dataflow; k = 2; node = dataflow.map('numbers', name='scaled')(lambda r: {'n': r['n'] * k})"
    python("-c", f"{typed}; node.compute(); k = 3; node.compute()")
    assert last("scaled") == 297
    assert "fresh" in cron("scaled")


def test_a_copy_that_holds_a_secret_is_refused(cron):
    typed = "import dataflow, os; key = os.environ['API_TOKEN']; dataflow.node(name='call')(lambda: [{'key': key}])"
    said = python("-c", typed, status=1, env={**os.environ, "API_TOKEN": "zq81-kkd0-ppa7"}).stderr
    assert ("dataflow.secret" in said, "zq81" in said) == (True, False)
