"""What the console refuses, tried in a real browser."""

import threading
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from dataflow import ComputeError, DataNode, SqlQueryNode, UsageError, WhereNode
from dataflow.catalog import runs
from dataflow.catalog.catalog import current
from dataflow.web import queries
from tests.support.nodes import holding
from tests.support.processes import write

MARKUP = "<img src=x onerror=alert(1)><b id='made'>&amp;</b></textarea></title>\"'"


@pytest.fixture
def other_site(project):
    """The address of another site on this machine, with one blank page."""
    write("site/index.html", "<!doctype html><title>Another site</title>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="site")) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def every_page(page, console, *names):
    """Opens each page in turn."""
    urls = [console.url(path) for path in ("/", "/runs", "/schedules", "/query")]
    urls += [console.url(path, name=name) for name in names for path in ("/", "/node")]
    for url in urls + [console.url(f"/runs/{run['id']}") for run in runs.recent(current(), 10)]:
        assert page.goto(url).ok
        yield url


def test_it_listens_on_loopback_only(console):
    port = urlsplit(console.origin).port
    listening = [each.laddr for child in psutil.Process().children() for each in child.net_connections()]
    assert {address.ip for address in listening if address.port == port} == {"127.0.0.1"}


def test_a_port_that_is_taken_is_a_wrong_call(console, run):
    assert "Choose another" in run("ui", "--port", urlsplit(console.origin).port, status=2).stderr


def test_every_address_needs_the_token(page, console):
    WhereNode.create("paid", dependency_ids=[holding("orders", [])], where={"id": 1})
    assert page.goto(console.printed).ok
    for path in ("/", "/node", "/runs", "/schedules", "/query", "/query.csv", "/pulse", "/static/live.js", "/nothing"):
        for token in ("", "&token=", "&token=é", f"&token={console.token[:-1]}"):
            assert page.request.get(f"{console.origin}{path}?name=paid&sql=SELECT+1{token}").status == 403
    assert page.request.post(f"{console.origin}/compute", form={"node": "paid"}).status == 403
    assert page.goto(console.origin).status == 403
    expect(page.locator("body")).to_contain_text("Open the whole address")
    assert (runs.recent(current(), 1), page.context.cookies()) == ([], [])


@pytest.mark.parametrize(("host", "status"), [("localhost:1234", 200), ("rebound.invalid", 403)])
def test_a_name_that_was_pointed_at_loopback_is_refused(console, project, host, status):
    connection = HTTPConnection(urlsplit(console.origin).netloc)
    connection.request("GET", f"/?token={console.token}", headers={"Host": host})
    assert connection.getresponse().status == status
    connection.close()


def test_another_site_cannot_read_or_act_even_with_the_token(tab, console, other_site):
    WhereNode.create("paid", dependency_ids=[holding("orders", [])], where={"id": 1})
    tab.goto(other_site)
    assert tab.evaluate("url => fetch(url).then(() => 'read', () => 'refused')", console.url()) == "refused"
    with tab.expect_response(console.url()) as framed:
        tab.set_content(f'<iframe src="{console.url()}"></iframe>')
    assert framed.value.status == 403
    tab.set_content(f'<form method="post" action="{console.url("/compute")}"><button name="node" value="paid">')
    tab.get_by_role("button").click()
    expect(tab.locator("body")).to_contain_text("no request from another site")
    assert runs.recent(current(), 1) == []

    tab.goto(other_site)
    tab.set_content(f'<a href="{console.printed}">as in a terminal in a web page</a>')
    tab.get_by_role("link").click()
    expect(tab.locator(".box.compute")).to_contain_text("paid")


def test_the_sql_box_cannot_write_or_read_files(page, console, project):
    orders = holding("orders", [{"id": 1}])
    write("private.csv", "word\nconfidential")
    private, made = project / "private.csv", project / "made.csv"
    for sql in (
        "DELETE FROM orders",
        "SELECT 1; DROP TABLE orders",
        f"COPY orders TO '{made}'",
        f"SELECT * FROM '{private}'",
        f"SELECT * FROM read_csv('{private}')",
        f"SELECT (SELECT content FROM read_text('{private}'))",
        f"SELECT * FROM orders, LATERAL read_text('{private}')",
    ):
        page.goto(console.url("/query", sql=sql))
        expect(page.get_by_role("alert")).to_contain_text("The query did not run")
        assert "confidential" not in page.content()
    assert page.request.get(console.url("/query.csv", sql=f"FROM read_csv('{private}')")).status == 400
    assert (orders.all(), made.exists()) == ([{"id": 1}], False)


def test_a_query_that_runs_away_is_ended(project, monkeypatch):
    monkeypatch.setattr(queries, "LONGEST_SECONDS", 1)
    with pytest.raises(UsageError, match="took over 1 seconds"):
        queries.first_records("SELECT sum(hash(range)) FROM range(1000000000000000)", 1)


def test_markup_in_a_name_a_record_or_a_log_shows_as_text(page, console, run):
    source = DataNode.create(MARKUP + " in", dataset_name="source")
    source.add([{MARKUP: MARKUP, "text": MARKUP}])
    sql = f'SELECT error(text) FROM "{source.name.replace(chr(34), chr(34) * 2)}"'
    with pytest.raises(ComputeError):
        SqlQueryNode.create(MARKUP, query=sql, data_node_id=DataNode.create("out")).compute()
    run("queue", MARKUP)
    for _ in every_page(page, console, MARKUP, source.name):
        assert page.locator("#made, img[src=x]").count() == 0
        assert MARKUP in page.locator("main").text_content()
    sql = sql.replace("error(text)", "*")
    page.goto(console.url("/query", sql=sql))
    expect(page.locator(".records td")).to_have_text([MARKUP, MARKUP])
    expect(page.get_by_label("Query")).to_have_value(sql)


def test_no_page_shows_a_password(page, console, request):
    key = "sw<ord>fish-4711"  # a secret to the console alone, so that it gets into a definition and a log
    record = {"key": key, "long": "x" * 490 + key, "nested": {"url": "postgresql://bob:opensesame@db/shop"}}
    holding("keys", [record])
    with pytest.raises(ComputeError):
        SqlQueryNode.create("leaky", query=f"SELECT error(key) FROM keys WHERE key = '{key}'").compute()
    request.getfixturevalue("secrets")
    DataNode.create("remote", connection="shop")
    for url in [*every_page(page, console, "keys", "remote", "leaky"), console.url("/query", sql="FROM keys")]:
        html = page.request.get(url).text()
        assert [part for part in ("fish-4711", "sw&lt;ord", "hunter2", "opensesame") if part in html] == []
    assert "***" in html


def test_no_page_runs_stored_code(page, console, run):
    code = """
        import dataflow, pathlib
        pathlib.Path(__file__).with_name("ran").touch()

        class Clock(dataflow.RuntimeQueryNode):
            def records(self):
                return [{"id": 1}]

        @dataflow.map(Clock.create("clock"), checks=[lambda record: True])
        def ticks(record):
            return record
    """
    write("shop.py", code)
    run("compute", "-f", "shop.py", "ticks")
    Path("ran").unlink()
    list(every_page(page, console, "clock", "ticks"))
    for url in (console.url("/node", name="clock"), console.url("/query", sql="FROM ticks, clock")):
        page.goto(url)
        expect(page.locator("main")).to_contain_text("would run its code")
    assert page.request.get(console.url("/query.csv", sql="FROM clock")).status == 400
    run("graph")
    assert not Path("ran").exists()
