"""Finds where a script can become the parent of later trials: right after its opening imports."""

from __future__ import annotations

import builtins
import sys
from typing import Any

from evenbench import trial


def install() -> None:
    if not trial.job.get("forks"):
        return
    import ast

    from evenbench import forks

    plain_import = builtins.__import__
    last_line = 0
    preloads = True

    def import_and_offer(*arguments: Any, **named: Any) -> Any:
        nonlocal last_line, preloads
        module = plain_import(*arguments, **named)
        caller = sys._getframe(1)
        script = caller.f_globals
        if caller.f_code.co_name != "<module>" or script.get("__name__") != "__main__" or "__file__" not in script:
            return module
        if not last_line:
            try:
                with open(script["__file__"], "rb") as file:
                    source = file.read()
                last_line = _last_opening_import(ast.parse(source).body)
            except (OSError, SyntaxError, ValueError):  # It came from stdin or from an archive.
                source, last_line = b"", sys.maxsize
            preloads = b"TORCH" not in source  # It may yet set a variable that the compiler reads at its import.
        if caller.f_lineno >= last_line and not trial.has_begun():
            if builtins.__import__ is import_and_offer:
                builtins.__import__ = plain_import
            forks.offer(preloads)
        return module

    builtins.__import__ = import_and_offer


def _last_opening_import(statements: list[Any]) -> int:
    """Return the line of the last import that comes before any definition or loop."""
    import ast

    line = sys.maxsize
    for statement in statements:
        if isinstance(statement, (ast.FunctionDef, ast.ClassDef, ast.For, ast.While)):
            break
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            line = statement.lineno
    return line
