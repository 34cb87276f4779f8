"""Writes a week of made-up access logs into the working folder, serves them locally, and prints the URL."""

import random
import zipfile
from http.server import HTTPServer, SimpleHTTPRequestHandler

draw = random.Random(1)
URIS = ["/api/v1/messages", "/api/v1/people", "/api/v1/textdata"]

for day in range(1, 8):
    name = f"access_201605{day:02}.log"
    times = (f"2016-05-{day:02}T{minute // 60:02}:{minute % 60:02}:00Z" for minute in range(24 * 60))
    with zipfile.ZipFile(f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, "".join(f"time:{time}\turi:{draw.choice(URIS)}\tstatus:200\n" for time in times))

server = HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
