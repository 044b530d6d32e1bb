"""Finds the user's files that a run must keep for a contender."""

from __future__ import annotations

import itertools
import os
import shlex
from pathlib import Path

from evenbench.errors import SettingError, suggest
from evenbench.study.contenders import DeclaredContender
from evenbench.util.files import typed_path
from evenbench.util.python_source import imports_of
from evenbench.util.redaction import is_secret_file

MAX_FILE_BYTES = 50_000_000
MAX_FILES = 2000


def files_of(contender: DeclaredContender, folder: Path) -> list[str]:
    """Return its `files`, the scripts that its command names and the modules beside them that they import."""
    try:
        words = shlex.split(contender.config.command or "")
    except ValueError:
        words = []  # The shell will say what is wrong with it.
    files = _listed(contender, folder)
    here = folder
    for before, word in itertools.pairwise(["", *(word.rstrip(";") for word in words)]):
        if before == "cd":
            here = here / word
        script = here / (f"{word.replace('.', '/')}.py" if before == "-m" else word)
        if script.suffix in (".py", ".sh") and os.path.isfile(script):
            files += _with_imports(script, here if before == "-m" else script.parent)
    return sorted({os.path.relpath(file, folder) for file in files})


def _listed(contender: DeclaredContender, folder: Path) -> list[Path]:
    """Return the files that its `files` names, as paths, folders or patterns."""
    files = []
    for index, name in enumerate(contender.config.files):
        path = (*contender.path, "files", index)
        target = folder / typed_path(name)
        matches = [target] if target.exists() else sorted(target.parent.glob(target.name))
        if not matches:
            nearby = [sibling.name for sibling in target.parent.glob("*")][:50]
            raise SettingError(path, f"{target} does not exist. {suggest(target.name, nearby)}")
        if target.is_file() and is_secret_file(target.name):
            raise SettingError(path, f"{name} looks like a file of secrets, which a run never keeps. Leave it out.")
        for match in matches:
            contents = match.rglob("*") if match.is_dir() else [match]
            for file in contents:
                if file.is_file() and not {"__pycache__", ".git"} & set(file.parts) and not is_secret_file(file.name):
                    files.append(file)
                if len(files) > MAX_FILES or (file.is_file() and file.stat().st_size > MAX_FILE_BYTES):
                    limits = f"{MAX_FILES:,} files of {MAX_FILE_BYTES // 10**6} MB each"
                    raise SettingError(path, f"over the limit of {limits}. List scripts, not data.")
    return files


def _with_imports(script: Path, root: Path) -> list[Path]:
    """Return a script and the modules under `root` that it imports, directly or not."""
    found = [script]
    for file in found:  # It grows as modules are found.
        for path in _imported_files(file, root):
            if len(found) < MAX_FILES and path not in found:
                found.append(path)
    return found


def _imported_files(file: Path, root: Path) -> list[Path]:
    if file.suffix != ".py":
        return []
    candidates = []
    for imported in imports_of(file):
        stem = root
        if imported.level:
            stem = Path(os.path.normpath(file.joinpath(*[".."] * imported.level)))
        for part in imported.parts:
            stem /= part
            candidates += [stem.with_suffix(".py"), stem / "__init__.py"]
    return [path for path in candidates if os.path.isfile(path)]
