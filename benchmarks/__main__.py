"""Runs the benchmarks on an embedded server of their own, and prints the ratios."""

import argparse
import contextlib
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import bulk, cluster, console, events, files, graphs, logs, nodes, refresh, stores
from benchmarks.harness import Row, database
from benchmarks.wide import commands
from benchmarks.wide import graphs as large_graphs
from benchmarks.wide import nodes as wide
from dataflow import settings
from dataflow.catalog.server import EmbeddedServer

PEERS = ("pymongo", "pymongoarrow", "pandas", "polars", "duckdb", "dlt", "luigi", "dagster")


def main() -> None:
    parser = argparse.ArgumentParser("bin/benchmark", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--only", action="append", default=[], help="a store, shape or job of `peers` or a wide suite")
    suites = {
        "peers": lambda: bulk.peers(arguments.records, arguments.only),
        "files": lambda: files.peers(arguments.records),
        "nodes": lambda: nodes.peers(arguments.records),
        "stores": lambda: stores.peers(arguments.records),
        "refresh": lambda: refresh.changes(arguments.records),
        "refresh-scaling": lambda: refresh.scaling(arguments.records),
        "stale": graphs.stale,
        "fresh": lambda: graphs.fresh(each=False),
        "fresh-each": lambda: graphs.fresh(each=True),
        "scaling": lambda: bulk.scaling(arguments.records),
        "cluster": lambda: cluster.against_local(arguments.records),
        "logs": lambda: logs.peers(arguments.records // 2000),
        "events": events.peers,
        "console": lambda: console.pages(arguments.records),
        "every-store": lambda: wide.on_each_store(arguments.records, arguments.only),
        "every-shape": lambda: wide.on_each_shape(arguments.records, arguments.only),
        "every-command": lambda: commands.every_command(arguments.records, arguments.only),
        "large-graphs": large_graphs.growth,
    }
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(suites)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - suites.keys():
        parser.error(f"there is no suite {', '.join(unknown)}")
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    os.environ.pop("DATAFLOW_URL", None)
    os.environ["PYTHONWARNINGS"] = "ignore:pyarrow.lib"  # pymongoarrow was built for an earlier pyarrow
    rows = []
    for name in arguments.suites or suites:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path(settings.FILE_NAME).touch()
            os.environ["DATAFLOW_HOME"] = folder
            try:
                server = database().client.server_info()["version"]
                rows += suites[name]()
            finally:
                EmbeddedServer(settings.project()).stop()
    print("\n| Work | Seconds | Peak MB | Against | Its seconds | Ratio | Goal |\n|---|---|---|---|---|---|---|")
    print("\n".join(map(line, rows)))
    versions = ", ".join(f"{name} {version(name)}" for name in PEERS)
    print(f"\n{os.cpu_count()} cores, Python {sys.version.split()[0]}, MongoDB {server}, {versions}")


def line(row: Row) -> str:
    cells = [row.work, f"{row.ours.seconds:.2f}", f"{row.ours.peak_mb:,.0f}" if row.ours.peak_mb else "", "", "", ""]
    if row.peers:
        peer = row.against or min(row.peers, key=lambda name: row.peers[name].seconds)
        ratio = row.peers[peer].seconds / row.ours.seconds
        said = f"{1 / ratio:.1f}× as long" if row.goal.startswith("within") else f"{ratio:.1f}× as fast"
        cells[3:] = [peer.replace("_", " "), f"{row.peers[peer].seconds:.2f}", said]
    return f"| {' | '.join([*cells, row.goal])} |"


if __name__ == "__main__":
    main()
