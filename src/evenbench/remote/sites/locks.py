"""Resolve the contenders' extra packages once, so that every site installs the same versions."""

from __future__ import annotations

from evenbench.envs.catalog import definitions
from evenbench.envs.locks import lock_for
from evenbench.errors import EvenbenchError, InputError
from evenbench.records.launches import lock_key
from evenbench.records.plan import Plan
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor


def resolve_locks(plan: Plan, progress: Progress) -> dict[str, str]:
    """Return a lock for each contender with `packages` on each device, by `lock_key`."""
    locks = {}
    for comparison in plan.comparisons:
        with_packages = [
            contender for contender in comparison.contenders if contender.packages and not contender.source
        ]
        for contender in with_packages:
            packages = redactor.restored(contender).packages
            definition = definitions()[contender.use] if contender.use else None
            if definition and definition.compiled_lock:
                continue  # Only the site knows whether it can compile.
            for device in ("cpu", "cuda", "mps"):
                base = definition.lock_file(comparison.family, device) if definition else None
                try:
                    lock = lock_for(base, packages, progress, universal=True)
                except InputError:
                    raise
                except EvenbenchError as error:
                    progress.warn(f"Each site will lock {contender.name} for itself, as that failed here: {error}")
                    break
                locks[lock_key(contender.name, comparison.family, device)] = redactor.redact(lock)
    return locks
