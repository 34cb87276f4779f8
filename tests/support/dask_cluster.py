"""A real Dask scheduler and workers. Each process has a home, a temporary folder and a working folder of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from glob import glob
from pathlib import Path

from distributed import Client

from tests.support.processes import wait_for


class DaskCluster:
    def __init__(self, folder, stack, host, environment):
        self.folder, self._stack, self._count = Path(folder), stack, 0
        file = self.folder / "scheduler.json"
        options = f"--host={host}", "--port=0", f"--scheduler-file={file}", f"--dashboard-address={host}:0"
        self.scheduler = self._start("scheduler", *options, **environment)
        self.address = json.loads(wait_for(lambda: file.exists() and "}" in (text := file.read_text()) and text))
        self.address = self.address["address"]
        self.client = stack.enter_context(Client(self.address, set_as_default=False))

    def hire(self, *options, host="127.0.0.1", within=(), **environment):
        """Starts a worker with one thread, without waiting for it. Returns its name."""
        name = f"worker-{self._count}"
        options = self.address, f"--host={host}", f"--name={name}", "--nthreads=1", *options
        self._start("worker", *options, f"--dashboard-address={host}:0", within=within, **environment)
        return name

    def workers(self):
        """The address of each, by name."""
        return {each["name"]: at for at, each in self.client.scheduler_info(n_workers=-1)["workers"].items()}

    def wait_for(self, count):
        wait_for(lambda: len(self.client.nthreads()) == count)

    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*/log"))

    def leftovers(self):
        return glob(f"{self.folder}/**/dataflow-*", recursive=True)

    def _start(self, role, *arguments, within=(), **environment):
        (home := self.folder / f"{role}-{self._count}").mkdir()
        self._count += 1
        own = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), **environment}
        command = [*within, sys.executable, "-m", "dask", role, "--no-dashboard", *arguments]
        with (home / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=home, env=own, stdout=log, stderr=log, start_new_session=True)
        self._stack.callback(_end, process)
        return process


def _end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def dask_cluster(folder, host="127.0.0.1", **environment):
    """With no workers yet. The `environment` is the scheduler's."""
    with ExitStack() as stack:
        yield DaskCluster(folder, stack, host, environment)
