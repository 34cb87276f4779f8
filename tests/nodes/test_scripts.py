import pytest

from dataflow.nodes import scripts


@pytest.mark.parametrize(
    ("script", "reader"),
    [
        ("python3 -u -c \"print('", "python3"),
        ("cd a && X=1 timeout 9 /usr/bin/perl -ne 'print if /", "perl"),
        ("psql db 2>&1 -c \"SELECT * FROM t WHERE a = '", "psql"),
        ("mysql --execute='SELECT ", "mysql"),
        ("sqlite3 -csv a.db \\\n 'SELECT ", "sqlite3"),
        ("psql db <<END\nSELECT '", "psql"),
        ("cat a | awk -F , -v n=1 '$1 == ", "awk"),
        ("sed -i 's/a/", "sed"),
        ("ssh -p 22 host ls ", "ssh"),
        ("ls | xargs bash -c -- 'echo ", "bash"),
        ('if true; then eval "$(echo ', "eval"),
        ("echo $((1 + ", "the shell's arithmetic"),
        ("python -c 'import sys' ", None),
        ("python job.py -c ", None),
        ("python job.py <<END\n", None),
        ("python -c pass; grep -c ", None),
        ("psql -c 'SELECT 1' > ", None),
        ("psql -v name=", None),
        ("sqlite3 ", None),
        ("awk -v name=", None),
        ("awk '{print}' ", None),
        ("sed -e s/a/b/ ", None),
        ("ssh -i ", None),
        ("ssh host ls > ", None),
        ("echo eval ssh host ", None),
        ("cat <<< a\necho ", None),
        ("eval a # ", None),
    ],
)
def test_a_program_that_would_run_the_text_as_code_is_recognised(script, reader):
    assert scripts.place_after(script).reader == reader
