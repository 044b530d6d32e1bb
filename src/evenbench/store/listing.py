"""List a run's files for copying. The agent ships this module, so it needs only the standard library of Python 3.6."""

from __future__ import annotations

import os
from pathlib import Path

MANIFEST = "run.json"
#: Written last, since it marks a run complete.
RESULTS = "results.json"


def records_in(run: Path) -> list[str]:
    """Name a run's files in an order in which they may be copied."""
    is_complete = (run / RESULTS).exists()  # Checked first, so that the listing lacks nothing that came before it.
    names: list[str] = []
    for folder, subfolders, files in os.walk(run):
        subfolders[:] = sorted(name for name in subfolders if name != "scratch")
        visible = [name for name in sorted(files) if not name.startswith(".")]
        names += [os.path.relpath(os.path.join(folder, name), run) for name in visible]
    names = [name for name in names if name != RESULTS]
    if is_complete:
        names.append(RESULTS)
    return names
