import json
from functools import partial

import pytest

from dataflow.code.capture import capture, defining_file, retake
from dataflow.code.loader import Loader
from dataflow.code.sources import edited
from dataflow.errors import CodeError

SCRIPT = '''
    import functools, os
    import helpers
    from config import OFFSET
    import config
    from stand_in import define

    RATE = 2
    TABLE = {}
    TABLE["a"] = 10
    DERIVED = config.BASE * 1

    def fill():
        TABLE.update(b=20)

    @define
    def scale(record):
        """Scales."""
        return helpers.same(record) * RATE + later() + OFFSET + DERIVED

    @functools.cache
    def later():
        return sum(TABLE.values())

    def unrelated():
        return "one"

    if __name__ == "__main__":
        fill()
        for record in [5]:
            print(record, RATE)
'''


@pytest.fixture
def script(project):
    project.write("helpers.py", "def same(x):\n    return x\n")
    project.write("config.py", "OFFSET = 100\nBASE = 1000\n")
    project.write("script.py", SCRIPT)
    project.python("script.py")
    return project


def test_a_script_is_copied_with_what_it_defines_further_down(script, capsys):
    code = script.code()
    assert (code["origin"], code["name"], code["folder"]) == ("script", "scale", str(script.folder))
    assert code["source"].startswith("@define\ndef scale(record):")
    assert script.call(1) == 1132
    assert capsys.readouterr().out == ""
    script.python("script.py")
    assert script.code() == code


def test_an_edit_of_the_copied_code_says_to_run_the_script_again(script):
    sources = script.fingerprint().sources
    for file, old, new in [
        ("script.py", "* RATE", "/ RATE"),
        ("script.py", "RATE = 2", "RATE = 3"),
        ("script.py", "sum(", "max("),
        ("script.py", "= 10", "= 11"),
        ("script.py", "b=20", "b=21"),
        ("script.py", "    fill()", "    pass  # emptied"),
        ("script.py", "def unrelated", "def 1unrelated"),
        ("config.py", "BASE = 1000", "BASE = 2000"),
    ]:
        script.edit(file, old, new)
        assert edited(sources, {}), new
        with pytest.raises(CodeError, match="Run the script again"):
            script.fingerprint()
        script.edit(file, new, old)


def test_comments_layout_and_unrelated_lines_of_a_script_do_not_count(script):
    before = script.fingerprint()
    script.edit("script.py", "RATE = 2", "\n\n# the rate\nRATE = (\n2)")
    script.edit("script.py", "Scales.", "Scales a record.")
    script.edit("script.py", "functools, os", "functools, sys")
    script.edit("script.py", '"one"', '"two"')
    script.edit("script.py", "[5]", "[6]")
    script.edit("script.py", "print(record, RATE)", "print(RATE)")
    assert not edited(before.sources, {})
    assert script.fingerprint().digest == before.digest
    script.python("script.py")
    assert script.fingerprint().digest == before.digest


def test_modules_of_a_copy_are_imported_afresh(script):
    for file, old, new, result in [
        ("helpers.py", "return x", "return -x", 1128),
        ("config.py", "= 100\n", "= 200\n", 1228),
    ]:
        before = script.fingerprint()
        script.edit(file, old, new)
        assert script.call(1) == result
        assert script.fingerprint().digest != before.digest
        assert edited(before.sources, {})


def test_a_deleted_script_leaves_its_copy_usable(script):
    sources = script.fingerprint().sources
    (script.folder / "script.py").unlink()
    assert script.call(1) == 1132
    assert not edited(sources, {})


def test_a_copy_taken_too_early_names_what_it_lacks(project):
    project.write("script.py", "from stand_in import define\ndefine(lambda: LATER, again=False)\nLATER = 1")
    project.python("script.py")
    with pytest.raises(CodeError, match='before "LATER" had been defined'):
        project.call()


def test_a_module_run_with_dash_m_is_a_script(project):
    project.write("shop/__init__.py", "")
    project.write("shop/rates.py", "RATE = 2")
    project.write(
        "shop/job.py", "from stand_in import define\n@define\ndef f():\n    from . import rates\n    return rates.RATE"
    )
    project.python("-m", "shop.job")
    assert (project.code()["origin"], project.call()) == ("script", 2)


