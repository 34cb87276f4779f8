"""The program behind `py>`. It takes `module.function` or `module.Class.method`, and arguments by their names."""

import importlib
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any


def call(function: Callable[..., Any], variables: dict[str, Any]) -> Any:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    return function(**{name: value for name, value in variables.items() if takes_all or name in parameters})


if __name__ == "__main__":
    module, *names = sys.argv[1:]
    variables = json.loads(os.environ.pop("DIG_VARIABLES"))
    sys.path.insert(0, os.getcwd())
    try:
        found: Any = importlib.import_module(module)
        for name in names:
            found = call(getattr(found, name), variables)
        if inspect.iscoroutine(found):
            import asyncio

            asyncio.run(found)
        elif inspect.isgenerator(found):
            for _ in found:
                pass
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
