import os

import pytest
from playwright.sync_api import expect

from tests.support.console import CHROMIUM, chromium, serving

SECRETS = {
    "DATAFLOW_SECRET_API": "sw<ord>fish-4711",
    "DATAFLOW_CONNECTION_SHOP": "mongodb://ann:hunter2hunter2@%2Fnowhere.sock/?serverSelectionTimeoutMS=50",
}


@pytest.fixture(scope="module")
def console(home, tmp_path_factory):
    """One `dataflow ui`, on the server whose catalog `project` empties for each test."""
    folder = tmp_path_factory.mktemp("console")
    (folder / "dataflow.toml").touch()
    with serving(cwd=folder, env={**os.environ, **SECRETS, "DATAFLOW_HOME": str(home)}) as served:
        yield served


@pytest.fixture
def secrets(monkeypatch):
    """Gives this process the console's secrets."""
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("the console's browser tests need Chromium on the PATH")
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser, project):
    with browser.new_context() as context:
        context.set_default_timeout(30_000)
        yield context.new_page()


@pytest.fixture
def page(tab, console):
    """A tab in which no script may fail or be refused, and nothing may be fetched from elsewhere."""
    expect.set_options(timeout=30_000)
    faults = []
    tab.on("pageerror", faults.append)
    tab.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    tab.on("request", lambda request: request.url.startswith(console.origin) or faults.append(request.url))
    tab.on("response", lambda response: response.status == 500 and faults.append(response.url))
    yield tab
    assert faults == []
