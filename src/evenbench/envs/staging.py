"""Puts the part of evenbench that runs inside contenders, and nothing else of it, where they can import it."""

from __future__ import annotations

import compileall
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evenbench.util import cache
from evenbench.util.files import short_hash
from evenbench.util.progress import Progress

PACKAGE = Path(__file__).parents[1]
ALWAYS_STAGED = (
    *("__init__.py", "trial.py", "forks.py"),
    *("attach/**/*.py", "callbacks/*.py", "profiling/*.py", "runners/*.py"),
)
# A command that has the whole of evenbench installed still finds the rest of it.
EXTEND_PATH = "\n__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"


def stage(runner_folders: Iterable[Path], progress: Progress) -> Path:
    """Copy the files into the cache, and return the folder to put on PYTHONPATH."""
    files = {path.relative_to(PACKAGE): path for pattern in ALWAYS_STAGED for path in PACKAGE.glob(pattern)}
    for folder in runner_folders:
        files |= {"runners" / path.relative_to(folder.parent): path for path in folder.rglob("*.py")}
    # One plug-in's file in another encoding must not stop every run.
    sources = {str(name): path.read_text(encoding="utf-8", errors="surrogateescape") for name, path in files.items()}
    sources["__init__.py"] += EXTEND_PATH

    def write(folder: Path) -> dict[str, Any]:
        for name, source in sources.items():
            target = folder / "evenbench" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(source, encoding="utf-8", errors="surrogateescape")
        compileall.compile_dir(folder, quiet=2)
        return {}

    entry = cache.Entry("staged", short_hash(sources))
    entry.ensure(write, progress)
    return entry.path
