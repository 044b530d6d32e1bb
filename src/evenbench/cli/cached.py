"""Remove entries from the cache, for both `env remove` and `data remove`."""

from __future__ import annotations

from evenbench.errors import InputError, suggest


def remove_entries(namespaces: list[str], names: list[str], everything: bool) -> None:
    from evenbench.report.live import ConsoleProgress
    from evenbench.util import cache

    if not names and not everything:
        raise InputError("name what to remove, or give --all.")
    entries = [entry for namespace in namespaces for entry in cache.entries(namespace)]
    # An entry is named NAME-SUFFIX, and NAME alone stands for all its versions.
    spellings = {entry: (entry.name.lower(), entry.name.rpartition("-")[0].lower()) for entry in entries}
    known = {name for pair in spellings.values() for name in pair if name}
    for name in names:
        if name.lower() not in known:
            raise InputError(f"{name!r} is not in the cache. {suggest(name, known)}")
    with ConsoleProgress() as progress:
        for entry in entries:
            if everything or any(name.lower() in spellings[entry] for name in names):
                entry.remove(progress)
                progress.line(f"Removed {entry.name}")
