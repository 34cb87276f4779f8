import logging
from datetime import UTC, datetime

import mongoengine
import pytest
from mongoengine import DateTimeField, DictField, IntField, ListField

import dataflow
from dataflow import (
    ComputeNode,
    DataNode,
    FunctionNode,
    JoinNode,
    MapNode,
    NodeNotFound,
    RecordNode,
    ServerError,
    UsageError,
)
from dataflow.catalog.catalog import _opened
from tests.support.processes import python, write

pytestmark = pytest.mark.usefixtures("project")


def same(record):
    return record


class Tagged(RecordNode):
    factor = IntField(default=5)
    tags = ListField(default=lambda: ["x"])
    versions = DictField()
    since = DateTimeField()

    def compute_record(self, record):
        yield {**record, "tags": self.tags}


@pytest.fixture
def join():
    left, right = DataNode.create("left"), DataNode.create("right")
    left.add([{"id": 1, "a": 1}])
    right.add([{"id": 1, "b": 2}])
    return JoinNode.create(name="join", dependency_ids=[left, "right"], key1="id", key2="id")


def test_nodes_are_found_by_name_and_a_compute_node_wins_its_targets(join):
    assert dataflow.compute_node("join") == JoinNode.find_by(key1="id") == JoinNode.objects.get(name="join") == join
    assert dataflow.data_node("main.join") == DataNode.find_by(name="join") == join.data_node
    assert MapNode.find_by(name="join") is None
    copy = MapNode.create("copy", dependency_ids=["join"], function=same)
    assert copy.dependencies == [join]
    assert [node.name for node in copy.all_dependencies()] == ["left", "right", "join"]
    assert join.required_by() == join.data_node.required_by() == [copy]


def test_an_unknown_name_offers_the_nearest_and_says_where_it_looked(join):
    with pytest.raises(NodeNotFound, match=r'"rigth" in the embedded server in .* Did you mean "right"\?'):
        dataflow.data_node("rigth")


def test_a_bare_name_that_fits_two_lists_both():
    first, _ = DataNode.create("orders", db_name="a"), DataNode.create("orders", db_name="b")
    with pytest.raises(UsageError, match=r'"a\.orders" and the data node "b\.orders"'):
        dataflow.data_node("orders")
    assert dataflow.data_node("a.orders") == first


def test_creating_again_keeps_the_data_and_logs_what_changed(join, caplog):
    join.compute()
    with caplog.at_level(logging.INFO, "dataflow"):
        again = JoinNode.create("join", dependency_ids=["left", "right"], key1="id", key2="id", join_type="left")
    assert caplog.messages == ["""join "join": changed join_type from 'inner' to 'left'"""]
    assert (again.id, again.count()) == (join.id, 1)


def test_setting_a_field_and_saving_edits(join):
    join.compute()
    join.prefix2 = "r_"
    join.save()
    assert dataflow.compute_node("join").compute().steps["join"].reasons == ["its option prefix2 changed"]
    assert join.all() == [{"id": 1, "a": 1, "r_id": 1, "r_b": 2}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kye1": "id"}, 'Did you mean "key1"'),
        ({"key2": None}, '"key2" is required'),
        ({"key2": ["a", "b"]}, "same number of fields"),
        ({"join_type": "outer"}, "must be one of 'inner', 'left', 'full'"),
        ({"dependency_ids": ["left"]}, "takes 2 dependencies"),
        ({"dependency_ids": ["left", "nowhere"]}, 'no node "nowhere"'),
        ({"data_node_id": "join"}, 'already written by "join"'),
        ({"data_node_id": "left"}, "cycle"),
        ({"timeout": -1}, "above zero"),
    ],
)
def test_a_mistake_fails_at_create_and_leaves_nothing(join, options, message):
    with pytest.raises(UsageError, match=f'^join "other": .*{message}'):
        JoinNode.create("other", **{"dependency_ids": ["left", "right"], "key1": "id", "key2": "id", **options})
    assert ComputeNode.find_by(name="other") is DataNode.find_by(name="other") is None


def test_a_function_that_cannot_take_its_dependencies_fails_at_create(join):
    with pytest.raises(UsageError, match="one argument for each of its 2 dependencies"):
        FunctionNode.create("report", dependency_ids=["left", "right"], function=same)


