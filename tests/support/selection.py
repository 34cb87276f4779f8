"""`--server KIND` runs the tests on that kind of MongoDB in place of the embedded one, and `-m core` picks the core."""

import pytest

from tests.support.deployments import KINDS, deployed

CORE = (
    "tests/cli/test_commands.py",
    *(f"tests/engine/test_{name}.py" for name in ("options", "refresh", "running", "sql", "staleness")),
    *(f"tests/nodes/test_{name}.py" for name in ("data", "join", "keyed", "newest")),
    "tests/stores/test_contract.py",
    "tests/workflows/test_events.py",
)

# Few tests that take long. They start first, so that no worker is left running one alone at the end.
LONGEST = ("tests/faults/", "tests/properties/", "tests/test_examples.py", "tests/test_nightly.py", "tests/catalog/")

# Why some tests cannot apply: the reason, the kinds, and the names of the tests or their files.
INAPPLICABLE = [
    (
        "it restores with applyOps, which mongos lacks",
        ["mongos"],
        "test_a_collection_that_is_restored_under_its_uuid_is_rebuilt",
    ),
    (
        "records are only carried from a replica set",
        ["mongos", "standalone"],
        "test_a_field_that_is_only_passed_on_is_never_decoded",
    ),
    (
        "it stops or kills the embedded server",
        KINDS,
        """test_a_stalled_server_fills_the_buffer_and_then_posting_says_so test_posting_outlasts_a_crash_of_the_server
        test_what_an_outage_keeps_from_a_closing_logger_is_stored_once_by_the_next
        test_a_program_that_ends_in_an_outage_says_so_and_loses_nothing""",
    ),
    (
        "a standalone server has no snapshots, so a query that overlaps a write raises DataChanged",
        ["standalone"],
        "test_eight_processes_post_at_once_while_queries_run",
    ),
    (
        "a standalone server keeps no history of changes, so every refresh is a rebuild",
        ["standalone"],
        "test_refresh.py test_lost_history_costs_a_recompute",
    ),
]


def pytest_addoption(parser):
    parser.addoption("--server", choices=list(KINDS), help="the kind of MongoDB to run on; default: the embedded one")


def pytest_configure(config):
    config.addinivalue_line("markers", "core: what must hold on every kind of MongoDB server")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))
    kind = config.getoption("server")
    unused = kind and ("replica set" if kind == "standalone" else "standalone")
    for item in list(items):
        params = getattr(getattr(item, "callspec", None), "params", {})
        if kind and params.get("either_server") == unused:
            items.remove(item)
        if item.nodeid.startswith(CORE) and params.get("store", "mongodb") == "mongodb":
            item.add_marker("core")
        for reason, kinds, names in INAPPLICABLE:
            if kind in kinds and {item.path.name, item.originalname} & set(names.split()):
                item.add_marker(pytest.mark.skip(reason))


@pytest.fixture(scope="session")
def chosen_server(request, tmp_path_factory):
    """The deployment that `--server` names, or None."""
    if kind := request.config.getoption("server"):
        with deployed(kind, tmp_path_factory.mktemp(kind)) as deployment:
            yield deployment
    else:
        yield None
