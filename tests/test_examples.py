"""The shop example."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_demo_runs_again_with_the_same_result(project):
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns(".dataflow"))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    first, second = (
        subprocess.check_output(["bash", "examples/shop.sh"], env=environment, text=True) for _ in range(2)
    )
    tables = first.split("$ dataflow compute")[1:]
    assert [(table.count("computed"), table.count("fresh")) for table in tables] == [(5, 0), (0, 5), (4, 1)]
    assert first.split("head revenue")[-1] == second.split("head revenue")[-1]