def test_a_cycle_is_printed(join):
    MapNode.create("copy", dependency_ids=[join], function=same)
    join.dependency_ids = ["left", "copy"]
    with pytest.raises(UsageError, match="cycle: join -> copy -> join"):
        join.save()


def test_a_data_node_with_records_is_not_pointed_elsewhere_or_shared(join):
    with pytest.raises(UsageError, match="point it elsewhere"):
        DataNode.create("left", dataset_name="other")
    with pytest.raises(UsageError, match=r'would be that of "main\.left"'):
        DataNode.create("twin", dataset_name="left")


def test_another_files_node_is_only_taken_over_on_request(project):
    write("first.py", "import dataflow; dataflow.DataNode.create('orders', schema={'n': 'integer'})")
    python("first.py")
    DataNode.create("orders", schema={"n": "integer"})
    with pytest.raises(UsageError, match=r"first\.py defines this node.*replace=True"):
        DataNode.create("orders")
    assert DataNode.create("orders", replace=True).schema is None


def test_delete_refuses_while_needed_and_keeps_the_data_unless_told(join, mongo):
    join.compute()
    for name in ("left", "join"):
        with pytest.raises(UsageError, match='needed by "join"'):
            dataflow.data_node(name).delete()
    join.delete()
    dataflow.data_node("join").delete()
    dataflow.data_node("left").delete(drop_data=True)
    assert sorted(mongo.main.list_collection_names()) == ["join", "right"]
    assert DataNode.create("join").count() == 1


def test_options_read_back_as_saved_and_a_reloaded_node_is_fresh(join):
    options = {"factor": None, "tags": [], "versions": {"v1.2": 1, "us$": {}}, "since": datetime.now(UTC)}
    Tagged.create("tagged", dependency_ids=["left"], **options).compute()
    found = dataflow.compute_node("tagged")
    assert (type(found), found.factor, found.tags, found.versions) == (Tagged, None, [], options["versions"])
    assert not found.save().is_stale()


def test_a_node_whose_class_cannot_be_imported_is_listed_and_readable(join, run, project):
    write(
        "kinds.py",
        """
        import dataflow, mongoengine
        class Scaled(dataflow.RecordNode):
            by = mongoengine.IntField()
            def compute_record(self, record):
                return {"a": record["a"] * self.by}
        """,
    )
    python("-c", "import kinds; kinds.Scaled.create('scaled', dependency_ids=['left'], by=3).compute()")
    (project / "kinds.py").unlink()
    node = dataflow.compute_node("scaled")
    assert (repr(node), node.by, node.all()) == ("<Scaled scaled>", 3, [{"a": 3}])
    assert "Scaled" in run("ls").stdout
    assert "kinds.py" in run("compute", "scaled", status=1).stderr


def test_a_run_says_that_a_copys_script_is_gone_until_it_is_run_from_its_new_place(join, run, project):
    write("old.py", "import dataflow\n@dataflow.map('left')\ndef same(record):\n    return record\n")
    python("old.py")
    warning = f"same: it uses a stored copy of code from {project / 'old.py'}, which is gone"
    (project / "old.py").rename("new.py")
    assert warning in run("compute", "same").stderr
    fresh = dataflow.compute("same")
    assert fresh.steps["same"].state == "fresh"
    assert warning in run("logs", fresh.id).stdout
    python("new.py")
    assert "stored copy" not in run("compute", "same").stderr


def test_the_programs_own_mongoengine_connection_is_left_alone(join):
    with pytest.raises(mongoengine.ConnectionFailure):
        mongoengine.get_connection()


def test_a_catalog_of_a_newer_format_is_refused(mongo):
    meta = mongo.dataflow["dataflow.meta"]
    assert meta.find_one_and_update({"_id": "format"}, {"$inc": {"version": 1}})["version"] == 1
    try:
        _opened.clear()
        with pytest.raises(ServerError, match=r"format 2.* Upgrade dataflow"):
            DataNode.create("orders")
    finally:
        meta.update_one({"_id": "format"}, {"$inc": {"version": -1}})
