"""Reads Python source that may be written for another version of Python."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

#: The longest import statement that is looked for in a file that does not parse as a whole.
MAX_STATEMENT_LINES = 200


@dataclass(frozen=True)
class Import:
    #: The dotted name, split. Its last part may be an attribute, not a module: `from a import b` gives both parts.
    parts: tuple[str, ...]
    #: The number of leading dots.
    level: int = 0


def parse(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree, or None if this Python can't parse the source."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The script's own interpreter will give them.
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None


def imports_of(file: Path) -> list[Import]:
    """Return what a file imports, at any depth. If it does not parse, its import statements are parsed one by one."""
    source = file.read_bytes()
    whole = parse(source)
    trees = [whole] if whole else _import_statements(source.decode("utf-8-sig", errors="replace"))
    found = []
    for tree in trees:
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                found += [Import(tuple(alias.name.split("."))) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = tuple(node.module.split(".")) if node.module else ()
                for alias in node.names:
                    parts = package if alias.name == "*" else (*package, alias.name)
                    found.append(Import(parts, node.level))
    return found


def _import_statements(text: str) -> Iterator[ast.Module]:
    lines = [line.strip() for line in text.splitlines()]
    for start, line in enumerate(lines):
        if not line.startswith(("import ", "from ")):
            continue
        can_continue = "(" in line or line.endswith("\\")
        longest = MAX_STATEMENT_LINES if can_continue else 1
        for length in range(1, longest + 1):
            if tree := parse("\n".join(lines[start : start + length])):
                yield tree
                break
