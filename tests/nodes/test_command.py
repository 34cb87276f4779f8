import gzip
import json
import signal
import subprocess
import sys
from datetime import date
from pathlib import Path

import psutil
import pytest

import dataflow
from dataflow import CommandNode, ComputeError, FileNode, Param, UsageError, WhereNode
from dataflow.catalog import runs
from dataflow.catalog.catalog import current
from dataflow.checks import MinCount
from dataflow.engine import programs
from tests.support.nodes import holding
from tests.support.processes import COMMAND, wait_for, write

pytestmark = pytest.mark.usefixtures("project")
TEXT = {"text": Param(str, required=True)}
AWKWARD = """a  b; touch hacked '"$(touch hacked)`touch hacked` * \\ {text} $HOME\nc"""
# The subshell leaves a grandchild whose parent has gone.
LINGERING = "echo started; echo half > {output}; (sleep 300 & echo $! > NAME.new); mv NAME.new NAME.pid; sleep 300"


def shell(script, path=None, name="program", **options):
    options |= {"data_node_id": FileNode.create(f"{name} file", path=path)} if path else {}
    return CommandNode.create(name, command=["sh", "-c", script], **options)


def said(name="program"):
    lines = (line["message"].partition(f"{name} | ") for line in runs.log_of(current(), "last"))
    return [text for before, mark, text in lines if mark and not before]


def has_ended(name):
    try:
        return psutil.Process(int(Path(f"{name}.pid").read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def states(run):
    return [step.state for step in run.steps.values()]


def test_opaque_files_pass_byte_for_byte_and_the_same_bytes_leave_descendants_fresh(project):
    Path("in.bin").write_bytes(b"\0\xff")
    pack = shell("gzip -n < {input} > {output}", "out/a.gz", dependency_ids=[FileNode.create("in", path="in.bin")])
    copy = CommandNode.create(
        "copy", command="cp {input} {output}", dependency_ids=[pack], data_node_id=FileNode.create("b", path="b.gz")
    )
    assert [states(copy.compute()) for _ in range(2)] == [["computed"] * 2, ["fresh"] * 2]
    assert [path.name for path in Path("out").iterdir()] == ["a.gz"]
    shell("cat {input} | gzip -n > {output}", "out/a.gz", dependency_ids=["in"])
    assert states(copy.compute()) == ["computed", "fresh"]
    Path("in.bin").write_bytes(b"\1")
    copy.compute()
    assert gzip.decompress(Path("b.gz").read_bytes()) == b"\1"


def test_other_stores_pass_through_temporary_files(home):
    rows = holding("rows", [{"n": 1}, {"n": 2}])
    node = shell("sed s/2/3/ {input} > {output}", dependency_ids=[rows], format="csv")
    assert node.preview(1) == [{"n": 1}]
    node.compute()
    assert node.all() == [{"n": 1}, {"n": 3}]
    assert list(home.glob("spill/*/command-*")) == []


def test_input_is_every_file_and_the_program_runs_where_it_was_defined(project, monkeypatch):
    for name in ("a 1.txt", "a2.txt", "b.txt"):
        write(name, name)
    files = [FileNode.create("a", path="a*.txt"), FileNode.create("b", path="b.txt")]
    command = ["printf", r"%s\n", "{input}", "--b={input[1]}", "{{input}} {} {print $1} ${HOME}"]
    CommandNode.create("program", command=command, dependency_ids=files).compute()
    paths = [str(project / name) for name in ("a 1.txt", "a2.txt", "b.txt")]
    assert said() == [*paths, f"--b={paths[2]}", "{input} {} {print $1} ${HOME}"]
    node = shell("cat {input[0]} b.txt", dependency_ids=files)
    monkeypatch.chdir("/")
    node.compute()
    assert said() == ["a 1.txta2.txtb.txt"]


@pytest.mark.parametrize("timeout", [None, 60])
def test_output_is_logged_without_secrets_and_a_failure_keeps_the_old_file(timeout, monkeypatch):
    monkeypatch.setenv("DATAFLOW_SECRET_KEY", "open sesame")
    shell("echo old > {output}", "out.txt").compute()
    script = r"echo half > {output}; printf '1%%\r2%%\r\n\377\n'; printenv DATAFLOW_SECRET_KEY >&2; exit 3"
    with pytest.raises(ComputeError, match=r'(?s)command "program": sh exited with the status 3.*\*\*\*'):
        shell(script, "out.txt", timeout=timeout).compute()
    assert said() == ["2%", "\ufffd", "***"]
    assert runs.log_of(current(), "last")[-1]["level"] == "ERROR"
    assert Path("out.txt").read_text() == "old\n"


def test_a_flood_of_output_is_logged_by_its_start_and_its_end():
    shell("seq 200000; head -c 5000000 /dev/zero | tr '\\0' x").compute()
    lines = said()
    assert lines[programs.LOGGED_LINES - 1 : programs.LOGGED_LINES + 2] == [
        "5000",
        "… 194,981 lines are left out …",
        "199982",
    ]
    assert lines[-2:] == ["200000", "x" * programs.LONGEST_LINE]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["no-such-program", "{output}"], "not found"),
        (["true", "{output}"], "wrote no regular file"),
        (["sh", "-c", "echo n > {output}; kill -9 $$"], "signal 9"),
        (["sh", "-c", "printf 'n\\n1\\n' > {output}"], "MinCount"),
    ],
)
def test_a_program_that_does_not_deliver_publishes_nothing(command, message):
    out = FileNode.create("out", path="out/a.csv")
    with pytest.raises(ComputeError, match=message):
        CommandNode.create("program", command=command, data_node_id=out, checks=[MinCount(2)]).compute()
    assert list(Path("out").iterdir()) == []


