"""Finds where a script can become the parent of later trials: right after its opening imports."""

from __future__ import annotations

import builtins
import sys
import time
from typing import Any

from evenbench import trial

#: If they took less, the slow import is still to come, as under an `if` or in a function.
SLOW_IMPORTS_S = 0.5


def install() -> None:
    if not trial.job.get("forks"):
        return
    from evenbench import forks
    from evenbench.attach import loop

    plain_import = builtins.__import__
    started = time.monotonic()
    source = None
    last_line = 0

    def import_and_offer(*arguments: Any, **named: Any) -> Any:
        nonlocal source, last_line
        module = plain_import(*arguments, **named)
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__") != "__main__" or trial.has_begun() or loop.current().begun:
            return module
        if source is None:
            source, last_line = _read_script(caller.f_code.co_filename)
        if caller.f_lineno >= last_line and time.monotonic() - started > SLOW_IMPORTS_S:
            if builtins.__import__ is import_and_offer:
                builtins.__import__ = plain_import
            forks.offer(preloads=b"TORCH" not in source)  # It may yet set a variable that the compiler reads.
        return module

    builtins.__import__ = import_and_offer


def _read_script(path: str) -> tuple[bytes, int]:
    """Return its source, and the line of the last import that comes before any definition or loop."""
    import ast

    try:
        with open(path, "rb") as file:
            source = file.read()
        statements = ast.parse(source).body
    except (OSError, SyntaxError, ValueError):  # It came from the command line or from an archive.
        return b"", sys.maxsize
    line = 0
    for statement in statements:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.For, ast.While)):
            break
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            line = statement.lineno
    return source, line
