"""The commands `graph` and `ui`."""

from __future__ import annotations

import logging
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path

from dataflow.catalog.catalog import current
from dataflow.cli.given import given_params, load_files
from dataflow.engine.binding import refuse_unknown
from dataflow.engine.graph import Graph
from dataflow.errors import UsageError
from dataflow.nodes.listing import rows_of
from dataflow.nodes.lookup import find

log = logging.getLogger("dataflow")


def graph(arguments: Namespace) -> None:
    """Draw the graph, or one node's lineage, with each node's state."""
    from dataflow.web.diagram import Outline
    from dataflow.web.picture import FORMATS, picture

    format = Path(arguments.output).suffix[1:].lower() if arguments.output else "dot"
    if format not in FORMATS:
        raise UsageError(f"cannot tell the format of {arguments.output}. End its name in .png, .svg or .dot.")
    load_files(arguments.file)
    key = arguments.node and find(arguments.node).id
    outline = Outline(Graph.load(current()))
    given = given_params(arguments)
    refuse_unknown(outline.graph.nodes.values(), given)
    diagram = outline.diagram(partial(rows_of, given=given), outline.lineage(outline.graph.node(key)) if key else None)
    drawn = picture(diagram, format)
    if not arguments.output:
        sys.stdout.write(drawn.decode())
        return
    try:
        Path(arguments.output).write_bytes(drawn)
    except OSError as error:
        raise UsageError(f"cannot write {arguments.output}: {error.strerror}.") from None
    log.info("drew %d node(s) in %s", len(diagram.boxes), arguments.output)


def ui(arguments: Namespace) -> None:
    """Serve the web console on this machine, and print its address."""
    from dataflow.web.server import serve

    def announce(address: str) -> None:
        print(address, flush=True)
        log.info("the console shows %s. Open the address above, and stop it with Ctrl-C.", current().label)

    serve(arguments.port, announce)
