"""Fills the placeholders of a command. A value stays within its argument, and is never read by a shell as syntax."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Sequence

from dataflow.engine import placeholders
from dataflow.errors import UsageError

TextsOf = Callable[[re.Match[str]], list[str]]  # a placeholder's text; one for each file of an input
_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "zsh"}
_OPERATOR = re.compile(r"\|\|?|&&?|;|<|\d?>>?|\d?>&\d|[<>]\{.*")
_QUOTED = re.compile(r"""(?s)\\.|(?<!\S)#[^\n]*|"(?:\\.|[^"\\])*"?|'[^']*'|(?P<open>'[^']*\Z)""")


def split(command: str) -> list[str]:
    """The arguments of a command that was given as one text."""
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"`command` cannot be split into arguments: {error}. Give it as a list.") from None
    for operator in filter(_OPERATOR.fullmatch, arguments):
        raise UsageError(f'no shell reads `command`, so "{operator}" would be an argument. Use ["sh", "-c", "..."].')
    return arguments


def filled(command: Sequence[str], texts_of: TextsOf) -> list[str]:
    def one(found: re.Match[str]) -> str:
        if len(texts := texts_of(found)) != 1:
            raise UsageError(f"{found[0]} stands for {len(texts)} files, so it must be an argument of its own.")
        return texts[0]

    arguments, script = [], _script_at(command)
    for at, argument in enumerate(command):
        if at == script:
            arguments.append(_filled_script(argument, texts_of))
        elif whole := placeholders.whole(argument):
            arguments += texts_of(whole)
        else:
            arguments.append(placeholders.fill(argument, one))
    return arguments


def _script_at(command: Sequence[str]) -> int | None:
    """Which argument a shell would run, as in `bash -o pipefail -ec SCRIPT`, or `timeout 9 sh -c SCRIPT`."""
    in_shell = has_c = False
    for at, argument in enumerate(command):
        if not in_shell:
            in_shell = os.path.basename(argument) in _SHELLS
        elif argument.startswith(("-", "+")):
            has_c |= bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", argument))
        elif not re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file", command[at - 1]):
            if has_c:
                return at
            in_shell = os.path.basename(argument) in _SHELLS
    return None


def _filled_script(script: str, texts_of: TextsOf) -> str:
    """Values go into variables, whose contents a shell does not parse. Misjudged quotes can then only garble them."""
    assignments: list[str] = []

    def word(text: str, in_single_quotes: bool) -> str:
        name = f"dataflow_{len(assignments)}"
        assignments.append(f"{name}={shlex.quote(text)}; ")
        # The second form is one word, inside double quotes or not. Arithmetic takes only the first.
        use = f"${{{name}}}" if re.fullmatch(r"-?[0-9]+", text) else f'${{{name}+"${name}"}}'
        return f"'{use}'" if in_single_quotes else use

    def text_of(found: re.Match[str]) -> str:
        in_single_quotes = any(each["open"] for each in _QUOTED.finditer(script, 0, found.start()))
        return " ".join(word(text, in_single_quotes) for text in texts_of(found))

    body = placeholders.fill(script, text_of)
    return "".join(assignments) + body
