"""Writes a commit's files into a new folder, with its submodules. The user's repository only lends its objects."""

from __future__ import annotations

import os
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from evenbench.errors import InputError, UnavailableError
from evenbench.projects.git import GitError, common_folder, find_commit, git, listed, submodules_of
from evenbench.records.sources import Source
from evenbench.util import cache
from evenbench.util.files import short_hash
from evenbench.util.progress import Progress

ARCHIVES = "archives"


def write_commit(source: Source, target: Path, progress: Progress) -> None:
    if source.archive and os.path.isfile(source.archive):
        with tarfile.open(source.archive) as archive:
            archive.extractall(target, filter="tar")
        return
    repository = Path(source.repository)
    if not repository.is_dir() or not find_commit(repository, source.commit):
        raise InputError(f"{repository} no longer has the commit {source.commit[:10]}. Fetch it, or start a new run.")
    _check_out(common_folder(repository), source.commit, target)
    _add_submodules(source, Path(), target, progress)


def archive_of(source: Source, progress: Progress) -> Path:
    """Return a tar file of the commit's files, for a machine that lacks the repository."""

    def build(folder: Path) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(dir=folder) as files, tarfile.open(folder / "commit.tar", "w") as archive:
            write_commit(source, Path(files), progress)
            archive.add(files, ".", filter=lambda member: None if member.name.endswith("/.git") else member)
        return {}

    entry = cache.Entry(ARCHIVES, f"commit-{short_hash(source.commit, source.submodules)}")
    entry.ensure(build, progress)
    return entry.path / "commit.tar"


def _check_out(lender: Path, commit: str, target: Path) -> None:
    """Make a repository of its own, since builds and scripts ask git for their version."""
    target.mkdir(parents=True, exist_ok=True)
    hashes = ["--object-format=sha256"] if len(commit) == 64 else []
    git(target, "init", "--quiet", "--template=", *hashes)
    (target / ".git/objects/info").mkdir(exist_ok=True)
    (target / ".git/objects/info/alternates").write_bytes(os.fsencode(lender / "objects") + b"\n")
    if (lender / "shallow").exists():
        shutil.copyfile(lender / "shallow", target / ".git/shallow")
    tags = git(
        target, f"--git-dir={lender}", "--work-tree=.", "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags"
    )
    (target / ".git/packed-refs").write_bytes(os.fsencode(f"{tags}\n" if tags else ""))
    try:
        git(target, "-c", f"lfs.storage={lender / 'lfs'}", "checkout", "--quiet", "--detach", commit)
        # Some versions of git pass over a file whose object is missing.
        if missing := listed(target, "ls-files", "--deleted"):
            raise GitError(f"git lacks {missing[0]}")
    except GitError as error:
        advice = "If the clone is partial, get the files with `git fetch --refetch --no-filter`."
        if "lfs" in str(error).lower():
            advice = "Get its large files with `git lfs fetch --all`."
        raise UnavailableError(f"cannot check out {commit[:10]} ({error}). {advice}") from None


def _add_submodules(source: Source, inner: Path, target: Path, progress: Progress) -> None:
    recorded = submodules_of(target / inner, "HEAD")
    added = [os.path.relpath(path, inner) for path in source.submodules if _is_directly_in(source, path, inner)]
    for name in dict.fromkeys([*recorded, *added]):
        path = inner / name
        commit = source.submodules.get(str(path)) or recorded[name]
        lender = _store_of(Path(source.repository), inner, name)
        if not lender:
            progress.warn(f"The submodule {path} is left empty, as yours is. To fill it: git submodule update --init")
            continue
        try:
            git(target, f"--git-dir={lender}", "--work-tree=.", "cat-file", "-e", commit)
        except GitError:
            advice = f"Fetch it: git -C {path} fetch origin {commit}"
            problem = f"the submodule {path} lacks the commit that {source.described} needs"
            raise UnavailableError(f"{problem}. {advice}") from None
        _check_out(lender, commit, target / path)
        _add_submodules(source, path, target, progress)


def _is_directly_in(source: Source, path: str, inner: Path) -> bool:
    holders = [parent for parent in Path(path).parents if str(parent) in source.submodules]
    return (holders[0] if holders else Path()) == inner


def _store_of(repository: Path, inner: Path, name: str) -> Path | None:
    """Find a submodule's objects, which outlast its folder."""
    if (repository / inner / name / ".git").exists():
        return common_folder(repository / inner / name)
    if not (repository / inner / ".git").exists():
        return None
    kept = common_folder(repository / inner) / "modules" / name
    return kept if kept.is_dir() else None
