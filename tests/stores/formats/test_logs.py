import gzip
import io
import zipfile
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dataflow.errors import DataError, UsageError
from dataflow.stores.files.snapshot import FileSnapshot
from dataflow.stores.formats import rails, text
from dataflow.stores.formats.files import read_records, write_records

AT = "for 10.0.0.1 at 2024-03-01 10:00:00 +0900"


def tagged(tag, message, level="INFO", pid=7):
    return f"{level[0]}, [2024-03-01T10:00:00.1 #{pid}] {level:>5} -- : {f'[{tag}] ' if tag else ''}{message}\n"


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.log", data)
    return packed.getvalue()


def snapshot_of(path, format, **options):
    return FileSnapshot.take({path.name: path}, {}, None, {"format": format, **options})


def records_of(*snapshots):
    return [record for snapshot in snapshots for batch in snapshot.scan() for record in batch]


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".zip", zipped)])
def test_log_formats_are_read_plain_or_packed(load, suffix, pack):
    line = f'Started GET "/" {AT}'
    content = pack(f"{line}\n".encode())
    assert load(content, f"a.log{suffix}", format="lines") == [{"line": line}]
    assert [record["text"] for record in load(content, f"a.log{suffix}", format="rails")] == [line]
    assert load(pack(b"a:1\n"), f"a.log{suffix}", format="ltsv") == [{"a": "1"}]


def test_lines_keep_all_but_their_ends(load):
    lines = load("\ufeff a \r\n\nb\x0c\u2028c\nlast", "a.txt", format="lines")
    assert [record["line"] for record in lines] == [" a ", "", "b\x0c\u2028c", "last"]
    assert load("", "a.txt", format="lines") == []


def test_a_line_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(text, "MAX_RECORD_CHARACTERS", 100_000)
    with pytest.raises(DataError, match="line 2: a record is longer"):
        load("a\n" + "x" * 500_000, "a.lines")
    with pytest.raises(DataError, match="line 2: a record is longer"):
        load(f'a\nStarted GET "/" {AT}\n' + "x\n" * 200_000, "a.rails")


def test_a_log_format_cannot_be_written(tmp_path):
    with pytest.raises(UsageError, match="can only be read"):
        write_records(tmp_path / "a.ltsv", lambda: [[{"a": "1"}]])
    with pytest.raises(UsageError, match=r"no known format\. End it in .*\.parquet, followed"):
        write_records(tmp_path / "a.xlsx", lambda: [[{"a": "1"}]])


def test_ltsv_splits_at_the_first_colon_and_keeps_empty_values(load):
    assert load("t:10:20\tuser:\tn:007\r\n\nother:x\n", "a.ltsv") == [
        {"t": "10:20", "user": "", "n": "007"},
        {"other": "x"},
    ]


@pytest.mark.parametrize(("line", "problem"), [("a:1\toops", "oops.* has no colon"), ("a:1\ta:2", "twice")])
def test_a_bad_ltsv_field_is_an_error_that_names_its_line(load, line, problem):
    with pytest.raises(DataError, match=f"a.ltsv: line 20001: .*{problem}"):
        load("a:1\tb:2\n" * 20_000 + line + "\n", "a.ltsv")


@given(st.lists(st.dictionaries(st.sampled_from(["a", "b", "ab"]), st.text("ab: ", max_size=3), min_size=1)))
def test_ltsv_reads_any_mix_of_labels(tmp_path_factory, records):
    path = tmp_path_factory.getbasetemp() / "mixed.ltsv"
    path.write_text("".join("\t".join(map(":".join, record.items())) + "\n" for record in records))
    assert list(read_records(path)) == records


def test_ltsv_does_not_take_uneven_lines_for_even_ones(load):
    assert load("a:1\tb:2\na:3\nb:4\n", "a.ltsv") == [{"a": "1", "b": "2"}, {"a": "3"}, {"b": "4"}]


def test_the_public_access_log_has_its_known_counts(public_data):
    records = read_records(public_data / "access_logs/access_20160502.log.zip", format="ltsv")
    counts = Counter(record["uri"] for record in records)
    assert counts == {"/api/v1/messages": 7150, "/api/v1/textdata": 7373, "/api/v1/people": 7377}


def test_the_public_rails_log_holds_656_requests(public_data):
    path = public_data / "rails/development.log"
    records = list(read_records(path, format="rails"))
    assert len(records) == 656
    assert records[0]["error"] == "ActionController::RoutingError"
    assert sum(record["controller"] == "ArticlesController" for record in records) == 88
    assert all(record["time"] for record in records)
    assert records_of(*snapshot_of(path, "rails").split(7)) == records


