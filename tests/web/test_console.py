"""The console, as a person uses it in a real browser."""

import csv
import os
import re
import signal
import subprocess
from datetime import date
from pathlib import Path

import pytest
from playwright.sync_api import expect

import dataflow
from dataflow import ComputeError, DataNode, FileNode, Param, SqlQueryNode, WhereNode
from dataflow.checks import NotNull, Unique
from tests.support.nodes import holding
from tests.support.processes import COMMAND, write

HELD = """
    import os, time, dataflow

    @dataflow.node("orders")
    def report(orders):
        while not os.path.exists("go"):
            time.sleep(0.02)
        return [{"orders": orders.count()}]
"""


def paid(source, name="paid", **options):
    return WhereNode.create(name, dependency_ids=[source], where={"id": {">=": 0}}, **options)


def numbered(count):
    return [{"id": number} for number in range(count)]


def test_a_failed_run_leads_to_the_node_the_reason_and_the_record(page, console, run):
    wide = {f"field_{number}": number for number in range(30)}
    holding("orders", [{"id": 1, "quantity": 2}, {"id": 2, **wide, "quantity": 0}])
    code = """
        import dataflow

        @dataflow.map("orders")
        def prices(order):
            return {"each": 1 / order["quantity"]}
    """
    write("shop.py", code)
    run("compute", "-f", "shop.py", "prices", status=1)

    page.goto(console.printed)
    expect(page.locator("#list li").first).to_contain_text("ZeroDivisionError")
    page.get_by_role("link", name="Runs").click()
    page.locator("#runs a").first.click()
    expect(page.locator(".failure h2")).to_have_text("prices failed")
    expect(page.locator(".failure pre")).to_contain_text('1 / order["quantity"]')
    expect(page.locator(".record tr").last).to_have_text("quantity0")

    page.locator(".failure").get_by_role("link", name="prices").click()
    expect(page.locator("h1")).to_contain_text("prices failed")
    expect(page.locator(".record tr").first).to_have_text("id2")
    expect(page.locator("#definition")).to_contain_text("def prices(order):")


def test_compute_turns_a_stale_node_fresh_while_the_pages_watch(page, console, run):
    holding("orders", numbered(3))
    write("shop.py", HELD)
    run("plan", "-f", "shop.py", "report")
    graph, log = page.context.new_page(), page.context.new_page()
    graph.goto(console.url())
    expect(graph.locator(".box.stale")).to_contain_text("report")
    page.goto(console.url("/node", name="report"))
    expect(page.locator(".why")).to_contain_text("it has never run")

    try:
        page.get_by_role("button", name="Compute").click()
        expect(page.locator("h1 .badge")).to_have_text("running")
        expect(graph.locator(".box.running")).to_contain_text("report")
        log.goto(page.locator("#started a").evaluate("link => link.href"))
        expect(log.locator("#timeline .badge")).to_have_text("running")
    finally:
        Path("go").touch()
    expect(page.locator("h1 .badge")).to_have_text("fresh")
    expect(page.locator(".records td")).to_have_text("3")
    expect(graph.locator(".box.fresh")).to_contain_text("report")
    expect(log.locator("#log")).to_contain_text("report: 1 rows")
    expect(log.locator("h1 .badge")).to_have_text("succeeded")


def test_a_killed_run_is_listed_as_such_with_the_step_that_it_was_in(page, console):
    holding("orders", numbered(1))
    write("shop.py", HELD)
    page.goto(console.url("/runs"))
    with subprocess.Popen([*COMMAND, "compute", "-q", "-f", "shop.py", "report"]) as process:
        try:
            page.locator("#runs a").click()
            expect(page.locator("#timeline .badge")).to_have_text("running")
        finally:
            os.kill(process.pid, signal.SIGKILL)
    expect(page.locator("h1 .badge")).to_have_text("killed")
    expect(page.locator("#timeline .badge")).to_have_text("interrupted")


def test_compute_asks_for_parameters_and_says_what_is_wrong_with_them(page, console):
    node = SqlQueryNode.create("-daily", query="SELECT :day::TEXT AS day", params={"day": Param(date, required=True)})
    page.goto(console.url("/node", name="-daily"))
    page.get_by_label("day").fill("soon")
    page.get_by_role("button", name="Compute").click()
    expect(page.get_by_role("alert")).to_contain_text('the parameter "day" must be a date')

    page.goto(console.url())
    page.get_by_label("day", exact=True).fill("2016-05-02")
    page.get_by_role("button", name="Compute all").click()
    expect(page.locator("#started .badge")).to_have_text("succeeded")
    assert node.all() == [{"day": "2016-05-02"}]
    page.goto(console.url("/node", name="-daily"))
    expect(page.get_by_label("day")).to_have_value("2016-05-02")