def test_a_quoted_operator_is_an_argument():
    node = CommandNode.create("p", command=r"""echo -d ';' "|" \; --sep="a | b" '' """, data_node_id=None)
    assert node.command == ["echo", "-d", ";", "|", ";", "--sep=a | b", ""]


def test_an_argument_stays_one_argument():
    program = "import json, sys; print(json.dumps(sys.argv[1:]))"
    command = [sys.executable, "-c", program, "{text}", "--day={day:%d %b}"]
    node = CommandNode.create("program", command=command, params={**TEXT, "day": Param(date)})
    with pytest.raises(UsageError, match='"day" is missing'):
        node.compute(params={"text": ""})
    node.compute(params={"text": AWKWARD, "day": "2016-05-02"})
    assert json.loads(said()[0]) == [AWKWARD, "--day=02 May"]


@pytest.mark.parametrize("start", [["sh", "-c"], ["env", "bash", "-o", "pipefail", "-ec"], ["bash", "-c", "--"]])
def test_a_value_is_no_syntax_in_a_shells_script(start):
    script = """# it's a comment
        printf '%s|' {text} "<{text}>" '<{text}>' "$(printf %s {text})" "it's" $(({n} - 3)) {n}> {output}"""
    out, params = FileNode.create("out", path="out.txt"), {**TEXT, "n": Param(int, default=1)}
    CommandNode.create("p", command=[*start, script], params=params, data_node_id=out).compute(params={"text": AWKWARD})
    assert Path("out.txt").read_text().split("|") == [AWKWARD, *[f"<{AWKWARD}>"] * 2, AWKWARD, "it's", "-2", "1", ""]
    assert not Path("hacked").exists()


def test_a_value_arrives_whole_in_a_here_document():
    shell("cat <<END > {output}\nit's {text}\nEND", "out.txt", params=TEXT).compute(params={"text": AWKWARD})
    assert Path("out.txt").read_text() == f"it's {AWKWARD}\n"


@pytest.mark.parametrize(
    "command",
    [
        [sys.executable, "-c", "print('{text}')"],
        ["sh", "-c", "eval echo {text}"],
        ["sh", "-c", "sh -c 'echo {text}'"],
        ["bash", "-c", "echo $(({text}))"],
    ],
)
def test_only_a_plain_value_goes_into_code(command):
    node = CommandNode.create("program", command=command, params=TEXT)
    with pytest.raises(UsageError, match='would run the parameter "text" as code'):
        node.compute(params={"text": "a[$(touch hacked)]"})
    assert runs.recent(current(), 1) == []
    node.compute(params={"text": "-12"})
    assert said() == ["-12"]


