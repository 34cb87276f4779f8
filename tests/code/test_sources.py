import pytest

from dataflow.code.sources import edited, record

TEXT = """
    import dataflow
    from dataflow import DataNode

    orders = DataNode.create(name="orders")
    orders.add([{"id": 1}])
    RATES = []
    RATES.append(2)
    if len(RATES) > 0:
        MODE = "fast"

    def configure():
        global LIMIT
        LIMIT = 3

    configure()

    @dataflow.map(orders, retries=4)
    def total(order):
        return orders, RATES, MODE, LIMIT

    total.compute(jobs=5)
    order = 6
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("append(2)", "append(9)", True),
        ("> 0", "> 9", True),
        ("LIMIT = 3", "LIMIT = 9", True),
        ("\nconfigure()", "", True),
        ("def total", "def other", True),
        ('name="orders"', 'name="returns"', True),
        ('"id": 1', '"id": 9', False),
        ("retries=4", "retries=9", False),
        ("jobs=5", "jobs=9", False),
        ("order = 6", "order = 9", False),
    ],
)
def test_only_the_statements_behind_a_function_count(project, old, new, counts):
    project.write("nodes.py", TEXT)
    sources = record([(str(project.folder / "nodes.py"), "total")], copied=False)
    project.edit("nodes.py", old, new)
    assert edited(sources, {}) is counts


def test_a_deleted_module_counts_as_edited(project):
    project.write("nodes.py", TEXT)
    sources = record([(str(project.folder / "nodes.py"), "total")], copied=False)
    (project.folder / "nodes.py").unlink()
    assert edited(sources, {})