def test_a_nodes_page_has_its_schema_records_checks_and_history(page, console):
    orders = holding("orders", [{"id": number, "note": "x" if number % 2 else None} for number in range(50)])
    node = paid(orders, checks=[NotNull("id"), Unique("id")])
    for force in (False, False, True):  # the second finds it fresh
        node.compute(force=force)
    page.goto(console.url("/node", name="paid"))
    expect(page.locator("#schema tr").last).to_have_text("notestring50%")
    expect(page.locator("#checks .badge")).to_have_text(["passed", "passed"])
    expect(page.locator(".plot").first.locator("rect")).to_have_count(2)
    for shown in ("21–40 of 50", "41–50 of 50"):
        page.get_by_role("link", name="Next").click()
        expect(page.locator("#records h2")).to_contain_text(shown)
    expect(page.locator(".records td").first).to_have_text("40")
    expect(page.get_by_role("link", name="Next")).to_have_count(0)

    orders.add([{"id": 7}])
    expect(page.locator(".why")).to_contain_text('its input "orders" changed')
    with pytest.raises(ComputeError):
        node.compute()
    expect(page.locator("#checks .badge")).to_have_text(["pending", "failed"])
    expect(page.locator(".record")).to_have_text("id7")


def test_the_graph_pans_zooms_searches_and_focuses_by_keyboard(page, console):
    paid(paid(holding("orders", []), "cleaned"), "summary", data_node_id=FileNode.create("sheet", path="out.csv"))
    paid(holding("visits", []), "sessions")
    page.goto(console.url())
    expect(page.locator(".box.data")).to_have_count(3)
    expect(page.locator(".arrow")).to_have_count(4)

    before = page.locator("#box-0").bounding_box()
    page.locator("#canvas").press("ArrowLeft")
    assert page.locator("#box-0").bounding_box()["x"] == pytest.approx(before["x"] + 80)
    page.keyboard.press("+")
    assert page.locator("#box-0").bounding_box()["width"] > before["width"]
    page.keyboard.press("0")
    assert page.locator("#box-0").bounding_box() == before

    page.keyboard.type("/CLEAN")
    expect(page.locator("#list li:visible")).to_have_text(["cleaned"])
    for key in ("ArrowDown", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("Lineage of cleaned")
    expect(page.locator(".box text:not(.detail)")).to_have_text(["orders", "cleaned", "summary", "sheet"])


def test_a_large_graph_opens_on_what_failed_and_every_node_can_be_reached(page, console):
    for number in range(120):
        DataNode.create(f"source_{number:03}")
    with pytest.raises(ComputeError):
        SqlQueryNode.create("failing", query="SELECT error('no luck')").compute()
    page.goto(console.url())
    expect(page.locator(".box.failed")).to_be_in_viewport()
    page.get_by_label("Search nodes").fill("_060")
    expect(page.locator(".box", has_text="source_060")).to_be_in_viewport()
    page.get_by_label("Search nodes").clear()
    page.locator("#list li:visible").last.scroll_into_view_if_needed()
    expect(page.locator("#list li:visible")).to_have_count(121)
    page.get_by_role("button", name="Fit").click()
    expect(page.locator(".box:visible")).to_have_count(121)


def test_dragging_a_box_pans_and_clicking_it_opens_its_page(page, console):
    paid(holding("orders", []))
    page.goto(console.url())
    box = page.locator(".box.compute")
    before = box.bounding_box()
    box.hover()
    page.mouse.down()
    page.mouse.move(before["x"], before["y"] + 200, steps=5)
    page.mouse.up()
    assert box.bounding_box()["y"] > before["y"] + 100
    box.click()
    expect(page.locator("h1")).to_contain_text("paid stale")


def test_a_query_shows_a_hundred_rows_and_offers_all_as_csv(page, console):
    holding("my orders", [{"id": number, "note": "=1+1"} for number in range(250)])
    page.goto(console.url("/node", name="my orders"))
    page.get_by_role("link", name="Query").click()
    page.get_by_label("Query").press("Control+Enter")
    expect(page.locator("#result h2")).to_contain_text("First 100 rows")
    expect(page.locator(".records tbody tr")).to_have_count(100)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download all as CSV").click()
    rows = list(csv.reader(download.value.path().read_text().splitlines()))
    assert (len(rows), rows[-1]) == (251, ["249", "'=1+1"])

    page.get_by_label("Query").fill('SELECT idd FROM "my orders"')
    page.get_by_role("button", name="Run query").click()
    expect(page.get_by_role("alert")).to_contain_text('"idd" not found')


def test_schedules_and_the_queue_are_listed_as_they_change(page, console, run):
    paid(holding("orders", numbered(1)))
    page.goto(console.url("/schedules"))
    run("schedule", "paid", "0 7 1 1 *")
    run("queue", "paid")
    expect(page.locator("#schedules")).to_contain_text("0 7 1 1 *")
    expect(page.locator("#queue .badge")).to_have_text("waiting")
    expect(page.locator("#heading")).to_contain_text("No scheduler is running")
    run("scheduler", "--once")
    page.locator("#queue a.mono").click()
    expect(page.locator("#timeline .badge")).to_have_text("computed")


def test_a_workflows_failed_task_shows_its_output_and_links_to_no_node(page, console, run):
    write("nightly.dig", "+fetch:\n  sh>: echo no luck; exit 3\n")
    run("run", "nightly.dig", status=1)
    page.goto(console.url("/runs"))
    page.locator("#runs a").click()
    expect(page.locator(".failure h2")).to_have_text("nightly+fetch failed")
    expect(page.locator("#log")).to_contain_text("| no luck")
    expect(page.locator("main a")).to_have_count(0)


def test_runs_are_paged_and_filtered(page, console):
    node = paid(holding("orders", numbered(1)))
    failing = SqlQueryNode.create("failing", query="SELECT error('no luck') FROM orders")
    with pytest.raises(ComputeError):
        failing.compute()
    for _ in range(50):
        dataflow.compute(node)
    page.goto(console.url("/runs"))
    expect(page.locator("#runs .badge")).to_have_text(["succeeded"] * 50)
    for link in ("Next", "Failed"):
        page.get_by_role("link", name=link).click()
        expect(page.locator("#runs td.wide")).to_have_text([re.compile("no luck")])


def test_a_store_that_is_down_or_a_missing_file_fails_no_page(page, console, secrets):
    paid(DataNode.create("remote", connection="shop"))
    FileNode.create("sheet", path="missing.csv")
    page.goto(console.url())
    expect(page.get_by_role("alert")).to_contain_text("Cannot tell which nodes are fresh")
    expect(page.locator(".box.unknown")).to_contain_text("paid")
    page.goto(console.url("/node", name="sheet"))
    expect(page.locator("#records")).to_contain_text("missing.csv")


def test_an_empty_catalog_and_a_wrong_address_say_what_to_do(page, console):
    for path, query, status, text in [
        ("/", {}, 200, "No nodes yet"),
        ("/runs", {"offset": "9" * 30}, 200, "No more runs"),
        ("/runs/none", {}, 404, "There is no run none"),
        ("/node", {"name": "ordrs"}, 404, 'there is no node "ordrs"'),
    ]:
        assert page.goto(console.url(path, **query)).status == status
        expect(page.locator("main")).to_contain_text(text)
    page.goto(console.url())
    holding("orders", [])
    expect(page.locator(".box")).to_be_in_viewport()


def test_the_pages_follow_the_systems_light_or_dark(page, console):
    page.goto(console.url())
    for scheme, background in (("light", "rgb(246, 247, 249)"), ("dark", "rgb(15, 18, 24)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", background)


def test_an_open_tab_leaves_a_stopped_server_stopped_and_comes_back_with_it(tab, console, run):
    expect.set_options(timeout=30_000)
    holding("orders", [])
    tab.goto(console.url("/"))
    run("server", "stop")
    expect(tab.locator("#offline")).to_be_visible()
    refused = tab.request.get(console.url("/runs"))
    assert (refused.status, "dataflow server start" in refused.text()) == (503, True)
    assert "is stopped" in run("server", "status").stdout
    run("server", "start")
    expect(tab.locator("#offline")).to_be_hidden()
