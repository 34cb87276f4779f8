"""The options that several commands take: `-p` and `-f`."""

from __future__ import annotations

import traceback
from argparse import Namespace

from dataflow.code.loader import run_file
from dataflow.engine.failures import Failure
from dataflow.errors import CodeError, DataflowError, UsageError


def given_params(arguments: Namespace) -> dict[str, str]:
    """The values of `-p NAME:VALUE`."""
    given: dict[str, str] = {}
    for entry in vars(arguments).get("param", ()):
        name, colon, value = entry.partition(":")
        if not colon or "=" in name or name in given:
            raise UsageError(f'"-p {entry}" must be NAME:VALUE, as in -p day:2016-05-02, and once for each name.')
        given[name] = value
    return given


def load_files(files: list[str]) -> None:
    for file in files:
        try:
            run_file(file)
        except DataflowError:
            raise
        except SyntaxError as error:
            raise CodeError(f"{file} failed:\n{''.join(traceback.format_exception_only(error)).rstrip()}") from None
        except Exception as error:
            raise CodeError(f"{file} failed:\n{Failure.of(error).traceback.rstrip()}") from None
