"""Measures what a contender asks of its user before it can run."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from pathlib import Path

from evenbench.envs import Environment
from evenbench.envs.catalog import RUNNERS, definitions
from evenbench.records.plan import Comparison, Contender
from evenbench.records.setups import Setup

CODE_SUFFIXES = (".py", ".sh", ".c", ".cc", ".cpp", ".cu", ".java", ".jl", ".rs")


def measure_setup(comparison: Comparison, contender: Contender, environment: Environment | None, folder: Path) -> Setup:
    setup = Setup(comparison=comparison.id, contender=contender.name)
    if environment:
        facts = environment.model_dump(include={"install_s", "downloads", "disk_bytes", "reused"})
        setup = setup.model_copy(update=facts | {"packages": len(environment.packages)})
    if contender.command or contender.url:
        code = [folder / name for name in contender.files if name.endswith(CODE_SUFFIXES)]
    else:
        assert contender.use and comparison.family
        definition = definitions()[contender.use]
        code = _adapter_files(definition.adapter_file(comparison.family))
        setup.prerequisites = definition.prerequisites + ["an NVIDIA driver"] * (contender.device == "cuda")
    setup.code_lines = sum(map(code_lines, code)) or None
    return setup


def code_lines(path: Path) -> int:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    docstrings: set[int] = set()
    if path.suffix == ".py":
        with suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(text)):
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                    docstrings.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    lines = (line.strip() for number, line in enumerate(text.splitlines(), 1) if number not in docstrings)
    return sum(bool(line) and not line.startswith(("#", "//", "/*")) for line in lines)


def _adapter_files(main: Path) -> list[Path]:
    """The adapter and the runners' modules that it imports, but for the reading of the job, which all share."""
    found = [main]
    for file in found:
        text = file.read_text(encoding="utf-8")
        imported = []
        for module, listed in re.findall(r"from evenbench\.runners\.([\w.]+) import (.*)", text):
            imported += [module, *(f"{module}.{name}" for name in listed.split(", "))]
        names = [f"{name.replace('.', '/')}.py" for name in imported if not name.endswith("_job")]
        paths = {root / name for name in names for root in (RUNNERS, main.parents[1])}
        paths |= {file.with_stem(name) for name in re.findall(r"\b[A-Z]\w+", text) if file.suffix == ".java"}
        found += sorted(path for path in paths if path.exists() and path not in found and path.stem != "Trial")
    return found
