"""Measures what a contender asks of its user before it can run."""

from __future__ import annotations

import ast
import re
from pathlib import Path

from evenbench.envs import Environment
from evenbench.envs.catalog import RUNNERS, definitions
from evenbench.records.plan import Comparison, Contender
from evenbench.records.setups import Setup
from evenbench.util.python_source import imports_of, parse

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
        setup.prerequisites = definition.prerequisites
        if contender.device == "cuda":
            setup.prerequisites.append("an NVIDIA driver")
    setup.code_lines = sum(map(code_lines, code)) or None
    return setup


def code_lines(path: Path) -> int:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    docstrings: set[int] = set()
    tree = parse(text) if path.suffix == ".py" else None
    if tree:
        for node in ast.walk(tree):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                docstrings.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    lines = (line.strip() for number, line in enumerate(text.splitlines(), 1) if number not in docstrings)
    return sum(bool(line) and not line.startswith(("#", "//", "/*")) for line in lines)


def _adapter_files(main: Path) -> list[Path]:
    """Return the adapter and the runners' files that it uses, but for the reading of the job, which all share."""
    found = [main]
    for file in found:  # It grows as files are found.
        used = _java_classes(file) if file.suffix == ".java" else _runner_modules(file, (RUNNERS, main.parents[1]))
        found += sorted(path for path in used if path.exists() and path not in found)
    return found


def _java_classes(file: Path) -> set[Path]:
    names = set(re.findall(r"\b[A-Z]\w+", file.read_text(encoding="utf-8"))) - {"Trial"}
    return {file.with_stem(name) for name in names}


def _runner_modules(file: Path, roots: tuple[Path, ...]) -> set[Path]:
    paths = set()
    for imported in imports_of(file):
        if imported.parts[:2] != ("evenbench", "runners"):
            continue
        parts = imported.parts[2:]
        # The last part is a module, or a name in one.
        for module in ("/".join(parts), "/".join(parts[:-1])):
            if module and not module.endswith("_job"):
                paths |= {root / f"{module}.py" for root in roots}
    return paths
