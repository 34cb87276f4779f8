"""A short run of the fault harness, and the model that judges it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.faults import model
from tests.faults.model import Write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the harness needs Linux")


def test_the_promises_hold_through_a_few_faults_on_each_database(tmp_path):
    command = [sys.executable, "-m", "tests.faults", "15", "--first", "1", "--log", tmp_path / "log"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    landed = [each for each in map(json.loads, (tmp_path / "log").read_text().splitlines()) if each["landed"]]
    assert {each["database"] for each in landed} == {"mongodb", "postgresql", "mysql"}
    assert {each["kind"] for each in landed} >= {"kill", "reply", "pause", "interrupt", "cut"}


def test_the_model_refuses_a_partial_doubled_altered_or_lost_batch():
    a, b = model.records_of("a"), model.records_of("b")
    allowed = model.possible(["a"], [Write("b"), Write("c")], acknowledged=[Write("b")])
    assert model.version_of(b + a) in allowed
    for wrong in (a, b, a + b[1:], a + b + b, a + model.records_of("b", 2)):
        assert model.version_of(wrong) not in allowed
