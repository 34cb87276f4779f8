"""The README and the docs: their examples do what they say, and their links lead somewhere.

A page's blocks run in order, in one project. A block marked `file=NAME` is saved under that name. Python blocks in a
row are one program, in which the comment after each `print` is its output. In a `console` block, each `$` line is
followed by its output, where `...` stands for any text.
"""

import doctest
import os
import re
import subprocess
from itertools import groupby
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.processes import COMMAND, python, write
from tests.support.stores import emptied

ROOT = Path(__file__).parents[1]
PAGES = {page.relative_to(ROOT).as_posix(): page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
BLOCK = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)
SECONDS = re.compile(r"\d+\.\d+(?= +(full|incremental))")
# The examples of these pages need more than an empty project, such as a server or a cluster.
ELSEWHERE = ["docs/cluster.md", "docs/faults.md", "docs/limits.md", "docs/servers.md"]


def examples(page):
    blocks = [("file" if name else language, name, text) for language, name, text in BLOCK.findall(PAGES[page])]
    return [block for block in blocks if block[0] in ("file", "python", "console")]


def run_program(program):
    write("program.py", program)
    expected = re.findall(r"^print\(.*\)(?:  |\n)# (.*)$", program, re.MULTILINE)
    assert python("program.py").stdout.splitlines() == expected


def run_session(session):
    environment = {**os.environ, "PATH": f"{Path(COMMAND[0]).parent}:{os.environ['PATH']}"}
    for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE):
        done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        outputs = (SECONDS.sub("0.00", text) for text in (expected, done.stdout))
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(*outputs, flags), f"$ {command}\n{done.stdout}"


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if examples(page) and page not in ELSEWHERE])
def test_a_pages_examples_do_what_it_says(project, page, request, monkeypatch):
    monkeypatch.setenv("DATAFLOW_SECRET_API_KEY", "made-up-key")
    if page == "docs/stores.md":
        database = emptied("postgresql", request, monkeypatch)["db_name"]
        url = urlsplit(os.environ["DATAFLOW_POSTGRESQL_URL"])
        monkeypatch.setenv("DATAFLOW_POSTGRESQL_URL", f"{url.scheme}://{url.netloc}/{database}?{url.query}")
    for kind, blocks in groupby(examples(page), key=lambda block: block[0]):
        if kind == "file":
            for _, name, text in blocks:
                write(name, text)
        else:
            (run_program if kind == "python" else run_session)("".join(text for *_, text in blocks))


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in (ROOT / name for name in (*PAGES, "CHANGELOG.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"]({page}) |" not in PAGES["README.md"]] == []
