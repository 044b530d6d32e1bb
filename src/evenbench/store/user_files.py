"""Keep redacted copies of the user's scripts in a run, and restore them."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from evenbench.errors import InputError
from evenbench.records.plan import Manifest, Plan
from evenbench.store import changes
from evenbench.util.files import sha256_of_bytes, write_atomically
from evenbench.util.nested import map_text
from evenbench.util.redaction import redactor
from evenbench.util.text import with_text_changed


def hashes_of(plan: Plan) -> dict[str, str]:
    """Hash the user's files after redaction, since a hash of a short secret could be reversed."""
    paths = {name: Path(plan.folder, name) for name in plan.files}
    files = {name: path for name, path in paths.items() if path.is_file()}
    for file in files.values():  # A secret that one file names must be known in all of them.
        with_text_changed(file.read_bytes(), redactor.redact)
    copies = ((name, with_text_changed(file.read_bytes(), redactor.redact)) for name, file in files.items())
    return {name: sha256_of_bytes(content) for name, content in copies}


def keep_files(manifest: Manifest, run: Path) -> None:
    for name in manifest.plan.files:
        write_atomically(
            copy_of(name, run), with_text_changed(Path(manifest.plan.folder, name).read_bytes(), redactor.redact)
        )


def restore_files(manifest: Manifest, run: Path, target: Path) -> Path:
    """Lay the copies out under `target` as they lay, and return the folder in which commands run."""
    names = manifest.plan.files
    # Deep enough that a name which begins with `..` stays under `target`.
    depth = max((Path(name).parts.count("..") for name in names), default=0)
    folder = target.joinpath("study", *["_"] * depth)
    folder.mkdir(parents=True)
    for name in names:
        copy = copy_of(name, run)
        restored = (folder / name).resolve()
        if not (restored.is_relative_to(target.resolve()) and copy.resolve().is_relative_to(run.resolve())):
            raise InputError(f"the run's file {name} leads out of the run. Get a sound copy of the run.")
        if manifest.plan.sources and not copy.is_file():
            raise InputError(f"the run lacks its untracked {name}. Get a copy that was packed with --with-changes.")
        content = copy.read_bytes() if copy.is_file() else b""
        if sha256_of_bytes(content) != manifest.file_hashes.get(name):
            raise InputError(f"files/{name} is missing or has changed since the run. Get a sound copy of the run.")
        write_atomically(restored, with_text_changed(content, redactor.restore))
        restored.chmod(0o755)  # A zip file forgets which were programs.
    return folder


def marks(manifest: Manifest, run: Path) -> set[str]:
    """Name the secrets that the copies would be given back."""
    copies = filter(Path.is_file, (copy_of(name, run) for name in manifest.plan.files))
    redacted = (copy for copy in changes.copies_in(manifest.plan, run) if copy.suffix == changes.REDACTED)
    texts = (copy.read_text(errors="replace").replace("\0", "") for copy in (*copies, *redacted))  # UTF-16 too.
    return {name for text in texts for name in redactor.marks_in(text)}


def copy_of(name: str, run: Path) -> Path:
    # One from outside the study's folder must not lead out of the run's.
    return run.joinpath("files", *("_" if part in ("..", "/") else part for part in Path(name).parts))


def map_data(study: dict[str, Any], plan: Plan, change: Callable[[str], str]) -> None:
    """Change each of a study's settings that may name the user's data."""
    keys = {key for comparison in plan.comparisons if comparison.use for key in comparison.path_keys}
    for settings in (*study["workloads"], *(contender.get("params") or {} for contender in study["contenders"])):
        settings.update({key: map_text(settings[key], change) for key in keys & settings.keys()})
