"""`dataflow graph`, and the display in a notebook."""

import os
import re
import subprocess
from base64 import b64decode
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
from pygraphviz import AGraph

from dataflow import ComputeError, DataNode, SqlQueryNode, WhereNode
from dataflow.checks import MinCount
from dataflow.web.diagram import Box, Diagram
from dataflow.web.layout import lay_out
from dataflow.web.picture import picture
from tests.support.nodes import holding
from tests.support.processes import COMMAND, python, write

ODD = 'a "b" <i>&amp; &c; \\N \\'


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def image_in(html):
    return texts(b64decode(re.search('base64,(.*?)"', html)[1]))


def where(name, source, **options):
    return WhereNode.create(name, dependency_ids=[source], where={"id": 1}, **options)


@pytest.fixture
def shop(project):
    orders = holding("orders", [{"id": number, "note": "<b>"} for number in range(15)])
    paid = where("paid", orders)
    report = where("report", where("checked", paid, checks=[MinCount(5)]), data_node_id=DataNode.create("sheet"))
    where("apart", holding("visits", []))
    with pytest.raises(ComputeError) as failed:
        report.compute()
    return orders, report, failed.value.run


def test_kinds_differ_in_shape_and_states_in_more_than_colour(shop, run):
    graph = AGraph(string=run("graph", "checked").stdout)
    chain = ["data main.orders", "compute paid", "compute checked", "compute report", "data main.sheet"]
    assert (graph.nodes(), graph.edges()) == (chain, list(pairwise(chain)))
    assert [node.attr["shape"] for node in graph] == ["cylinder", "box", "box", "box", "cylinder"]
    assert len({(node.attr["style"], node.attr["penwidth"]) for node in graph.nodes()[1:4]}) == 3


def test_png_and_svg_need_no_program_on_the_path(shop, run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert run("graph", "-q", "-o", "graph.png").stderr == ""
    assert Path("graph.png").read_bytes().startswith(b"\x89PNG")
    run("graph", "-o", "graph.svg")
    assert {"apart", "where, fresh", "where, failed", "where, stale"} <= set(texts(Path("graph.svg").read_bytes()))


def test_graph_takes_a_file_and_parameters(run):
    node = 'dataflow.SqlQueryNode.create("n", query="SELECT :n FROM a", params={"n": dataflow.Param(int, default=1)})'
    write("nodes.py", f"import dataflow\ndataflow.DataNode.create('a')\n{node}")
    assert "sql, stale" in run("graph", "-f", "nodes.py").stdout
    run("compute", "n", "-p", "n:2")
    assert "sql, fresh" in run("graph").stdout
    assert "sql, stale" in run("graph", "-p", "n:3").stdout
    assert "whole number" in run("graph", "-p", "n:x", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-o", "a.gif"], ".png, .svg or .dot"), (["-o", "no/a.svg"], "cannot write"), (["nope"], "no node")],
)
def test_a_wrong_call_says_why(run, arguments, message):
    assert message in run("graph", *arguments, status=2).stderr


def test_a_name_stays_text_in_a_picture():
    assert texts(picture(Diagram([Box(None, ODD, ODD, "data", "file", "source", [])], []), "svg"))[0] == ODD


def test_a_thousand_nodes_with_long_arrows_are_placed_apart_and_in_order():
    boxes = [Box(None, f"n{at}", f"n{at}", "compute", "map", "fresh", []) for at in range(1000)]
    diagram = Diagram(boxes, [(parent, at) for at in range(1, 1000) for parent in {0, max(0, at - 3)}])
    layout = lay_out(diagram, 30)
    assert len(set(layout.corners)) == 1000
    assert all(layout.corners[start][0] + layout.box_width < layout.corners[end][0] for start, end in diagram.arrows)
    svg = picture(diagram, "svg")
    assert (len(texts(svg)), svg.count(b'class="edge"')) == (2000, len(diagram.arrows))


def test_a_node_displays_its_lineage_and_first_records(shop):
    html = shop[0]._repr_html_()
    assert "The first 10 of 15 records" in html
    assert (html.count("&lt;b&gt;"), html.count("<b>")) == (10, 0)
    assert {"orders", "sheet"} <= set(image_in(html)) and "apart" not in image_in(html)
    assert DataNode(name="unsaved")._repr_html_() is None


def test_a_node_displays_as_stale_once_its_helper_is_redefined(project):
    cells = """
import dataflow
def double(number): return number * 2
@dataflow.map(dataflow.DataNode.create("orders"))
def node(order): return {"id": double(order["id"])}
node.compute()
print("fresh" in node._repr_html_())
def double(number): return number * 3
print("its code changed" in node._repr_html_())
"""
    assert python("-c", cells).stdout.split() == ["True", "True"]


def test_a_node_in_any_store_displays_its_records(store):
    assert "The first 10 of" in holding("orders", [{"id": at} for at in range(1500)], **store)._repr_html_()


def test_a_plan_and_a_run_display_their_own_states(shop):
    _, report, run = shop
    plan = report.plan()
    SqlQueryNode.create("checked", query="FROM paid").compute()
    assert "its last run failed" in plan._repr_html_()
    assert "fail the check MinCount(5)" in run._repr_html_()
    assert {"where, computed", "sql, failed", "where, blocked"} <= set(image_in(run._repr_html_()))


def test_importing_dataflow_imports_nothing_that_draws():
    heavy = "{'flask', 'jinja2', 'pygraphviz'}"
    assert python("-c", f"import sys, dataflow.cli.main; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_the_manuals_commands_draw_their_pictures(project):
    SqlQueryNode.create("revenue", query="SELECT 1")
    [script] = re.findall(r"```sh\n(.*?)```", (Path(__file__).parents[2] / "docs/console.md").read_text(), re.DOTALL)
    printed = subprocess.check_output(
        ["/bin/sh", "-ec", script], env={**os.environ, "PATH": str(Path(COMMAND[0]).parent)}
    )
    assert printed.startswith(b"digraph") and Path("graph.png").exists()
    assert "revenue" in texts(Path("revenue.svg").read_bytes())
