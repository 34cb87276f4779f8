"""The example that downloads and counts access logs."""

import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_the_example_downloads_each_day_once(project):
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shown = subprocess.check_output(["bash", EXAMPLES / "access_logs.sh"], env=environment, text=True)
    calls = shown.split("$ dataflow")[1:]
    assert [len(re.findall(r"(?m)^download .* computed", call)) for call in calls] == [1, 1, 0, 5]
    assert sum(map(int, re.findall(r"(?m)^2016-05-0\d /\S+ (\d+)$", calls[-1]))) == 7 * 24 * 60


def test_real_logs_give_their_known_counts(public_data, run, monkeypatch):
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, code):
            asked.append((self.path, code))

    def compute(day, status=0):
        host = f"host:http://127.0.0.1:{server.server_port}"
        return run("compute", "-f", EXAMPLES / "access_logs.py", "print_counts", "-p", day, "-p", host, status=status)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=public_data / "access_logs")) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        first, other, again = (compute(f"day:2016-05-0{day}").stdout.splitlines()[:3] for day in (2, 3, 2))
        assert asked == [("/access_20160502.log.zip", 200), ("/access_20160503.log.zip", 200)]
        assert "download | curl: (22)" in compute("day:2016-05-04", status=1).stderr
        server.shutdown()
    counts = {"messages": 7150, "people": 7377, "textdata": 7373}
    assert first == again == [f"2016-05-02 /api/v1/{name} {count}" for name, count in counts.items()] != other
    assert Path("counts/2016-05-02.csv").read_text().splitlines()[1] == "2016-05-02,/api/v1/messages,7150"
    assert sorted(path.name for path in Path("logs").iterdir()) == [path[1:] for path, _ in asked[:2]]
