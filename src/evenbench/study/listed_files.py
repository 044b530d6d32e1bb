"""Chooses the files that a contender's `files` stands for. A run keeps them, and sites and images are sent them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from evenbench.errors import SettingError, suggest
from evenbench.store.destinations import is_run
from evenbench.study.contenders import DeclaredContender
from evenbench.study.document import KeyPath
from evenbench.util.files import typed_path
from evenbench.util.secret_patterns import is_secret_file

MAX_FILE_BYTES = 50_000_000
MAX_FILES = 2000
#: What gives away a Python environment, a conda environment, and a folder that `export` wrote.
GENERATED = ("pyvenv.cfg", "conda-meta", "context/jobs/study/agent.py")
#: Each `.gitignore` with the folder that it speaks for, the outermost first.
Rules = list[tuple[Path, GitIgnoreSpec]]


def listed_files(contender: DeclaredContender, folder: Path) -> list[Path]:
    """Return the files that its `files` names, as paths, folders or patterns."""
    files = []
    for index, name in enumerate(contender.config.files):
        path = (*contender.path, "files", index)
        for file in _files_named(name, folder, path):
            files.append(file)
            if len(files) > MAX_FILES or file.stat().st_size > MAX_FILE_BYTES:
                limits = f"{MAX_FILES:,} files of {MAX_FILE_BYTES // 10**6} MB each"
                raise SettingError(path, f"over the limit of {limits}. List scripts, not data.")
    return files


def _files_named(name: str, folder: Path, path: KeyPath) -> Iterator[Path]:
    target = Path(os.path.normpath(folder / typed_path(name)))
    if target.is_file():
        if is_secret_file(target.name):
            raise SettingError(path, f"{name} looks like a file of secrets, which a run never keeps. Leave it out.")
        yield target
        return
    root = target if target.exists() else target.parent
    pattern = "*" if target.exists() else target.name
    matches = sorted(root.glob(pattern))
    if not matches and not target.exists():
        nearby = [sibling.name for sibling in root.glob("*")][:50]
        raise SettingError(path, f"{target} does not exist. {suggest(target.name, nearby)}")
    yield from _chosen(matches, _rules_above(root, folder), takes_hidden=pattern.startswith("."))


def _chosen(entries: list[Path], rules: Rules, takes_hidden: bool = False) -> Iterator[Path]:
    for entry in entries:
        is_hidden = entry.name.startswith(".") and not takes_hidden
        if is_hidden or entry.name in ("__pycache__", ".git") or _is_ignored(entry, rules):
            continue
        if is_secret_file(entry.name) or _leads_to_secrets(entry) or is_run(entry):
            continue
        if entry.is_file():
            yield entry
        elif entry.is_dir() and not entry.is_symlink() and not any((entry / sign).exists() for sign in GENERATED):
            yield from _chosen(sorted(entry.glob("*")), rules + _rules_in(entry, entry / ".gitignore"))


def _leads_to_secrets(entry: Path) -> bool:
    """True for a link to a file of secrets, or into a hidden folder such as `~/.aws`."""
    if not entry.is_symlink():
        return False
    way = Path(os.path.relpath(os.path.realpath(entry), os.path.realpath(entry.parent)))
    return is_secret_file(way.name) or any(part.startswith(".") and part != ".." for part in way.parts)


def _is_ignored(entry: Path, rules: Rules) -> bool:
    for base, spec in reversed(rules):
        verdict = spec.check_file(_name_under(base, entry)).include
        if verdict is not None:
            return verdict
    return False


def _rules_above(root: Path, study: Path) -> Rules:
    """Read the rules that hold in a named folder, from its repository's top or else from the study's folder."""
    above = [root, *root.parents]
    repository = next((folder for folder in above if os.path.exists(folder / ".git")), None)
    top = repository or (study if study in above else root)
    rules = _rules_in(top, top / ".git/info/exclude")
    for folder in reversed(above[: above.index(top) + 1]):
        rules += _rules_in(folder, folder / ".gitignore")
    # The folder was named outright, so a line that ignores all of it gives way.
    kept = []
    for base, spec in rules:
        lines = [line for line in spec.patterns if base == root or not line.match_file(_name_under(base, root))]
        kept.append((base, GitIgnoreSpec(lines)))
    return kept


def _rules_in(folder: Path, file: Path) -> Rules:
    if not os.path.isfile(file):
        return []
    patterns: list[Any] = []
    for line in file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines():
        try:
            patterns += GitIgnoreSpec.from_lines([line]).patterns
        except ValueError:
            continue  # Git, too, passes over a line that it can't read.
    return [(folder, GitIgnoreSpec(patterns))]


def _name_under(base: Path, entry: Path) -> str:
    return entry.relative_to(base).as_posix() + ("/" if entry.is_dir() else "")
