"""A project's files as one archive, without its secrets or anything from outside it."""

from __future__ import annotations

import io
import logging
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from dataflow import settings
from dataflow.code.secrets import SHORTEST_SECRET, known_secrets
from dataflow.errors import UsageError

MOST_BYTES = 10_000_000  # the archive is one document in the catalog
MOST_FILES = 5000
_NEVER = re.compile(rf"\..*|__pycache__|node_modules|{re.escape(settings.FILE_NAME)}")
_SECRET_NAME = re.compile(
    r"(?i).*\.(pem|key|p12|pfx|env)|id_(rsa|ecdsa|ed25519)|td\.conf"
    r"|(.*[-_.])?(secrets?|credentials?)(\.(json|ya?ml|toml|ini|txt|properties))?"
)
_SECRET_CONTENT = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY|://[^:/@\s]*:(?!(?i:pass\w*|secret|x+)@)[^\s@/${}%*<]+@")
log = logging.getLogger("dataflow")


def pack(folder: Path) -> bytes:
    secrets = {os.fsencode(value): where for value, where in known_secrets(SHORTEST_SECRET).items()}
    packed, size = io.BytesIO(), 0
    try:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            for count, path in enumerate(_files(folder, folder), 1):
                size += path.stat().st_size
                if size > MOST_BYTES or count > MOST_FILES:
                    raise UsageError(
                        f"a project has at most {MOST_FILES:,} files and {MOST_BYTES:,} bytes, and {path} goes past "
                        "that. Keep data out of its folder: `dataflow import` stores it."
                    )
                content, member = path.read_bytes(), zipfile.ZipInfo(str(path.relative_to(folder)))
                _refuse_secret(member.filename, content, secrets)
                member.external_attr = path.stat().st_mode << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read the project: {error}") from None
    return packed.getvalue()


def unpack(archive: bytes, folder: Path) -> None:
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        for member in opened.infolist():
            Path(opened.extract(member, folder)).chmod(member.external_attr >> 16 & 0o700 | 0o600)


def _files(folder: Path, root: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        real = Path(os.path.realpath(path))
        if _NEVER.fullmatch(path.name) or (path / "pyvenv.cfg").exists() or real == settings.project().home:
            continue
        if not real.is_relative_to(root):
            raise UsageError(f"{path} links to a place outside the project. Copy that in, or remove the link.")
        if any(
            _SECRET_NAME.fullmatch(name) or _NEVER.fullmatch(name)
            for name in (path.name, *real.relative_to(root).parts)
        ):
            log.warning("%s is left out, as it may hold secrets", path.relative_to(root))
        elif path.is_file():
            yield path
        elif path.is_dir() and path.is_symlink():
            raise UsageError(f"{path} links to a folder. Use that folder's own name, and remove the link.")
        elif path.is_dir():
            yield from _files(path, root)


def _refuse_secret(name: str, content: bytes, secrets: dict[bytes, str]) -> None:
    found = [(content.find(value), where) for value, where in secrets.items() if value in content]
    if match := _SECRET_CONTENT.search(content):
        found.append((match.start(), "a private key or a URL's password"))
    for offset, where in found:
        line = content.count(b"\n", 0, offset) + 1
        raise UsageError(f"{name}, line {line}: it holds {where}. Pass that as ${{secret:name}} in _env instead.")
