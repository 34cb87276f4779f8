"""The commands `console`, `gc` and `server`."""

from __future__ import annotations

import os
import sys
from argparse import Namespace

from dataflow import settings
from dataflow.catalog.catalog import current
from dataflow.catalog.server import EmbeddedServer
from dataflow.engine import tidying
from dataflow.errors import UsageError

_GREETING = """
import dataflow
from dataflow import *
print("dataflow and its node types are imported. Try DataNode.create(name='orders').")
"""


def console(arguments: Namespace) -> None:
    """Open a Python prompt with everything imported."""
    # Python's own prompt, so that history, completion and stored functions work as they do anywhere else.
    os.execv(sys.executable, [sys.executable, "-q", "-i", "-c", _GREETING])


def gc(arguments: Namespace) -> None:
    """Remove old history, caches that no node needs, and what interrupted runs left."""
    runs, size, leftovers = tidying.everything(current(), arguments.days)
    if not arguments.quiet:
        print(f"Removed {runs:,} runs, {size / 1e6:,.1f} MB of caches, and the leftovers of {leftovers:,} writes.")


def server(arguments: Namespace) -> None:
    """Start, stop or look at the embedded server, or print the URL that another client connects to."""
    project = settings.project()
    embedded = EmbeddedServer(project)
    if arguments.action in ("start", "url") and (url := project.get("URL")):
        raise UsageError(f"the settings name the server {settings.redact(url)}, so the embedded one is not in use.")
    if arguments.action in ("start", "url"):
        embedded.ensure()
    if arguments.action == "stop":
        embedded.stop()
    if arguments.action == "url":
        print(embedded.url)
    elif not arguments.quiet:
        state = f"running as process {embedded.pid()}" if embedded.is_up() else "stopped"
        print(f"The embedded server is {state}. Its data lives in {embedded.data}")
