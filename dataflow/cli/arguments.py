"""The commands and their arguments. argparse costs no import time, which a cron job on a fresh graph would feel."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from typing import Any

from dataflow.cli import data, inspecting, running, scheduling, system, viewing, workflows


def parser(words: Sequence[str] | None = None) -> ArgumentParser:
    """If the `words` of the call start with `compute`, which cron runs, it saves the time to know the others."""
    top = ArgumentParser(prog="dataflow", description="Keeps derived data up to date.", allow_abbrev=False)
    _add_common(top)
    top.add_argument("--version", action=_Version, nargs=0, help="print the version")
    top.set_defaults(folder=None, quiet=False, verbose=False, log_format="text")
    commands = top.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[Namespace], int | None], example: str, json: bool = False) -> Any:
        if words and words[0] == "compute" != name:
            return lambda *_, **__: None
        made = commands.add_parser(
            name, help=run.__doc__, description=run.__doc__, epilog=f"Example: dataflow {name} {example}"
        )
        made.set_defaults(command=run)
        _add_common(made)
        if json:
            made.add_argument("--json", action="store_true", help="print JSON")
        return made.add_argument

    for name, run in (("compute", running.compute), ("plan", running.plan)):
        add = command(name, run, "-f pipeline.py revenue", json=True)
        add("nodes", nargs="*", metavar="NODE")
        add("--all", action="store_true", help="every compute node")
        add("--force", action="store_true", help="rebuild the named nodes even if they are fresh")
        add("--only", action="store_true", help="leave their ancestors alone")
        add("-f", "--file", action="append", default=[], help="load the definitions in this Python file first")
        _add_params(add)
        if name == "compute":
            add("--adopt", action="store_true", help="let them replace records that they did not write")
            add("-j", "--jobs", type=_count, metavar="N", help="how many workers (default: one for each processor)")
            add("--cluster", metavar="ADDRESS", help="run on the Dask cluster whose scheduler has this address")

    for name, run in (("accept", running.accept), ("verify", running.verify)):
        add = command(name, run, "revenue")
        add("node")
        _add_params(add)
    command("ls", inspecting.ls, "--json", json=True)
    command("show", inspecting.show, "revenue", json=True)("node")
    add = command("head", data.head, "orders -n 5", json=True)
    add("node")
    add("-n", "--limit", type=_count, default=10, metavar="N", help="how many (default: 10)")
    _add_params(add)
    add = command("rm", data.rm, "revenue --drop-data")
    add("node")
    add("--drop-data", action="store_true", help="drop its records too")
    add = command("query", data.query, '"SELECT count(*) FROM orders"')
    add("sql")
    add("--db", help="the database in which bare table names are looked for first")
    add("--format", choices=["table", "csv", "json"], default="table")

    add = command("import", data.import_file, "orders orders.csv --type zip:string")
    add("node")
    add("file")
    add("--replace", action="store_true", help="swap the node's whole contents")
    add("--type", action="append", default=[], metavar="COLUMN:TYPE", help="a CSV column's type; TYPE alone is for all")
    add("--date-order", choices=["dmy", "mdy", "ymd"], help="how to read 01/02/2024")
    add("--decimal", choices=[".", ","], metavar="MARK", help='the decimal mark: "." or ","')
    add("--encoding", help="of text that is not Unicode, such as cp1252")
    add("--separator", help=r"one character, or \t for a tab")
    add("--header-line", type=_count, metavar="N", help="the line of the header, from 1")
    add = command("export", data.export_file, "revenue revenue.csv")
    add("node")
    add("file")
    _add_params(add)
    add = command("dump", data.dump, "revenue revenue.zip")
    add("node")
    add("file")
    add("--no-data", action="store_true", help="only the definitions")
    command("restore", data.restore, "revenue.zip")("file")

    add = command("run", workflows.run, "stocks/nasdaq.dig --session 2016-05-02", json=True)
    add("workflow", metavar="FILE.dig")
    add("--session", metavar="TIME", help="its session_time (default: that of its latest tick, or else now)")
    add("--force", action="store_true", help="also run the tasks that have finished in this session")
    add("--adopt", action="store_true", help="let it replace tables that no workflow wrote")
    add("-j", "--jobs", type=_count, metavar="N", help="how many parallel tasks at once (default: 16)")
    _add_params(add)
    add = command("push", workflows.push, "stocks")
    add("source", metavar="FOLDER")
    add("--project", metavar="NAME", help="default: the folder's name")
    _add_params(add)
    add = command("workflows", workflows.workflows, "stocks nasdaq", json=True)
    add("project", nargs="?")
    add("name", nargs="?")
    add("--remove", action="store_true", help="forget the project and its schedules")
    add = command("schedule", scheduling.schedule, 'revenue "0 7 * * *" --timezone Asia/Tokyo', json=True)
    add("node", nargs="?")
    add("cron", nargs="?", help="minute, hour, day, month and weekday, in quotes")
    add("--timezone", default="UTC", metavar="ZONE", help="such as Europe/Paris (default: UTC)")
    add("--until", metavar="TIME", help="the last day or time at which it may fire")
    add("--priority", type=int, default=0, metavar="N", help="of its runs in the queue (default: 0)")
    add("--remove", action="store_true", help="end the node's schedule")
    _add_params(add)
    add = command("queue", scheduling.queue, "revenue --priority 1 --wait", json=True)
    add("node", nargs="?")
    add("--priority", type=int, default=0, metavar="N", help="the highest starts first (default: 0)")
    add("--wait", action="store_true", help="follow the run's log, and exit with its status")
    add("--remove", action="store_true", help="take the node's waiting runs off the queue")
    _add_params(add)
    add = command("scheduler", scheduling.scheduler, "--once")
    add("--once", action="store_true", help="run what is due or queued now, then exit")
    add("-j", "--jobs", type=_count, default=4, metavar="N", help="how many runs at once (default: 4)")
    add("--take", help=SUPPRESS)  # how the scheduler starts each run

    add = command("runs", inspecting.runs, "-n 5", json=True)
    add("-n", "--limit", type=_count, default=20, metavar="N", help="how many (default: 20)")
    command("logs", inspecting.logs, "last", json=True)("run", help='a run\'s id, the start of one, or "last"')
    add = command("gc", system.gc, "--days 7")
    add("--days", type=_days, default=30, metavar="N", help="keep the history of this many days (default: 30)")
    add = command("graph", viewing.graph, "revenue -o graph.png")
    add("node", nargs="?")
    add("-o", "--output", metavar="FILE", help="a .png, .svg or .dot file (default: print DOT)")
    add("-f", "--file", action="append", default=[], help="load the definitions in this Python file first")
    _add_params(add)
    command("ui", viewing.ui, "--port 8300")("--port", type=_count, default=0, help="(default: any free one)")
    command("console", system.console, "")
    command("server", system.server, "status")("action", choices=["start", "stop", "status", "url"])
    return top


class _Version(Action):
    """argparse's own would need the version looked up on every call."""

    def __call__(self, parser: ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print("dataflow", version("dataflow-graph"))
        parser.exit()


def _add_common(parser: ArgumentParser) -> None:
    """These may stand before or after the command. SUPPRESS keeps the later parser from resetting the earlier's."""
    add = parser.add_argument_group("common options", argument_default=SUPPRESS).add_argument
    add("-C", dest="folder", help="work in this folder, and so in its project")
    add("-q", "--quiet", action="store_true", help="print only failures")
    add("-v", "--verbose", action="store_true", help="log more, with times")
    add("--log-format", choices=["text", "json"])


def _add_params(add: Any) -> None:
    add("-p", "--param", action="append", default=[], metavar="NAME:VALUE", help="a parameter, as in day:2016-05-02")


def _days(text: str) -> int:
    return 0 if text == "0" else min(_count(text), 36_500)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)
