"""Runs many commands for the price of one process."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout


def commands(*calls):
    """The `status`, `out` and `err` of each."""
    from tests.support.processes import python

    return json.loads(python("-P", __file__, json.dumps(calls)).stdout)


def _run(call):
    from dataflow.cli.main import main

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        return {"call": call, "status": main(call), "out": out.getvalue(), "err": err.getvalue()}


if __name__ == "__main__":
    print(json.dumps(list(map(_run, json.loads(sys.argv[1])))))
