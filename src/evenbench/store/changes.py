"""Keep a working tree's uncommitted changes in a run, without their secrets."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evenbench.errors import InputError
from evenbench.records.plan import Plan
from evenbench.records.sources import ChangedFile, Source
from evenbench.util.files import write_atomically
from evenbench.util.redaction import redactor
from evenbench.util.text import with_text_changed

CHANGES = "changes"
#: Ends the name of a copy that has marks in place of secrets. In any other, such a mark is the user's own text.
REDACTED = ".redacted"


def keep_changes(plan: Plan, run: Path, earlier: Path | None) -> None:
    """Copy them from the working tree, or from an `earlier` run of the same plan."""
    if earlier:
        for change, _ in _changes_of(plan):
            copy = _copy_of(change, earlier)
            write_atomically(run / CHANGES / copy.name, copy.read_bytes())
        return
    contents = {change.stored_as: content_of(change, source, None) for change, source in _changes_of(plan)}
    for content in contents.values():  # A secret that one file names must be known in all of them.
        with_text_changed(content, redactor.redact)
    for name, content in contents.items():
        redacted = with_text_changed(content, redactor.redact)
        write_atomically(run / CHANGES / (name if redacted == content else name + REDACTED), redacted)


def content_of(change: ChangedFile, source: Source, run: Path | None) -> bytes:
    """Return a changed file as a run keeps it, with its secrets back, or as it is now."""
    if change.kind == "removed":
        return b""
    if run is None:
        path = Path(source.repository, change.path)
        return os.fsencode(os.readlink(path)) if change.kind == "link" else path.read_bytes()
    copy = _copy_of(change, run)
    if copy.suffix != REDACTED:
        return copy.read_bytes()
    with suppress(OSError):  # The file itself has the secrets, if it is as it was.
        current = content_of(change, source, None)
        if with_text_changed(current, redactor.redact) == copy.read_bytes():
            return current
    return with_text_changed(copy.read_bytes(), redactor.restore)


def copies_in(plan: Plan, run: Path) -> list[Path]:
    return list(dict.fromkeys(_copy_of(change, run) for change, _ in _changes_of(plan)))


def _changes_of(plan: Plan) -> Iterator[tuple[ChangedFile, Source]]:
    for source in plan.sources:
        yield from ((change, source) for change in source.changes if change.kind != "removed")


def _copy_of(change: ChangedFile, run: Path) -> Path:
    for copy in (run / CHANGES / change.stored_as, run / CHANGES / (change.stored_as + REDACTED)):
        if copy.is_file() and copy.resolve().is_relative_to(run.resolve()):
            return copy
    raise InputError(f"the run lacks its uncommitted {change.path}. Get a copy that was packed with --with-changes.")
