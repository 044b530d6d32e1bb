"""Finds the user's files that a run must keep for a contender."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from pathlib import Path

from evenbench.errors import SettingError, suggest
from evenbench.study.contenders import Declared
from evenbench.util.files import typed_path
from evenbench.util.redaction import is_secret_file

MAX_FILE_BYTES = 50_000_000
MAX_FILES = 2000
IMPORT = re.compile(rb"^[ \t]*(?:from +([\w.]+) +import *(\([^)]*|.*)|import +([\w., ]+))", re.M)


def files_of(contender: Declared, folder: Path) -> list[str]:
    """Return its `files`, the scripts that its command names and the modules beside them that they import."""
    try:
        words = shlex.split(contender.keys.command or "")
    except ValueError:
        words = []  # The shell will say what is wrong with it.
    files, here = _listed(contender, folder), folder
    for before, word in itertools.pairwise(["", *(word.rstrip(";") for word in words)]):
        here = here / word if before == "cd" else here
        script = here / (f"{word.replace('.', '/')}.py" if before == "-m" else word)
        if script.suffix in (".py", ".sh") and os.path.isfile(script):
            files += _with_imports(script, here if before == "-m" else script.parent)
    return sorted({os.path.relpath(file, folder) for file in files})


def _listed(contender: Declared, folder: Path) -> list[Path]:
    files = []
    for index, name in enumerate(contender.keys.files):
        path = (*contender.path, "files", index)
        target = folder / typed_path(name)
        matches = [target] if target.exists() else sorted(target.parent.glob(target.name))
        if not matches:
            nearby = [sibling.name for sibling in target.parent.glob("*")][:50]
            raise SettingError(path, f"{target} does not exist. {suggest(target.name, nearby)}")
        if target.is_file() and is_secret_file(target.name):
            raise SettingError(path, f"{name} looks like a file of secrets, which a run never keeps. Leave it out.")
        for match in matches:
            for file in match.rglob("*") if match.is_dir() else [match]:
                if file.is_file() and not {"__pycache__", ".git"} & set(file.parts) and not is_secret_file(file.name):
                    files.append(file)
                if len(files) > MAX_FILES or (file.is_file() and file.stat().st_size > MAX_FILE_BYTES):
                    limits = f"{MAX_FILES:,} files of {MAX_FILE_BYTES // 10**6} MB each"
                    raise SettingError(path, f"over the limit of {limits}. List scripts, not data.")
    return files


def _with_imports(script: Path, root: Path) -> list[Path]:
    found = [script]
    for file in found:
        for package, names, modules in IMPORT.findall(file.read_bytes()) if file.suffix == ".py" else ():
            base = file.parent if package.startswith(b".") else root
            for name in re.findall(r"(?:^|[,(])\s*([\w.]+)", (names or modules).decode(errors="replace")) or [""]:
                parts = [part for part in f"{package.decode()}.{name}".split(".") if part]
                stems = (base.joinpath(*parts[:end]) for end in range(1, len(parts) + 1))
                options = (path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py"))
                found += [path for path in options if len(found) < MAX_FILES and path not in found and path.is_file()]
    return found
