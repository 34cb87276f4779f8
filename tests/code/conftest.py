import os
import subprocess
import sys
import textwrap
from pathlib import Path

import bson
import pytest

from dataflow.code.loader import Loader

# Stands in for the nodes: stores what `capture` gives, and takes it again at exit.
STAND_IN = """
import atexit, os, bson
from dataflow.code.capture import capture, retake
from dataflow.code.loader import is_loading

def write(name, code):
    with open(os.path.join(os.environ["STORE"], name + ".bson"), "wb") as file:
        file.write(bson.encode(code))

class Node:
    __module__ = "dataflow.stand_in"
    def __init__(self, function):
        self.__wrapped__ = function
    def __call__(self, *arguments):
        return self.__wrapped__(*arguments)
    def __reduce_ex__(self, protocol):
        return rebuild, (self.__wrapped__,)

def rebuild(function):
    return Node(function)

def define(function, name="node", again=True):
    if not is_loading():
        code = capture(function)
        write(name, code)
        if again:
            atexit.register(lambda: write(name, retake(code, function)))
    return Node(function)
"""
BASE = """
from mongoengine import Document, StringField

class Base(Document):
    meta = {"allow_inheritance": True}
    name = StringField()
    @classmethod
    def _get_collection(cls):
        raise AssertionError("no database")
    def compute_record(self, record):
        return record + 1
"""


class Project:
    def __init__(self, folder, library):
        self.folder, self.library = folder, library
        folder.mkdir(exist_ok=True)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def edit(self, name, old, new):
        """Keeps the file's time, so that nothing can lean on it."""
        path = self.folder / name
        before, text = path.stat(), path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def python(self, *arguments, stdin=None, fails=False, **variables):
        path = os.pathsep.join([str(self.library), *filter(None, [os.environ.get("PYTHONPATH")])])
        environment = {**os.environ, "PYTHONPATH": path, "STORE": str(self.folder), **variables}
        command = [sys.executable, "-W", "error", *arguments]
        done = subprocess.run(command, cwd=self.folder, env=environment, input=stdin, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stderr
        assert fails or not done.stderr, done.stderr
        return done.stderr if fails else done.stdout

    def code(self, name="node"):
        return bson.decode((self.folder / f"{name}.bson").read_bytes())

    def call(self, *arguments, name="node"):
        loader, code = Loader(), self.code(name)
        function = loader.load(code)
        with loader.inside(code["folder"]):
            return function(*arguments)

    def fingerprint(self, name="node"):
        return Loader().fingerprint(self.code(name))


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site-packages", numbered=False)
    (folder / "stand_in.py").write_text(STAND_IN)
    (folder / "stand_in_base.py").write_text(BASE)
    return folder


@pytest.fixture
def project(tmp_path, library, monkeypatch):
    monkeypatch.syspath_prepend(library)
    return Project(Path(tmp_path / "project").resolve(), library)
