"""Keeps secrets out of stored code."""

from __future__ import annotations

import os
import re
from functools import lru_cache
from itertools import filterfalse
from urllib.parse import unquote

from dataflow import settings

SHORTEST_SECRET = 8  # a shorter one could be an ordinary word
_SECRET_NAME = re.compile(r"SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIAL|APIKEY|TOKEN(_|$)|(^|_)(PASS|AUTH)(_|$)|_PWD$")
_KEY_NAME = re.compile(r"(^|_)KEY(_|$)")
_SURE_KEY_NAME = re.compile(r"(API|ACCESS|PRIVATE|SIGNING|ENCRYPTION|LICENSE)_KEY")
_ABOUT_A_SECRET = re.compile(r"_(FILE|PATH|DIR|SOCK|URL|URI|HOST|USER|USERNAME|NAME|TYPE|METHOD|MODE|ENABLED)$")
_URL_PASSWORD = re.compile(r"://[^:/@\s]*:(\S+)@")
_PLAIN_WORD = re.compile(r"[a-z_]{,15}|[A-Z_]{,15}|[A-Z][a-z]{,14}|[\d.]{,11}|.{,7}")
_TRIVIAL = re.compile(r"(?i).{,3}|[\d.]{,5}|true|false|none|null|disabled|enabled|required")


def known_secrets(shortest: int = 0) -> dict[str, str]:
    """Each secret value, with words for where it comes from."""
    found = dict.fromkeys(settings.project().secrets(), "a secret from dataflow's settings")
    for name, value in os.environ.items():
        if secret := _secret_in(name, value):
            found |= dict.fromkeys((secret, unquote(secret)), f"the secret in the environment variable {name}")
    return {value: where for value, where in found.items() if len(value) >= shortest and not _TRIVIAL.fullmatch(value)}


def leak(pickled: bytes, secrets: dict[str, str]) -> str | None:
    """Where a secret that the pickle holds comes from. One that could be a plain word must be a whole value."""
    for value, where in secrets.items():
        raw = os.fsencode(value)
        if raw not in pickled:
            continue
        if not _PLAIN_WORD.fullmatch(value) or any(form % raw in pickled for form in (b":%s@", b"=%s", b"Bearer %s")):
            return where
        from pickletools import genops

        if any(argument in (value, raw) for _, argument, _ in genops(pickled)):
            return where
    return None


def masked(text: str, secrets: dict[str, str]) -> str:
    text = settings.starred(text, secrets)
    return settings.redact(text) if "://" in text or "?" in text else text


def for_history(text: str) -> str:
    """What a node's code or program said, without the environment's secrets either. A plain word is left."""
    return settings.redact(settings.starred(text, filterfalse(_PLAIN_WORD.fullmatch, known_secrets())))


@lru_cache(maxsize=1024)
def _secret_in(name: str, value: str) -> str | None:
    name = name.upper()
    if match := _URL_PASSWORD.search(value):
        return match[1]
    if _ABOUT_A_SECRET.search(name) or (os.path.isabs(value) and os.path.exists(value)):
        return None
    if _SECRET_NAME.search(name) or _SURE_KEY_NAME.search(name):
        return value
    return value if _KEY_NAME.search(name) and not _PLAIN_WORD.fullmatch(value) else None  # not SORT_KEY=id
