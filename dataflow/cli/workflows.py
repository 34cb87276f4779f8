"""The commands `run`, `push` and `workflows`. Each imports what it needs, so that `compute` pays for none."""

from __future__ import annotations

import logging
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from dataflow.cli.given import given_params
from dataflow.cli.running import print_run
from dataflow.cli.scheduling import warn_if_unserved
from dataflow.cli.tables import print_json, print_table, printable_lines
from dataflow.engine.journal import naming_every_line
from dataflow.errors import ComputeError, UsageError

log = logging.getLogger("dataflow")


def run(arguments: Namespace) -> int:
    """Run a workflow now: a .dig file, or a pushed PROJECT/NAME."""
    from dataflow.workflows import clock
    from dataflow.workflows.dig import projects, running
    from dataflow.workflows.dig.workflow import Workflow

    params, file, status = given_params(arguments), Path(arguments.workflow), 0
    with naming_every_line(), ExitStack() as stack:
        if file.suffix == ".dig":
            folder = file.parent.resolve()
            workflow, origin = Workflow(folder.name, folder, file.name), str(folder)
        else:
            workflow, pushed = stack.enter_context(projects.unpacked(arguments.workflow))
            params, origin = pushed | params, running.PUSHED
        timing = workflow.timing
        session = clock.parse_time(arguments.session, clock.zone(timing.timezone)) if arguments.session else None
        force = arguments.force or not (session or timing.cron)  # two calls in one second are still two
        session = session or timing.latest()
        try:
            done = running.run(
                workflow, session, params, origin, force=force, adopt=arguments.adopt, jobs=arguments.jobs
            )
        except ComputeError as error:  # each failure has been logged
            done, status = error.run, 1
            log.info("to go on from here, add --session %s", timing.variables(session)["session_time"])
    print_run(done, arguments)
    return status


def push(arguments: Namespace) -> None:
    """Store a folder of workflows in the catalog, and put them on their schedules."""
    from dataflow.workflows.dig import projects

    pushed = projects.push(Path(arguments.source), arguments.project, given_params(arguments))
    if any(each["schedule"] for each in pushed["workflows"]):
        warn_if_unserved()


def workflows(arguments: Namespace) -> None:
    """List the pushed workflows, or print one."""
    from dataflow.workflows import schedules
    from dataflow.workflows.dig import projects

    if arguments.remove:
        if not arguments.project or arguments.name:
            raise UsageError("--remove takes a whole project. To drop one workflow, push the project without it.")
        projects.remove(arguments.project)
        log.info("%s: removed, with its schedules. Its tables stay.", arguments.project)
        return
    found = projects.listed(arguments.project, arguments.name)
    if arguments.json:
        print_json(found)
    elif arguments.name:
        print(printable_lines(found[0]["text"]))
    else:
        rows = [
            [each[key] for key in ("project", "name", "revision", "schedule")]
            + [each["next"] and schedules.local(each["next"], each["timezone"])]
            for each in found
        ]
        print_table(["project", "workflow", "revision", "schedule", "next"], rows)
