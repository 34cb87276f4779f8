from contextlib import ExitStack

import pymongo
import pytest

from tests.conftest import wipe
from tests.support.deployments import deployed


@pytest.fixture(scope="module")
def deployments(tmp_path_factory):
    """Gives the deployment of a kind, which starts when it is first asked for."""
    started = {}
    with ExitStack() as stack:

        def of(kind):
            if kind not in started:
                started[kind] = stack.enter_context(deployed(kind, tmp_path_factory.mktemp(kind)))
            return started[kind]

        yield of


@pytest.fixture
def on(deployments, project, monkeypatch):
    """Moves the project to an empty server of a kind. Gives that deployment, and another program's client."""
    with ExitStack() as stack:

        def on(kind):
            deployment = deployments(kind)
            wipe(deployment.admin_url)
            monkeypatch.setenv("DATAFLOW_URL", deployment.url)
            return deployment, stack.enter_context(pymongo.MongoClient(deployment.admin_url))

        yield on
