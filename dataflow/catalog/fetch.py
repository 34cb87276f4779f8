"""Installs a server program from conda-forge, once for each user."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from dataflow.errors import ServerError


def fetched(package: str, version: str, remedy: str) -> Path:
    """The folder that holds the package's programs. `remedy` says what to do if it cannot be had."""
    from filelock import FileLock
    from platformdirs import user_cache_path

    prefix = user_cache_path("dataflow", ensure_exists=True) / f"{package}-{version}"
    complete = prefix / "complete"
    with FileLock(f"{prefix}.lock"):
        if not complete.exists():
            print(f"dataflow: downloading {package} {version} from conda-forge to {prefix}", file=sys.stderr)
            # In its own process, the installer needs no event loop of ours. It draws its bars on standard error.
            command = [sys.executable, "-P", __file__, f"{package} {version}.*", str(prefix)]
            result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False)
            if not complete.exists():
                cause = result.stdout.strip() or f"the installer ended with status {result.returncode}"
                raise ServerError(f"cannot download {package}: {cause}. {remedy}")
    return prefix / "bin"


async def _install(spec: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve
    from rattler.exceptions import SolverError

    try:
        records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=True)
        (prefix / "complete").touch()
    except SolverError:
        print("conda-forge has no build of it for this platform")
    except Exception as error:
        print(f"{' '.join(str(error).split())}. Check the network and the disk, then try again")


if __name__ == "__main__":
    import asyncio

    asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
