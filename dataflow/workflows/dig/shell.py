"""Fills the templates of a shell command. Values travel in the environment, so the shell never parses one."""

from __future__ import annotations

import re

from dataflow.errors import UsageError
from dataflow.workflows.dig.files import Text
from dataflow.workflows.dig.templates import Filled, Variables, as_text

_HEREDOC = re.compile(r"""<<-?[ \t]*(['"\\]?)(\w+)['"]?""")
_OPENERS = {"$((": "))", "$(": ")", "`": "`"}
_BARE_OPENERS = _OPENERS | {"(": ")", '"': '"', "'": "'"}


def script(command: Text, variables: Variables) -> tuple[str, dict[str, str]]:
    """The script, in which each value is one word or part of one, and the environment that it needs."""
    text, environment = "", dict[str, str]()
    for piece in variables.pieces(command):
        if not isinstance(piece, Filled):
            text += piece
            continue
        name = f"DIG_VALUE_{len(environment)}"
        environment[name] = as_text(piece.value)
        closer = _awaited(text)
        with command.blamed(piece.offset):
            if closer == "'<<":
                raise UsageError("a quoted here-document takes no templates. Leave the quotes off its marker.")
            if closer == "))" and not re.fullmatch(r"-?\d+|unknown", environment[name]):
                raise UsageError("in $((...)) a template's value must be a whole number.")
        text += {'"': "${%s}", "<<": "${%s}", "))": "${%s}", "'": "'\"${%s}\"'"}.get(closer, '"${%s}"') % name
    return text, environment


def _awaited(text: str) -> str:
    """What would close the innermost quote or bracket that is open at the end of `text`."""
    closers, heredoc, at = [""], None, 0
    while at < len(text):
        closer, step = closers[-1], 1
        bare = closer not in ('"', "))")
        openers = _BARE_OPENERS if bare else _OPENERS | {"(": ")"} if closer == "))" else _OPENERS
        if closer and text.startswith(closer, at):
            step = 0 if closer == "\n" else len(closer)
            closers.pop()
        elif closer in ("'", "\n"):
            pass
        elif text[at] == "\\":
            step = 2
        elif opener := next((each for each in openers if text.startswith(each, at)), None):
            closers.append(openers[opener])
            step = len(opener)
        elif bare and text[at] == "#" and not text[at - 1 : at].strip():
            closers.append("\n")
        elif bare and (match := _HEREDOC.match(text, at)):
            heredoc, step = match, len(match[0])
        elif bare and heredoc and text[at] == "\n":
            end = re.compile(rf"\n\t*{heredoc[2]}(?=\n)").search(text, at)
            if not end:
                return "'<<" if heredoc[1] else "<<"
            heredoc, step = None, end.end() - at
        at += step
    return closers[-1]
