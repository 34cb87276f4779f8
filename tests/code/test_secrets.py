import os

import pytest

from dataflow.code.capture import capture
from dataflow.code.loader import Loader
from dataflow.errors import CodeError


def holding(value):
    return lambda: value


@pytest.mark.parametrize(
    ("variable", "setting", "held"),
    [
        ("API_TOKEN", "tok-8f3a91c2", "tok-8f3a91c2"),
        ("STRIPE_KEY", "sk_live_8f3a91c2", {"headers": ["Key sk_live_8f3a91c2"]}),
        ("DB_PASSWORD", "hunter2", "hunter2"),
        ("PGPASSWORD", "swordfish", "postgresql://me:swordfish@db/x"),
        ("DATABASE_URL", "mysql://me:Zx81-pass@db/x", b"Zx81-pass"),
        ("DATAFLOW_SECRET_MAIL", "opensesame", "opensesame"),
    ],
)
def test_a_copy_that_holds_a_secret_is_refused_without_showing_it(monkeypatch, variable, setting, held):
    monkeypatch.setenv(variable, setting)
    with pytest.raises(CodeError, match=r'"value" holds .*dataflow\.secret') as caught:
        capture(holding(held))
    assert setting not in str(caught.value)


@pytest.mark.parametrize(
    ("variable", "setting", "held"),
    [
        ("PWD", "/some/folder", "/some/folder"),
        ("USE_TOKEN", "true", "true"),
        ("API_KEY", "1", "1"),
        ("SORT_KEY", "customer_id", "customer_id"),
        ("PGPASSWORD", "postgres", "postgresql"),
        ("TOKEN_FILE", "secrets/token.txt", "secrets/token.txt"),
    ],
)
def test_ordinary_values_raise_no_alarm(monkeypatch, variable, setting, held):
    monkeypatch.setenv(variable, setting)
    assert Loader().load(capture(holding(held)))() == held


def test_a_copy_reads_the_environment_of_the_process_that_runs_it(monkeypatch):
    monkeypatch.setenv("PLAIN", "at-definition")
    code = capture(holding(os.environ))
    assert b"at-definition" not in code["copy"]
    assert Loader().load(code)() is os.environ


def test_secrets_are_masked_in_the_source(project):
    project.write("nodes.py", "from stand_in import define\n@define\ndef f(): return 'tok-8f3a91c2', 'x://a:pw@b'")
    project.python("-c", "import nodes", API_TOKEN="tok-8f3a91c2")
    assert "return '***', 'x://a:***@b'" in project.code()["source"]
