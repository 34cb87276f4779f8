import pytest

from dataflow.code.sources import edited

FILES = {
    "helpers.py": """
        LIMIT = 10
        def used(x):
            return min(x, LIMIT)
        def unused():
            return "helper"
    """,
    "lazy.py": "def late():\n    return 11\ndef idle():\n    return 'lazy'\n",
    "config.py": "RATE = 12\nOTHER = 'config'\n",
    "plugins.py": "def one():\n    return 13\n",
    "nodes.py": '''
        import contextlib, dataclasses, enum, functools, logging, re, threading
        from collections import defaultdict, namedtuple
        from random import choice
        import helpers, plugins
        from config import RATE
        from stand_in import define

        WORDS = {"alpha", "beta", "gamma", ("delta", 14)}
        PATTERN = re.compile("a+")
        LOG, LOCK = logging.getLogger(__name__), threading.Lock()
        LOOP = [15]
        LOOP.append(LOOP)
        COUNTS = defaultdict(lambda: 16)
        Point = namedtuple("Point", "x y")
        STEPS = []
        UNSEEN = (n * 26 for n in range(3))

        class Color(enum.Enum):
            RED = 17
            BLUE = "blue"
            GREEN = "green"
        COLORS = frozenset(Color)

        @dataclasses.dataclass(frozen=True)
        class Rule:
            """A rule."""
            weight: int = 18
            @property
            def heavy(self):
                return self.weight > 19
            @staticmethod
            def make():
                return Rule(20)
        RULES = {Rule(1), Rule(21)}

        def step(function):
            STEPS.append(function)
            return function

        @step
        def first():
            return 22

        @functools.lru_cache
        def even(n):
            return n == 0 or odd(n - 1)

        def odd(n):
            return n != 23 and even(n - 1)

        @contextlib.contextmanager
        def managed():
            yield 24

        def unrelated():
            return "unrelated"

        @define
        def node(x, y=25):
            from lazy import late
            try:
                total = helpers.used(x) + y
            except ValueError:
                total = max(x, y)
            if x in {"p", "q", "r"}: pass
            class Local:
                size = 1
            with managed(), LOCK:
                LOG.info(getattr(plugins, x)(), choice, UNSEEN)
            return total, late(), RATE, WORDS, PATTERN, LOOP, COUNTS, Point, COLORS, RULES, STEPS, even(x)
    ''',
}
PRINT = """
import bson, pathlib
from dataflow.code.loader import Loader
print(Loader().fingerprint(bson.decode(pathlib.Path("node.bson").read_bytes())).digest)
"""


@pytest.fixture
def nodes(project):
    for name, text in FILES.items():
        project.write(name, text)
    project.python("-c", "import nodes")
    return project


def test_every_edit_that_the_code_can_reach_counts(nodes):
    digest, sources = nodes.fingerprint()
    edits = [("helpers.py", "10"), ("lazy.py", "11"), ("config.py", "12"), ("plugins.py", "13")]
    edits = [(file, old, old + "0") for file, old in edits + [("nodes.py", str(n)) for n in range(14, 27)]]
    edits += [
        ("helpers.py", "min(", "max("),
        ("nodes.py", '"a+"', '"a*"'),
        ("nodes.py", '"x y"', '"x z"'),
        ("nodes.py", '"q"', '"s"'),
        ("nodes.py", "ValueError", "KeyError"),
        ("nodes.py", "y=25", "y=25.0"),
        ("nodes.py", "def unrelated", "@step\ndef unrelated"),
    ]
    for file, old, new in edits:
        nodes.edit(file, old, new)
        assert nodes.fingerprint().digest != digest, new
        assert edited(sources, {}), new
        nodes.edit(file, new, old)
    assert tuple(nodes.fingerprint()) == (digest, sources)


@pytest.mark.parametrize("opaque", ["choice, UNSEEN", "choice"])
def test_comments_layout_and_unrelated_code_do_not_count(nodes, opaque):
    nodes.edit("nodes.py", "choice, UNSEEN", opaque)
    digest, sources = nodes.fingerprint()
    for file, old, new in [
        ("nodes.py", "import contextlib", "# a comment\n\n\nimport os, contextlib"),
        ("nodes.py", "y=25):", 'y=25):\n    """Now documented."""'),
        ("nodes.py", "A rule.", "One rule."),
        ("nodes.py", "max(x, y)", "max(\n x,\n y,\n)"),
        ("nodes.py", ": pass", ":\n        pass"),
        ("nodes.py", "class Local:", 'class Local:\n        "Documented."'),
        ("nodes.py", '"unrelated"', "None"),
        ("helpers.py", '"helper"', "None"),
        ("lazy.py", "'lazy'", "None"),
        ("config.py", "'config'", "None"),
    ]:
        nodes.edit(file, old, new)
        assert nodes.fingerprint().digest == digest, new
        assert not edited(sources, {}), new


def test_the_digest_is_the_same_in_any_process_and_folder(nodes):
    digest = nodes.fingerprint().digest
    nodes.folder = nodes.folder.rename(nodes.folder.with_name("moved"))
    nodes.python("-c", "import nodes")
    assert {nodes.python("-c", PRINT, PYTHONHASHSEED=seed).strip() for seed in "12"} == {digest}


def test_a_scripts_digest_is_the_same_under_any_hash_seed(nodes):
    nodes.edit("nodes.py", "choice, UNSEEN", "choice")
    nodes.edit("nodes.py", "managed(), LOCK", "managed()")
    digests = set()
    for seed in "12":
        nodes.python("nodes.py", PYTHONHASHSEED=seed)
        digests.add(nodes.fingerprint().digest)
    assert len(digests) == 1


def test_arrays_and_data_frames_count_by_their_contents(project):
    pytest.importorskip("pandas")
    project.write(
        "nodes.py",
        """
        import numpy, pandas
        from stand_in import define
        ARRAY = numpy.load("array.npy")
        FRAME = pandas.read_csv("frame.csv")
        @define
        def f():
            return ARRAY, FRAME
        """,
    )
    import numpy

    array = numpy.arange(5000)
    numpy.save(project.folder / "array.npy", array)
    project.write("frame.csv", "a,b\n1,x\n2,y\n")
    first = project.python("-c", "import nodes" + PRINT).strip()
    assert project.fingerprint().digest == first
    project.edit("frame.csv", "y", "z")
    second = project.fingerprint().digest
    array[2500] = 0
    numpy.save(project.folder / "array.npy", array)
    assert len({first, second, project.fingerprint().digest}) == 3


def test_a_client_does_not_make_the_digest_vary(project):
    project.write(
        "nodes.py",
        """
        import pymongo
        from stand_in import define
        CLIENT = pymongo.MongoClient("mongodb://%2Fnowhere.sock", connect=False)
        CLIENT.close()
        @define
        def f():
            return CLIENT
        """,
    )
    assert project.python("-c", "import nodes" + PRINT).strip() == project.fingerprint().digest


def test_a_node_that_is_called_counts_by_its_function(project):
    project.write(
        "nodes.py",
        """
        from stand_in import define
        @define
        def first():
            return 1
        @define
        def second():
            return first()
        """,
    )
    project.python("-c", "import nodes")
    before = project.fingerprint().digest
    project.edit("nodes.py", "return 1", "return 2")
    assert project.fingerprint().digest != before
