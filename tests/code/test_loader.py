import os
import shutil
import sys
import threading

import pytest

from dataflow.code.loader import Loader, is_loading
from dataflow.errors import CodeError

PIPELINE = """
    import helpers
    from stand_in import define

    @define
    def scale(x):
        return helpers.times(x) + later()

    def later():
        return 100
"""
RUN_FILE = "import sys; from dataflow.code.loader import run_file; run_file(sys.argv[1])"


@pytest.fixture
def pipeline(project):
    project.write("helpers.py", "def times(x):\n    return x * 2\n")
    project.write("pipeline.py", PIPELINE)
    project.python("-c", "import pipeline", PYTHONDONTWRITEBYTECODE="")
    return project


def test_a_module_is_loaded_afresh_past_its_bytecode_cache(pipeline):
    assert pipeline.code()["origin"] == "module"
    assert pipeline.call(1) == 102
    pipeline.edit("helpers.py", "2", "3")
    assert pipeline.call(1) == 103


def test_the_host_keeps_its_modules_path_and_folder(pipeline, monkeypatch):
    monkeypatch.syspath_prepend(pipeline.folder)
    old = __import__("helpers")
    try:
        before = os.getcwd(), sys.path[:], sys.meta_path[:]
        pipeline.edit("helpers.py", "2", "3")
        assert pipeline.call(1) == 103
        assert (os.getcwd(), sys.path, sys.meta_path) == before
        assert sys.modules["helpers"] is old
        assert "pipeline" not in sys.modules
    finally:
        del sys.modules["helpers"]


def test_two_folders_have_their_own_helpers(project):
    for name, factor in ("a", 2), ("b", 3):
        project.write(f"{name}/helpers.py", f"FACTOR = {factor}")
        project.write(
            f"{name}/my-nodes.txt",
            f"""
            from stand_in import define
            def factor():
                import helpers
                return helpers.FACTOR
            define(factor, "{name}")
            """,
        )
        project.python("-c", RUN_FILE, f"{name}/my-nodes.txt")
    loader = Loader()
    for name, factor in ("a", 2), ("b", 3), ("a", 2):
        assert project.code(name)["origin"] == "module"
        with loader.inside(str(project.folder)):
            assert loader.load(project.code(name))() == factor
            assert os.getcwd() == str(project.folder)


def test_a_file_named_like_a_library_does_not_replace_it(project):
    project.write(
        "json.py", "from stand_in import define\n@define\ndef f():\n    import json\n    return json.dumps(1)"
    )
    project.python("-P", "-c", "import stand_in, json; " + RUN_FILE, "json.py")
    assert project.call() == "1"


def test_a_loader_imports_once_and_says_that_it_is_loading(pipeline):
    pipeline.edit("pipeline.py", "import helpers", "import helpers, stand_in\nLOADING = stand_in.is_loading()")
    loader = Loader()
    function = loader.load(pipeline.code())
    assert function.__globals__["LOADING"]
    assert not is_loading()
    assert loader.load(pipeline.code()) is function
    assert Loader().load(pipeline.code()) is not function


@pytest.mark.parametrize("wraps", ["@functools.wraps(function)", ""])
def test_a_function_loads_with_the_decorators_that_it_was_passed_with(project, wraps):
    project.write(
        "nodes.py",
        f"""
        import functools
        from stand_in import define

        def plus(amount):
            def decorate(function):
                {wraps}
                def wrapper(x):
                    return function(x) + amount
                return wrapper
            return decorate

        @plus(100)
        @define
        @plus(10)
        def f(x):
            return x
        """,
    )
    project.python("-c", "import nodes")
    assert project.call(1) == 11
    project.edit("nodes.py", "@plus(10)", "@plus(10)\n@plus(20)")
    assert project.call(1) == 31


def test_functions_that_share_a_name_are_not_confused(project):
    project.write(
        "nodes.py",
        """
        from stand_in import define
        for amount in (1, 2):
            def f(amount=amount):
                return amount
            define(f, f"n{amount}")
        """,
    )
    project.python("-c", "import nodes")
    assert [project.call(name="n1"), project.call(name="n2")] == [1, 2]


def test_a_package_keeps_its_relative_imports(project):
    project.write("src/shop/__init__.py", "")
    project.write("src/shop/rates.py", "RATE = 2")
    project.write(
        "src/shop/nodes.py", "from stand_in import define\nfrom .rates import RATE\n@define\ndef f(): return RATE"
    )
    project.python("-c", "import sys; sys.path.append('src'); import shop.nodes")
    project.edit("src/shop/rates.py", "2", "3")
    assert project.call() == 3


def test_a_broken_module_is_an_error_with_its_cause(pipeline):
    pipeline.edit("helpers.py", "def times", "1 / 0\ndef times")
    with pytest.raises(CodeError, match=r"pipeline\.py: ZeroDivisionError") as caught:
        pipeline.call(1)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_renamed_function_is_an_error(pipeline):
    pipeline.edit("pipeline.py", "def scale", "def other")
    with pytest.raises(CodeError, match='no longer defines "scale"'):
        pipeline.call(1)


def test_a_copy_runs_when_its_folder_is_gone(project):
    project.write("script.py", "from stand_in import define\ndefine(lambda: 7)")
    project.python("script.py")
    code, loader = project.code(), Loader()
    shutil.rmtree(project.folder)
    with loader.inside(code["folder"]):
        assert loader.load(code)() == 7


def test_a_copy_from_another_python_is_refused(project):
    project.python("-c", "from stand_in import define; define(lambda: 7)")
    with pytest.raises(CodeError, match=r"needs Python 3\.9.*Define the node again"):
        Loader().load({**project.code(), "python": "3.9"})


def test_one_thread_is_inside_at_a_time(tmp_path):
    seen = []

    def enter():
        with Loader().inside(str(tmp_path.parent)):
            seen.append("second")

    thread = threading.Thread(target=enter)
    with Loader().inside(str(tmp_path)):
        thread.start()
        thread.join(0.05)
        seen.append("first")
    thread.join()
    assert seen == ["first", "second"]


def test_loading_module_code_does_not_import_cloudpickle(pipeline):
    check = """
import bson, pathlib, sys
from dataflow.code.loader import Loader
Loader().fingerprint(bson.decode(pathlib.Path("node.bson").read_bytes()))
print("cloudpickle" in sys.modules)
"""
    assert pipeline.python("-c", check) == "False\n"
