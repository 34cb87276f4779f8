"""A real `dataflow ui`, and the system's Chromium."""

import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import sync_playwright

from tests.support.processes import COMMAND

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Console:
    def __init__(self, printed):
        self.printed = printed
        self.origin, _, self.token = printed.partition("/?token=")

    def url(self, path="/", **query):
        return f"{self.origin}{path}?{urlencode({**query, 'token': self.token})}"


@contextmanager
def serving(**options):
    with subprocess.Popen([*COMMAND, "ui", "-q"], stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            printed = process.stdout.readline().strip()
            assert printed, "the console did not start"
            yield Console(printed)
        finally:
            process.terminate()


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_QUIET)