@pytest.mark.parametrize(
    ("expression", "old", "new"),
    [
        ("lambda x: x * 2", "x * 2", "x * 3"),
        ("lambda x: x * RATE", "RATE = 2", "RATE = 3"),
        ("make(2)", "make(2)", "make(3)"),
        ("make(local)", "local = 2", "local = 3"),
        ("make(given)", "main(2)", "main(3)"),
        ("partial(times, 2)", "times, 2", "times, 3"),
        ("Scaler(2)", "Scaler(2)", "Scaler(3)"),
        ("Scaler(2).__call__", "Scaler(2)", "Scaler(3)"),
        ("nested", "x * local", "x + local"),
    ],
)
def test_a_copy_from_a_module_never_runs_after_its_code_changed(project, expression, old, new):
    project.write(
        "nodes.py",
        f"""
        from functools import partial
        from stand_in import define
        RATE = 2
        def make(factor):
            return lambda x: factor * x
        def times(factor, x):
            return factor * x
        class Scaler:
            def __init__(self, factor):
                self.factor = factor
            def __call__(self, x):
                return x * self.factor
        def main(given):
            local = 2
            unrelated = "one"
            def nested(x):
                return x * local
            define(
                name="node",
                function={expression},
            )
        main(2)
        """,
    )
    project.python("-c", "import nodes")
    project.edit("nodes.py", '"one"', '"two"  # a comment\n')
    assert project.call(4) == 8
    project.edit("nodes.py", old, new)
    with pytest.raises(CodeError, match=r"Define the node again.*-f"):
        project.call(4)


def test_code_that_was_edited_after_its_import_is_not_stored_as_current(project):
    project.write("nodes.py", "def make():\n    return lambda: 1\n")
    edit = "import pathlib; pathlib.Path('nodes.py').write_text('def make():\\n    return lambda: 2\\n')"
    project.python("-c", f"import nodes, stand_in; {edit}; stand_in.define(nodes.make())")
    with pytest.raises(CodeError, match="out of date"):
        project.call()


@pytest.mark.parametrize("how", ["-c", "-"])
def test_a_prompt_has_no_file_and_its_copy_is_taken_again(project, how):
    text = """
from stand_in import define
from dataflow.code.capture import defining_file
RATE = 2
define(lambda x: x * RATE)
RATE = 3
print(defining_file())
"""
    assert project.python(how, *[text][: how == "-c"], stdin=text) == "None\n"
    assert (project.code()["origin"], project.call(1)) == ("prompt", 3)


def test_a_copy_keeps_generic_functions_and_does_not_freeze_random_numbers(project):
    text = """
import functools, typing, stand_in
from random import random
Id = typing.NewType("Id", int)
@functools.singledispatch
def size(x): return 1
@size.register
def _(x: list): return sum(map(size, x))
stand_in.define(lambda x: (Id(size(x)), random()))
"""
    project.python("-c", text)
    first, second = project.call([0, [0, 0]]), project.call(0)
    assert (first[0], second[0]) == (3, 1)
    assert first[1] != second[1]


def test_the_defining_file_is_the_callers():
    assert defining_file() == __file__


def test_a_library_function_is_stored_by_name():
    code = capture(json.dumps)
    assert retake(code, json.dumps) is code
    assert Loader().load(code) is json.dumps
    assert Loader().load(capture(partial(json.dumps, indent=1)))([1]) == "[\n 1\n]"
    assert Loader().load(capture(str.upper))("a") == "A"


def test_loading_a_copy_leaves_the_live_class_alone():
    class Counter:
        def __call__(self):
            return 1

    method = Counter.__call__
    assert Loader().load(capture(Counter()))() == 1
    assert Counter.__call__ is method


@pytest.mark.parametrize(
    ("value", "message"),
    [("threading.Lock()", '"THING" cannot be pickled'), ("bytes(17_000_000)", '"THING" takes 16.2 MB')],
)
def test_a_global_that_cannot_be_stored_is_named(project, value, message):
    text = f"import threading, stand_in\nTHING = {value}\ndef helper(): return THING\nstand_in.define(lambda: helper())"
    assert message in project.python("-c", text, fails=True)


CLASS = """
class Scale(Base):
    factor = IntField(default=2)
    tags = ListField(StringField(), default=lambda: ["a"])
    OFFSET = 100
    def compute_record(self, record):
        return super().compute_record(record) * self.factor + self.OFFSET
"""


@pytest.mark.parametrize("where", ["module", "script", "function", "prompt"])
def test_a_document_class_loads_wherever_it_was_written(project, where):
    body = CLASS + "define(Scale)\n"
    if where == "function":
        body = "def main():" + body.replace("\n", "\n    ") + "\nmain()\n"
    text = "from mongoengine import *\nfrom stand_in import define\nfrom stand_in_base import Base\n" + body

    def define(text):
        project.write("nodes.py", text)
        project.python(*{"script": ["nodes.py"], "prompt": ["-c", text]}.get(where, ["-c", "import nodes"]))
        return project.fingerprint().digest

    digest = define(text)
    node = Loader().load(project.code())(name="n", factor=3)
    node.validate()
    assert node.compute_record(1) == 106
    assert node.to_mongo().to_dict() == {"_cls": "Base.Scale", "name": "n", "factor": 3, "tags": ["a"]}
    assert project.fingerprint().digest == digest
    assert define(text.replace("default=2", "default=4")) != digest
