"""Finds the version that a ref, or the working tree, stands for."""

from __future__ import annotations

from pathlib import Path

from evenbench.errors import InputError, suggest
from evenbench.projects.git import find_commit, git, top_of
from evenbench.projects.working_tree import changes_in, submodule_commits
from evenbench.records.sources import Source


def repository_of(folder: Path) -> Path:
    repository = top_of(folder)
    if not repository:
        raise InputError(f"{folder} is in no git repository. Run this in your project's checkout.")
    git(repository, "rev-parse", "--git-dir")  # Says why, if git won't read it.
    return repository


def commit_of(repository: Path, ref: str) -> str:
    # A fresh clone, as in CI, has its other branches only under the remote's name.
    if commit := find_commit(repository, ref) or find_commit(repository, f"origin/{ref}"):
        return commit
    if not find_commit(repository, "HEAD"):
        raise InputError(f"{repository} has no commit yet. Commit the version to compare with.")
    if git(repository, "rev-parse", "--is-shallow-repository") == "true":
        advice = "The clone is shallow, so fetch it, or all commits with: git fetch --unshallow --tags"
    else:
        names = git(repository, "for-each-ref", "--count=200", "--sort=-creatordate", "--format=%(refname:short)")
        advice = suggest(ref, names.splitlines()[:20] if len(ref) > 20 else names.splitlines())
    raise InputError(f"{repository} has no commit, branch or tag {ref!r}. {advice}")


def source_of(repository: Path, ref: str | None) -> Source:
    if ref is not None:
        return Source(repository=str(repository), ref=ref, commit=commit_of(repository, ref))
    return Source(
        repository=str(repository),
        ref=None,
        commit=commit_of(repository, "HEAD"),
        submodules=submodule_commits(repository),
        changes=changes_in(repository),
    )
