"""Which of a contender's locks suits this machine."""

from __future__ import annotations

from pathlib import Path

from evenbench.envs import lines
from evenbench.envs.catalog import definitions
from evenbench.envs.compilers import compiles_for_new_cpus
from evenbench.envs.locked import entry_for


def base_lock(use: str, family: str | None, device: str, packages: list[str]) -> Path:
    """Return the lock that its `packages` change. Whoever names a conda package gets the ready build."""
    definition = definitions()[use]
    wants_compiled = device == "cpu" and lines.this_platform() == "linux-64" and not lines.of_kind("conda", packages)
    if definition.compiled_lock and wants_compiled:
        lock = definition.folder / "locks" / f"{definition.compiled_lock}.txt"
        # A compute node or an image may have the build, and no compiler.
        is_built = entry_for(lock.stem, lock.read_text(encoding="utf-8")).description() is not None
        if (is_built and not packages) or compiles_for_new_cpus():
            return lock
    return definition.lock_file(family, device)
