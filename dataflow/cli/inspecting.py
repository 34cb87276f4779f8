"""The commands `ls`, `show`, `runs` and `logs`. None of them runs users' code."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from textwrap import indent
from typing import Any

from dataflow.catalog import runs as history
from dataflow.catalog.catalog import current
from dataflow.cli.tables import cell, print_json, print_table, printable, printable_lines
from dataflow.engine.params import listed
from dataflow.nodes.listing import description, listing


def ls(arguments: Namespace) -> None:
    """List the nodes, with their state."""
    nodes = listing()
    if arguments.json:
        print_json(nodes)
        return
    rows = [
        [
            _name(node),
            node["type"],
            node["state"],
            node.get("rows"),
            node.get("computed"),
            ", ".join(node["dependencies"]),
        ]
        for node in nodes
    ]
    print_table(["node", "type", "state", "rows", "computed (UTC)", "dependencies"], rows)


def show(arguments: Namespace) -> None:
    """Show a node's definition, schema and last run."""
    node = description(arguments.node)
    if arguments.json:
        print_json(node)
        return
    print(printable(f"{_name(node)}: {node['type']}, {node['state']}"))
    facts = {
        "because": "; ".join(node["reasons"]),
        "dependencies": ", ".join(node["dependencies"]),
        "target": node.get("target"),
        "defined in": node["defined_in"],
        **node["options"],
        **{f"code of {name.lstrip('_')}": source for name, source in node["code"].items()},
        "records": node.get("count"),
        "parameters": listed(node.get("params", {})),
        "last run": node.get("run"),
        "last computed": node.get("computed"),
    }
    for name, value in facts.items():
        if isinstance(value, str) and "\n" in value:
            print(f"  {name}:\n{indent(printable_lines(value.strip(chr(10))), '    ')}")
        elif value not in (None, ""):
            print(f"  {name}: {cell(value)}")
    if node.get("schema"):
        print()
        rows = [[name, ", ".join(its["types"]), f"{its['null_share']:.0%}"] for name, its in node["schema"].items()]
        print_table(["field", "types", "null"], rows)
        if node["schema_of"] < node["count"]:
            print(f"These are from the first {node['schema_of']:,} records. `infer_schema()` reads them all.")


def runs(arguments: Namespace) -> None:
    """List the latest runs."""
    found = history.recent(current(), arguments.limit)
    if arguments.json:
        print_json(found)
        return
    rows = []
    for run in found:
        steps = ", ".join(f"{count} {state}" for state, count in Counter(s["state"] for s in run["steps"]).items())
        seconds = run["seconds"] and round(run["seconds"], 2)
        rows.append([run["id"], run["time"], run["state"], seconds, steps, ", ".join(run["nodes"])])
    print_table(["run", "started (UTC)", "state", "seconds", "steps", "nodes"], rows)


def logs(arguments: Namespace) -> None:
    """Print a run's log."""
    lines = history.log_of(current(), arguments.run)
    if arguments.json:
        print_json(lines)
        return
    for line in lines:
        start = f"{cell(line['time'])} {line['run']} {line['level']:<7} "
        print(indent(printable_lines(line["message"]), start, lambda _: True))


def _name(node: dict[str, Any]) -> str:
    return f"{node['db_name']}.{node['name']}" if node["db_name"] else node["name"]
