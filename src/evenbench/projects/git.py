"""Runs git. Nothing that is asked of the user's repository writes to it."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from evenbench.errors import InputError

#: A git hook has these set, and they would lead our own commands to the user's index.
LOCATING_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_SHALLOW_FILE"),
)
SWITCHES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
SETTINGS = ("-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0")


class GitError(InputError):
    """git refused. The message is its own."""


def git(folder: Path, *arguments: str, given: str = "") -> str:
    env = {name: value for name, value in os.environ.items() if name not in LOCATING_VARIABLES} | SWITCHES
    command = ["git", *SETTINGS, "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, env=env, input=os.fsencode(given), capture_output=True)
    except FileNotFoundError:
        raise InputError("git is not installed. Install it, and try again.") from None
    if done.returncode:
        raise GitError(f"git: {' '.join(os.fsdecode(done.stderr).split())[:500]}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def listed(folder: Path, command: str, *arguments: str) -> list[str]:
    return list(filter(None, git(folder, command, "-z", *arguments).split("\0")))


def top_of(folder: Path) -> Path | None:
    """Return the top of the checkout that holds a folder."""
    folder = Path(os.path.realpath(folder))
    return next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)


def common_folder(repository: Path) -> Path:
    """Return the folder with its objects and refs, which all its worktrees share."""
    return (repository / git(repository, "rev-parse", "--git-common-dir")).resolve()


def find_commit(repository: Path, ref: str) -> str | None:
    try:
        return git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except GitError:
        return None


def submodules_of(repository: Path, commit: str) -> dict[str, str]:
    """Return the commit of each submodule, by its path."""
    entries = (entry.partition("\t") for entry in listed(repository, "ls-tree", "-r", "-d", commit))
    return {path: facts.split()[2] for facts, _, path in entries if facts.startswith("160000")}
