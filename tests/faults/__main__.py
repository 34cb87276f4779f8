"""Injects faults into real commands and servers, and checks dataflow's promises after each. Linux only."""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from queue import Empty

from tests.faults import lane, report
from tests.faults.faults import KINDS


def main():
    parser = argparse.ArgumentParser("bin/faults", description=__doc__)
    parser.add_argument("count", type=int, help="how many faults must land")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--database", action="append", choices=report.DATABASES, help="only this one")
    parser.add_argument("--kind", choices=KINDS, help="only this kind")
    parser.add_argument(
        "--first", type=int, default=0, help="the number of each database's first fault, to repeat or resume"
    )
    parser.add_argument("--log", type=Path, default=os.devnull, help="a file that gains a JSON line for each try")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith("DATAFLOW_") and name != "DATAFLOW_MONGOD"]:
        del os.environ[name]  # so that no fault can reach a server of the user's
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])

    context, databases = multiprocessing.get_context("spawn"), arguments.database or report.DATABASES
    queue = context.Queue()
    shares = {name: len(range(place, arguments.count, len(databases))) for place, name in enumerate(databases)}
    lanes = [
        context.Process(target=lane.run, args=[name, arguments.seed, arguments.first, share, arguments.kind, queue])
        for name, share in shares.items()
        if share
    ]
    started, results = time.monotonic(), []
    try:
        for each in lanes:
            each.start()
        with arguments.log.open("a", buffering=1) as log:
            while any(each.is_alive() for each in lanes) or not queue.empty():
                with suppress(Empty):
                    results.append(result := queue.get(timeout=0.2))
                    print(json.dumps(result), file=log)
                    if result["problem"]:
                        print(report.finding(result, arguments.seed), flush=True)
    finally:
        for each in lanes:
            each.terminate()
            each.join()
        report.summary(results, time.monotonic() - started)
    return any(each["problem"] for each in results) or sum(each["landed"] for each in results) < arguments.count


if __name__ == "__main__":
    sys.exit(main())
