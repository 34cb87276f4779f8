from functools import partial

import pytest

from tests.support.sql_servers import execute
from tests.support.stores import emptied


@pytest.fixture(params=["postgresql", "mysql"])
def store(request, project, monkeypatch):
    return emptied(request.param, request, monkeypatch)


@pytest.fixture
def url(store, request):
    return request.getfixturevalue(f"{store['db_backend']}_url")


@pytest.fixture
def sql(store, url):
    """Runs statements in the store's database, as another program."""
    return partial(execute, url, store["db_name"])
