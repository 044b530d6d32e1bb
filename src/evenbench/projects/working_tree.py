"""Sorts what a checkout holds beside its commit: changes, data that every version may read, and what none gets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from evenbench.errors import InputError
from evenbench.projects.git import git, listed
from evenbench.records.sources import ChangedFile
from evenbench.store.destinations import is_run
from evenbench.util import cache as evenbench_cache
from evenbench.util.files import short_hash, slug
from evenbench.util.secret_patterns import is_secret_file

MAX_CHANGED_FILES = 5000
MAX_CHANGED_BYTES = 200_000_000
#: An untracked file belongs to the working tree's version if it is no larger, and has such a name. Others are data.
MAX_CODE_BYTES = 1_000_000
CODE = re.compile(
    r".*\.(py[ix]?|pxd|sh|bash|c|cc|cpp|h|hpp|cu|cuh|rs|go|java|toml|cfg|ini|in|lock|ya?ml|json|gin|md|rst)"
    r"|.*(requirements|constraints).*|CMakeLists\.txt|Makefile|LICENSE|VERSION|py\.typed|\.python-version"
)
DATA_FOLDER = re.compile(r"(.*/)?(data|datasets?|corpus|corpora)/.*\.(json|ya?ml|md)")
#: Data and packages have these names too, so they count only where a project is built.
OUTPUT_FOLDER = re.compile(r"_?build|dist|target")
PROJECT_SIGNS = (".git", "pyproject.toml", "setup.py", "Makefile", "CMakeLists.txt", "Cargo.toml", "pom.xml")
BUILD_FOLDER = re.compile(
    r"\.git|__pycache__|_skbuild|cmake-build-.*|.*\.(egg|dist)-info|\.eggs|node_modules"
    r"|\.(tox|nox|pixi|direnv|(mypy|ruff|pytest)_cache)|__pypackages__"
)
BUILD_FILE = re.compile(r".*\.(py[cod]|so(\.\d+)*|dylib|dll|o|a|c|cpp|class|jar|whl)|.*_pb2(_grpc)?\.py|uv\.lock")
#: A build writes these. Where none is run, a package can't be imported without them.
VERSION_MODULES = ("_version.py", "version.py")
ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
PROGRAM_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


def submodule_commits(repository: Path) -> dict[str, str]:
    return {os.path.relpath(folder, repository): git(folder, "rev-parse", "HEAD") for folder in _submodules(repository)}


def changes_in(repository: Path) -> list[ChangedFile]:
    paths: set[Path] = set()
    for folder in (repository, *_submodules(repository)):
        entries = listed(folder, "status", "--porcelain", "--no-renames", "-uno", "--ignore-submodules=all")
        if unmerged := [entry[3:] for entry in entries if "U" in entry[:2] or entry[:2] in ("AA", "DD")]:
            raise InputError(f"{folder / unmerged[0]} has a merge conflict. Resolve it, or name a commit to compare.")
        paths.update(folder / entry[3:] for entry in entries)
        paths.update(path for path in _untracked(folder) if _is_code(path, folder))
    size = sum(path.lstat().st_size for path in paths if os.path.lexists(path))
    if len(paths) > MAX_CHANGED_FILES or size > MAX_CHANGED_BYTES:
        limits = f"{MAX_CHANGED_FILES:,} files and {MAX_CHANGED_BYTES // 10**6} MB"
        raise InputError(f"the uncommitted changes are over the limit of {limits}. Commit them, or ignore the data.")
    return [
        ChangedFile(
            path=os.path.relpath(path, repository),
            kind=_kind_of(path),
            stored_as=f"{short_hash(str(path))}-{slug(path.name)}",
        )
        for path in sorted(paths)
    ]


def data_in(repository: Path) -> Iterator[Path]:
    """Yield the files and folders that git does not track, and that every version may read."""
    for folder in (repository, *_submodules(repository)):
        yield from (path for path in _untracked(folder) if not _is_code(path, folder))
        ignored = listed(folder, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        for path in _shareable(folder, ignored):
            is_generated_module = path.suffix == ".py" and path.with_name("__init__.py").exists()
            if (not is_generated_module or path.name in VERSION_MODULES) and not is_built(path):
                yield path


def untracked_among(repository: Path, files: list[Path]) -> list[Path]:
    tracked = {
        folder / name for folder in (repository, *_submodules(repository)) for name in listed(folder, "ls-files")
    }
    return [file for file in files if file.parent.resolve() / file.name not in tracked]


def is_built(path: Path) -> bool:
    """True for an environment, a build's output or a run, which belong to one version."""
    if not os.path.isdir(path):
        return bool(BUILD_FILE.fullmatch(path.name)) or _is_compiled_program(path)
    is_environment = any(os.path.exists(path / sign) for sign in ENVIRONMENT_SIGNS)
    is_worktree = os.path.isfile(path / ".git")
    is_ours = is_run(path) or path.resolve() == evenbench_cache.home().resolve()
    is_output = OUTPUT_FOLDER.fullmatch(path.name) and any(os.path.exists(path.parent / sign) for sign in PROJECT_SIGNS)
    is_output = is_output and not os.path.exists(path / "__init__.py")
    return bool(is_output or BUILD_FOLDER.fullmatch(path.name)) or is_environment or is_worktree or is_ours


def _submodules(repository: Path) -> Iterator[Path]:
    if not (repository / ".gitmodules").exists():
        return
    for entry in listed(repository, "ls-files", "--stage"):
        folder = repository / entry.partition("\t")[2]
        if entry.startswith("160000") and (folder / ".git").exists():
            yield folder
            yield from _submodules(folder)


def _untracked(folder: Path) -> Iterator[Path]:
    paths = _shareable(folder, listed(folder, "ls-files", "--others", "--exclude-standard"))
    return (path for path in paths if _is_code(path, folder) or not is_built(path))


def _shareable(folder: Path, names: list[str]) -> Iterator[Path]:
    """Yield the paths that lie in no environment, build folder or run."""

    @cache
    def is_left_out(parent: Path) -> bool:
        return parent != folder and (is_left_out(parent.parent) or is_built(parent))

    return (folder / name for name in names if not is_left_out((folder / name).parent))


def _is_code(path: Path, top: Path) -> bool:
    if not os.path.isfile(path) or is_secret_file(path.name) or path.stat().st_size > MAX_CODE_BYTES:
        return False
    is_in_package = path.with_name("__init__.py").exists() and not BUILD_FILE.fullmatch(path.name)
    is_data = DATA_FOLDER.fullmatch(path.relative_to(top).as_posix())
    return is_in_package or (bool(CODE.fullmatch(path.name)) and not is_data)


def _is_compiled_program(path: Path) -> bool:
    if path.suffix or not os.path.isfile(path) or not os.access(path, os.X_OK | os.R_OK):
        return False
    with path.open("rb") as file:
        return file.read(4) in PROGRAM_MAGIC


def _kind_of(path: Path) -> Literal["file", "program", "link", "removed"]:
    if path.is_symlink():
        return "link"
    if not path.is_file():
        return "removed"
    return "program" if path.stat().st_mode & 0o100 else "file"
