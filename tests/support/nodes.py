"""Short ways to try a node type on a few records."""

from dataflow import DataNode


def holding(name, records, **options):
    node = DataNode.create(name, **options)
    node.add(records, replace=True)
    return node


def computed(kind, *inputs, **options):
    """The output of a node of this kind, whose inputs are called "a", "b" and so on."""
    sources = [holding(name, records) for name, records in zip("abcd", inputs, strict=False)]
    node = kind.create("node", dependency_ids=sources, **options)
    node.compute()
    return node.all()
