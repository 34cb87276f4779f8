"""Where a value lands in a command: within which quotes of a shell's script, and whether a program runs it as code."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from dataflow.errors import UsageError

SHELL = r"(ba|da|a|k|z)?sh"
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*(['"\\]?)(\w+)['"]?""")
_OPENERS = {"$((": "))", "$(": ")", "`": "`"}
_BARE_OPENERS = _OPENERS | {"((": "))", "(": ")", '"': '"', "'": "'"}
_SEPARATOR = re.compile(r"[;|\n]|(?<![<>])&")
_WORD = re.compile(r"""(?s)(?:\\[^\n]|"(?:\\.|[^"\\])*"?|'[^']*'?|[^\s\\])+""")
_BEFORE_A_PROGRAM = re.compile(
    r"(?s)\w+=.*|[-\d!{].*|if|then|else|elif|do|while|until|time|env|exec|command|sudo|nice|nohup|timeout|xargs"
)
_OWN_PROGRAM = re.compile(r"-m|.*\.(py|sh|pl|rb|js|php|lua|R)")  # what follows it is that program's arguments
_NONE, _FIRST, _ALL, _LATER = slice(0), slice(1), slice(None), slice(1, None)
_READERS = {  # the option whose value is code, the operands that are, and the options whose value is no operand
    rf"{SHELL}|t?csh|fish|su|(python|pypy)[\d.]*|psql": (r"-[a-zA-Z]*c|--command", _NONE, ""),
    r"perl|ruby|node|lua|Rscript|mysql|mariadb|mongo(sh)?|trino|presto": (r"-[a-z]*[eE]|--(eval|execute)", _NONE, ""),
    r"php": ("-r", _NONE, ""),
    r"clickhouse(-client)?": ("-q|--query", _NONE, ""),
    r"sqlite3|duckdb": ("-c|-s|-cmd", _LATER, "-separator|-init"),
    r"[gmn]?awk": ("-e", _FIRST, "-[vF]"),
    r"sed": ("-[a-z]*e|--expression", _FIRST, ""),
    r"ssh": ("", _LATER, "-[bcDEFiJlLmopRSW]"),
    r"eval|let|trap|watch": ("", _ALL, ""),
}


class Place(NamedTuple):
    closer: str  # what would close the innermost quote, bracket, comment or here-document
    reader: str | None  # what would run the text here as code

    def use(self, variable: str) -> str:
        """The variable's value as one word, or as part of one."""
        if self.closer == "'<<":
            raise UsageError("a quoted here-document takes no values. Leave the quotes off its marker.")
        return {'"': "${%s}", "<<": "${%s}", "))": "${%s}", "'": "'\"${%s}\"'"}.get(self.closer, '"${%s}"') % variable


def place_after(text: str) -> Place:
    """The place at the end of a script's first part. A mistake here can garble a variable, but never runs it."""
    levels, heredoc, opened_by, at = [("", 0)], None, "", 0  # each level's closer, and the start of its command
    while at < len(text):
        (closer, start), step = levels[-1], 1
        bare = closer not in ('"', "))")
        openers = _BARE_OPENERS if bare else _OPENERS | {"(": ")"} if closer == "))" else _OPENERS
        if closer and text.startswith(closer, at):
            step = 0 if closer == "\n" else len(closer)
            levels.pop()
        elif closer in ("'", "\n"):
            pass
        elif text[at] == "\\":
            step = 2
        elif opener := next((each for each in openers if text.startswith(each, at)), None):
            step = len(opener)
            levels.append((openers[opener], at + step))
        elif bare and text[at] == "#" and not text[at - 1 : at].strip():
            levels.append(("\n", at))
        elif bare and (match := _HEREDOC.match(text, at)):
            heredoc, opened_by, step = match, text[start:at], len(match[0])
        elif bare and heredoc and text[at] == "\n":
            end = re.compile(rf"\n\t*{heredoc[2]}(?=\n)").search(text, at)
            if not end:
                return Place("'<<" if heredoc[1] else "<<", reader_of([*_words(opened_by), ""], is_input=True))
            heredoc, step = None, end.end() - at
        elif bare and _SEPARATOR.match(text, at):
            levels[-1] = closer, at + 1
        at += step
    readers = (
        "the shell's arithmetic" if closer == "))" else reader_of(_words(f"{text[start:]}_"))
        for closer, start in levels
        if closer not in ("'", '"') and levels[-1][0] != "\n"
    )
    return Place(levels[-1][0], next(filter(None, readers), None))


def reader_of(words: Sequence[str], is_input: bool = False) -> str | None:
    """The well-known program that would run the last of a command's words as code. That may be its standard input."""
    *before, last = (word for at, word in enumerate(words, 1) if word != "--" or at == len(words))
    if not is_input and any(re.match(r"\d?[<>]", word) for word in (last, *[w for w in before[-1:] if w[-1:] in "<>"])):
        return None
    for at, word in enumerate(before):
        name, rest = os.path.basename(word), before[at + 1 :]
        for option, code, valued in (rule for names, rule in _READERS.items() if re.fullmatch(names, name)):
            if code is _NONE and any(map(_OWN_PROGRAM.fullmatch, rest)):
                continue
            flags = [*rest[-1:], *re.findall(r"^(--\w+)=", last), *re.findall(r"^-\w", last)]
            if option and not is_input and any(re.fullmatch(option, flag) for flag in flags):
                return name
            if not all(map(_BEFORE_A_PROGRAM.fullmatch, before[:at])):
                continue
            has_code = any(re.fullmatch(f"{option or '-f'}|-f", each) for each in rest)
            if is_input and code is not _FIRST and not has_code:
                return name
            pairs = enumerate(zip([name, *rest], [*rest, last], strict=True))
            operands = [n for n, (flag, each) in pairs if each[:1] != "-" and not re.fullmatch(valued, flag)]
            if len(rest) in operands[code] and not (code is _FIRST and has_code):
                return name
    return None


def _words(command: str) -> list[str]:
    return [word.strip("'\"") for word in _WORD.findall(command)]
