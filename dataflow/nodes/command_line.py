"""Fills the placeholders of a command. A value stays within its argument, and is never read by a shell as syntax."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence

from dataflow.engine import placeholders
from dataflow.errors import UsageError
from dataflow.nodes import scripts
from dataflow.records.values import show

TextsOf = Callable[[re.Match[str]], list[str]]  # a placeholder's text; one for each file of an input
_OPERATOR = re.compile(r"\|\|?|&&?|;|<|\d?>>?|\d?>&\d|[<>]\{.*")
_WORD = re.compile(r"""(?s)(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^ \t\r\n])+""")  # as `shlex` splits them
_FILES = re.compile(r"input(\[\d+\])?|output")
_SYNTAX = re.compile(r"""['"`$;|&<>(){}\\\n]""")  # in a file's name


def split(command: str) -> list[str]:
    """The arguments of a command that was given as one text."""
    try:
        arguments = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"`command` cannot be split into arguments: {error}. Give it as a list.") from None
    for word, spelt in zip(arguments, _WORD.findall(command), strict=True):
        if _OPERATOR.fullmatch(word) and spelt[0] == word[0]:  # unless it is quoted
            raise UsageError(f'no shell reads `command`, so "{word}" would be an argument. Use ["sh", "-c", "..."].')
    return arguments


def in_code(command: Sequence[str]) -> Iterator[tuple[re.Match[str], str]]:
    """Each placeholder that a program would run as code, and that program."""
    script = _script_at(command)
    for at, argument in enumerate(command):
        reader = scripts.reader_of(command[: at + 1])
        for found in placeholders.every(argument):
            if at == script:
                place = scripts.place_after(argument[: found.start()])
                place.use("")  # refuses a place that takes no value
                reader = place.reader or scripts.reader_of([*command[:at], "_", "_"])  # as in `ssh HOST sh -c`
            if reader:
                yield found, reader


def filled(command: Sequence[str], texts_of: TextsOf) -> list[str]:
    """The parameters that are `in_code` have been checked, before the run. The names of files are checked here."""

    def one(found: re.Match[str]) -> str:
        if len(texts := texts_of(found)) != 1:
            raise UsageError(f"{found[0]} stands for {len(texts)} files, so it must be an argument of its own.")
        return texts[0]

    for found, reader in in_code(command):
        for path in filter(_SYNTAX.search, texts_of(found) if _FILES.fullmatch(found["name"]) else ()):
            raise UsageError(f"{reader} would run the path {show(path)} as code. Pass it as an argument of its own.")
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
            in_shell = bool(re.fullmatch(scripts.SHELL, os.path.basename(argument)))
        elif argument.startswith(("-", "+")):
            has_c |= bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", argument))
        elif not re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file", command[at - 1]):
            if has_c:
                return at
            in_shell = bool(re.fullmatch(scripts.SHELL, os.path.basename(argument)))
    return None


def _filled_script(script: str, texts_of: TextsOf) -> str:
    """Values go into variables, whose contents a shell does not parse."""
    assignments: list[str] = []

    def text_of(found: re.Match[str]) -> str:
        place, uses = scripts.place_after(script[: found.start()]), []
        for text in texts_of(found):
            name = f"dataflow_{len(assignments)}"
            assignments.append(f"{name}={shlex.quote(text)}; ")
            uses.append(place.use(name))
        return " ".join(uses)

    body = placeholders.fill(script, text_of)
    return "".join(assignments) + body
