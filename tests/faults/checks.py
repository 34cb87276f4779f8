"""What must hold after a fault. Each check raises AssertionError."""

import json
import re
from contextlib import suppress

from tests.faults import model
from tests.faults.trial import PATIENCE_SECONDS
from tests.support.processes import wait_for

_TRACEBACK = re.compile(r"Traceback .*\n(?!.*/job\.py)")  # one that starts in the user's code is shown on purpose


def check(trial, servers_failed):
    """Returns the number of reads that it checked."""
    hung = trial.finish()
    assert not hung, f"never ended: {hung}"
    for role, child in trial.children.items():
        assert not _TRACEBACK.search(child.output()), f"the {role} printed a traceback"
        assert role == "victim" or servers_failed or not child.status(), f"the {role} failed, although it met no fault"
    reads = [json.loads(line) for line in trial.children["reader"].output().splitlines()]
    for name, version in reads:
        assert version in _ever(trial)[name], f"a read of {name} gave {version}, which is no version of it"
    _contents(trial)

    if any(trial.children[role].status() for role in trial.writes):
        assert trial.write("next writer").status(PATIENCE_SECONDS) == 0, "the next add failed"
    assert trial.compute("next run").status(PATIENCE_SECONDS) == 0, "the next run failed"
    fresh, held = _contents(trial)
    graph = trial.graph
    assert fresh == {graph.node, graph.sizes}, f"only {fresh} are fresh after the next run"
    graph.in_source, graph.in_node = held[graph.source], held[graph.node]

    def left():
        return [process for child in trial.children.values() for process in child.session()]

    with suppress(AssertionError):
        wait_for(lambda: not left(), PATIENCE_SECONDS)
    assert not left(), f"processes are left: {left()}"
    return len(reads)


def _ever(trial):
    """The versions that the source and the node may have had at any time in the trial."""
    graph = trial.graph
    sources = model.possible(graph.in_source, list(trial.writes.values()))
    results = [model.computed(trial.way.operation, graph.in_node, source) for source in sources]
    return {graph.source: sources, graph.node: [graph.in_node, *results]}


def _contents(trial):
    graph, writes = trial.graph, trial.writes
    fresh, held = graph.look()
    source, node = held[graph.source], held[graph.node]
    acknowledged = [write for role, write in writes.items() if trial.children[role].status() == 0]
    allowed = model.possible(graph.in_source, list(writes.values()), acknowledged)
    assert source in allowed, f"records were lost or doubled: the source holds {source}, and not one of {allowed}"
    assert node in _ever(trial)[graph.node], f"the node holds {node}, which is no version of it"
    if trial.way.operation != "add" and trial.victim.status() == 0:
        missing = set(graph.in_source) - set(node)
        assert not missing, f"the run succeeded, but its result lacks {missing}"
    right = model.computed(trial.way.operation, graph.in_node, source)
    for name in fresh:
        assert held[name] == right, f"{name} is wrongly fresh: it holds {held[name]}, and should hold {right}"
    return fresh, held
