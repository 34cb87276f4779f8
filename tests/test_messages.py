"""Ordinary mistakes of a new user. Each message says what to do."""

import os
import re
import sys
from pathlib import Path

import pytest

import dataflow
from dataflow import (
    ComputeError,
    DataError,
    DataNode,
    FileNode,
    JoinNode,
    NodeNotFound,
    RecordNode,
    SqlQueryNode,
    UsageError,
)
from tests.support.processes import write


@pytest.fixture
def payments(project):
    write("payments.csv", "order_id,amount_cents\n1,250\n")
    return FileNode.create("payments", path="payments.csv")


@pytest.fixture
def paid(payments):
    DataNode.create("orders").add([{"id": 1}])
    return JoinNode.create("paid", dependency_ids=[payments, "orders"], key1="order_id", key2="id")


def failure_of(function, source):
    with pytest.raises(ComputeError) as raised:
        dataflow.map(source, name="mapped")(function).compute()
    return str(raised.value)


def test_a_renamed_column_under_a_function_offers_the_new_name(payments):
    said = failure_of(lambda row: {"n": row["amount"]}, payments)
    assert 'The record has no field "amount". Did you mean "amount_cents"?' in said
    assert "read it with .get()" in failure_of(lambda row: {"n": row["fax"]}, payments)


def test_a_stray_cell_that_makes_a_column_text_leads_to_its_line(payments):
    write("payments.csv", "order_id,amount_cents\n1,250\n2,$5\n")
    said = failure_of(lambda row: {"n": row["amount_cents"] / 100}, payments)
    assert '"amount_cents" holds a number as text' in said and "`schema`" in said
    FileNode.create("payments", path="payments.csv", schema={"amount_cents": "integer"})
    assert "line 3" in failure_of(lambda row: row, payments)


def test_keys_of_different_types_suggest_a_schema(paid):
    write("payments.csv", "order_id,amount_cents\n1,250\ntotal,250\n")
    with pytest.raises(ComputeError, match=r"nothing can match.*give it a `schema`"):
        paid.compute()


def test_a_missing_file_may_have_moved_with_the_project(paid):
    os.remove("payments.csv")
    with pytest.raises(ComputeError, match="Put the file there, or, if it or the project has moved, define the node"):
        paid.compute()


def test_a_missing_library_names_the_python_to_install_it_in(payments):
    def imports(row):
        import absent_library

        return absent_library.convert(row)

    assert f"{sys.executable} -m pip install" in failure_of(imports, payments)


def test_a_file_of_definitions_that_lacks_a_library_or_has_moved(payments, run):
    job = "import dataflow\n@dataflow.map('payments')\ndef copy(row):\n    return row\n"
    write("job.py", job)
    run("plan", "-f", "job.py", "copy")
    write("job.py", f"import absent_library\n{job}")
    with pytest.raises(ComputeError, match=re.escape(f"{sys.executable} -m pip install")):
        dataflow.compute("copy")
    os.remove("job.py")
    with pytest.raises(ComputeError, match=r"job\.py, which is gone\. Put it back, or .* -f FILE"):
        dataflow.compute("copy")


@pytest.mark.parametrize(("text", "cause"), [("url = mongodb", "line 1"), ('ulr = "x"', 'Did you mean "url"?')])
def test_a_wrong_settings_file_gives_one_line(run, text, cause):
    write("dataflow.toml", text)
    [line] = run("compute", "report", status=2).stderr.splitlines()
    Path("dataflow.toml").write_text("")
    assert "dataflow.toml" in line and cause in line and "Correct that file" in line


def test_a_crontab_that_names_no_project_is_told_of_the_option(project, run, tmp_path_factory):
    user = tmp_path_factory.mktemp("user")
    said = run("compute", "report", status=2, cwd=user, env={**os.environ, "HOME": str(user)}).stderr
    assert "no nodes yet" in said and "-C FOLDER" in said
    with pytest.raises(NodeNotFound) as raised:
        dataflow.compute("report")
    assert "-C" not in str(raised.value)


def test_a_script_in_place_of_a_node(run):
    assert "pass -f pipeline.py" in run("compute", "pipeline.py", status=2).stderr
    assert "use `dataflow compute`" in run("run", "pipeline.py", status=2).stderr


def test_a_node_of_the_other_kind(payments):
    with pytest.raises(NodeNotFound, match=re.escape('use dataflow.data_node("payments")')):
        dataflow.compute_node("payments")


def test_setting_a_misspelt_option_is_refused(paid):
    with pytest.raises(UsageError, match=r'join "paid": "kye1" is not an option\. Did you mean "key1"'):
        paid.kye1 = "id"


class Counting(RecordNode):
    def compute_record(self, record):
        self.seen = getattr(self, "seen", 0) + 1
        return {"seen": self.seen}


def test_a_users_type_may_keep_attributes_of_its_own(payments):
    assert Counting.create("counting", dependency_ids=[payments]).preview() == [{"seen": 1}]


def test_calling_a_type_in_place_of_create(project):
    with pytest.raises(UsageError, match='Did you mean "indexes"'):
        DataNode(name="people", index=[])
    with pytest.raises(NodeNotFound, match=re.escape("never saved. Define it with DataNode.create(")):
        DataNode(name="people").add([{"id": 1}])
    assert DataNode(name="people").save().add([{"id": 1}]) == 1


def test_a_node_taken_for_a_table_or_a_source(paid):
    with pytest.raises(KeyError, match=r"Read it with \.all\(\)"):
        paid["amount_cents"]
    with pytest.raises(AttributeError, match="use one of its inputs"):
        paid.add([{"id": 2}])


def test_a_path_in_place_of_records(project):
    with pytest.raises(DataError, match="use import_file"):
        DataNode.create("people").add("people.csv")


def test_a_function_with_other_arguments_than_dependencies(payments):
    with pytest.raises(UsageError, match=r"no argument, as it has no dependency, but it takes \(row\): .* Change"):
        dataflow.node(name="report")(lambda row: [row])
    with pytest.raises(UsageError, match=re.escape("@dataflow.node(orders, people)")):
        dataflow.node([payments])


def test_a_misspelt_sql_keyword(payments):
    with pytest.raises(UsageError, match='near "FROM" on line 1: a word before it is misspelt'):
        SqlQueryNode.create("all", query="SELEC * FROM payments")