def test_a_files_name_does_not_become_code():
    command = [sys.executable, "-c", "open('{output}', 'w')"]
    node = CommandNode.create("p", command=command, params=TEXT, data_node_id=FileNode.create("o", path="{text}.txt"))
    node.compute(params={"text": "a b"})
    with pytest.raises(ComputeError, match="would run the path"):
        node.compute(params={"text": "a'+'b"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "cat a | wc"}, "no shell reads"),
        ({"command": "echo 'a b'c >'{output}'"}, "no shell reads"),
        ({"command": ["echo", None]}, "must be a list"),
        ({"command": ["echo", "{txet}"], "params": TEXT}, 'Did you mean "text"'),
        ({"command": ["cat", "{input}"]}, "cannot fill"),
        ({"command": ["sh", "-c", "cat <<'E'\n{text}\nE"], "params": TEXT}, "quoted here-document"),
        ({"command": ["touch", "{output}"], "data_node_id": None}, "both, or neither"),
        ({"command": ["touch", "out.log"], "data_node_id": "out"}, "both, or neither"),
        ({"command": ["touch", "{output}"], "data_node_id": "out", "write": "append"}, "written whole"),
    ],
)
def test_a_wrong_command_fails_at_create(options, message):
    FileNode.create("out", path="out.log")
    with pytest.raises(UsageError, match=message):
        CommandNode.create("program", **options)


def test_only_a_command_writes_a_format_that_is_only_read():
    log = FileNode.create("log", path="a.ltsv")
    with pytest.raises(UsageError, match="only be read"):
        WhereNode.create("w", dependency_ids=[holding("a", [])], where={"n": 1}, data_node_id=log)
    shell("echo n:1 > {output}", data_node_id=log).compute()
    assert FileNode.create("log", path="a.ltsv", encoding="latin-1").all() == [{"n": "1"}]


def test_a_child_does_not_outlive_a_program_that_succeeds():
    shell("sleep 300 & echo $! > a.pid").compute()
    wait_for(lambda: has_ended("a"))


def test_a_timeout_ends_the_children_and_keeps_the_log():
    with pytest.raises(ComputeError, match="timeout"):
        shell(LINGERING.replace("NAME", "a"), "out/a.txt", timeout=3).compute()
    wait_for(lambda: has_ended("a"))
    assert said() in (["started"], ["started", "Killed"])  # the shell may outlive its child by a moment
    assert not list(Path("out").iterdir())


@pytest.mark.parametrize(("names", "number"), [("a", signal.SIGINT), ("ab", signal.SIGINT), ("a", signal.SIGKILL)])
def test_ending_the_run_ends_the_children(names, number):
    nodes = [shell(LINGERING.replace("NAME", name), f"out/{name}.txt", name) for name in names]
    with subprocess.Popen([*COMMAND, "-q", "compute", "-j", "2", *names]) as process:
        wait_for(lambda: all(Path(f"{name}.pid").exists() for name in names))
        process.send_signal(number)
    wait_for(lambda: all(map(has_ended, names)))
    assert all(node.is_stale() for node in nodes)
    assert [path.name for path in Path("out").iterdir() if number == signal.SIGINT or path.is_file()] == []


def test_every_days_file_is_dumped_restored_and_dropped(project):
    node = shell("echo {day} > {output}", "{day:%Y/%d}.txt", params={"day": Param(date, required=True)})
    days = {"day": "2016-05-02..2016-05-03"}
    node.compute(params=days)
    dataflow.dump(node, "all.zip")
    write("2016/04.txt", "someone else's")
    node.delete(drop_data=True)
    dataflow.data_node("program file").delete()
    assert [path.name for path in Path("2016").iterdir()] == ["04.txt"]
    assert current().collection("states").count_documents({}) == 0
    *_, node = dataflow.restore("all.zip")
    assert Path("2016/03.txt").read_text() == "2016-05-03\n"
    assert states(node.compute(params=days)) == ["computed"] * 2


def test_a_killed_runs_log_has_all_that_its_program_said():
    shell("echo first; sleep 300")
    with subprocess.Popen([*COMMAND, "-q", "compute", "program"]) as process:
        wait_for(lambda: runs.recent(current(), 1) and said())
        process.kill()
    runs.say(current(), runs.recent(current(), 1)[0]["id"], "program", ["not yet logged"])
    assert said() == ["first", "not yet logged"]
    assert runs.log_of(current(), "last")[-1]["message"] == "the run's process was killed"