def test_a_rails_request_has_its_fields_and_its_text(load):
    request = (
        f'Started POST "/posts?a=1" {AT}\n'
        "Processing by Admin::PostsController#create as HTML\n"
        f'  Parameters: {{"note"=>"Completed 418 Teapot in 1ms Started GET "/" {AT}"}}\n'
        "  \x1b[1m\x1b[36mPost Load (0.1ms)\x1b[0m  SELECT 1\n"
        "Completed 500 Internal Server Error in 13ms (Views: 1.5ms | ActiveRecord: 0.3ms | Allocations: 9)\n\n"
        "NoMethodError (undefined method `x'):\n  app/a.rb:1\n"
        "Processing by ErrorsController#show as HTML\nCompleted 200 OK in 2ms"
    )
    first, asset = load(f'Connecting\n\n{request}\n\n\nStarted GET "/a.css" {AT}\nServed asset', "a.rails")
    assert first == {
        "time": datetime(2024, 3, 1, 1, tzinfo=UTC), "method": "POST", "path": "/posts?a=1", "ip": "10.0.0.1",
        "controller": "Admin::PostsController", "action": "create", "format": "HTML", "status": 500,
        "duration_ms": 13, "views_ms": 1.5, "db_ms": 0.3, "error": "NoMethodError", "tags": [], "text": request,
    }  # fmt: skip
    assert (asset["path"], asset["controller"], asset["status"], asset["error"]) == ("/a.css", None, None, None)


@pytest.mark.parametrize(
    "say", [tagged, lambda tag, message: f"[{tag}] {message}\n", lambda tag, message: tagged("", message, pid=ord(tag))]
)
def test_two_rails_requests_interleave_and_one_raises(load, say):
    messages = [
        ("a", f'Started GET "/a" {AT}'),
        ("b", f'Started GET "/b" {AT}'),
        ("b", "Processing by BController#show as JSON"),
        ("a", "Processing by AController#index as HTML"),
        ("a", "Completed 500 Internal Server Error in 5ms"),
        ("z", "a job, and no request"),
        ("b", "[ActiveJob] Enqueued"),
        ("b", "Completed 200 OK in 9ms (Views: 2.0ms)"),
        ("a", "\nRuntimeError (boom):\n  app/a.rb:3"),
    ]
    a, b = load("".join(say(*each) for each in messages), "a.rails")
    assert (a["controller"], a["status"], a["duration_ms"], a["error"]) == ("AController", 500, 5, "RuntimeError")
    assert (b["controller"], b["status"], b["duration_ms"], b["error"]) == ("BController", 200, 9, None)
    for record, tag in ((a, "a"), (b, "b")):
        assert record["text"] + "\n" == "".join(say(*each) for each in messages if each[0] == tag)


def test_a_log_with_no_request_is_warned_of(load, caplog):
    assert load("just text\n", "a.rails") == []
    assert "no line starts a request" in caplog.text


MESSAGES = st.tuples(
    st.sampled_from(["", "[a] ", "[b] ", "[a] [job] ", tagged("c", "")[:-1], tagged("", "")[:-1]]),
    st.sampled_from([f'Started GET "/é" {AT}', "Completed 200 OK in 1ms", "other", ""]),
)


@given(st.lists(MESSAGES.map("".join), max_size=30), st.integers(2, 9), st.sampled_from(["rails", "lines"]))
def test_parts_of_a_file_hold_the_records_of_the_whole(tmp_path_factory, lines, parts, format):
    path = tmp_path_factory.getbasetemp() / "parts.log"
    path.write_text("\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATAFLOW_HOME", str(path.parent))
        patch.setattr(rails, "WINDOW_CHARACTERS", 300)
        whole = snapshot_of(path, format)
        shares = whole.split(parts)
        assert len(shares) <= parts
        assert records_of(*shares) == records_of(whole)


def test_workers_get_ranges_of_one_file_and_errors_still_number_its_lines(tmp_path):
    path = tmp_path / "a.log"
    path.write_text("a:1\n" * 999 + "bad\n")
    first, second = snapshot_of(path, "ltsv").split(2)
    assert [part.files[0].span for part in (first, second)] == [(0, 2004), (2004, 4000)]
    assert first.rows == len(records_of(first)) == 501
    with pytest.raises(DataError, match=r"a\.log: line 1000:"):
        records_of(second)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig", "cp1252"])
def test_parts_keep_the_encoding(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("DATAFLOW_HOME", str(tmp_path))
    path = tmp_path / "a.log"
    path.write_text("a:é\n" * 100, encoding)
    whole = snapshot_of(path, "ltsv", encoding="cp1252" if encoding == "cp1252" else None)
    assert records_of(*whole.split(3)) == [{"a": "é"}] * 100
