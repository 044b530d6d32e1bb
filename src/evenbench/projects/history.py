"""Lists the versions between a good one and a bad one: a project's commits, or a package's releases."""

from __future__ import annotations

import os
import re
import sys
from itertools import pairwise
from pathlib import Path

from packaging.version import InvalidVersion
from packaging.version import Version as Release

from evenbench.errors import InputError
from evenbench.projects.git import git
from evenbench.records.bisections import Version
from evenbench.system.process.tool import ToolError, run_tool

MAX_COMMITS = 20_000


def commits_between(repository: Path, good: str, bad: str) -> list[Version]:
    """Only descendants of the good one can be held against it. An older branch counts as the commit that merged it."""
    options = ["--ancestry-path", "--topo-order", "--reverse", f"--max-count={MAX_COMMITS + 1}", "--no-show-signature"]
    lines = git(repository, "log", "-z", *options, "--format=%H%n%P%n%s", f"{good}..{bad}", "--").split("\0")
    fields = [line.split("\n", 2) for line in lines if line]
    if len(fields) > MAX_COMMITS:
        raise InputError(f"there are over {MAX_COMMITS:,} commits between the two. Name a later good one.")
    if not fields:
        is_shallow = git(repository, "rev-parse", "--is-shallow-repository") == "true"
        advice = (
            "Fetch all commits: git fetch --unshallow" if is_shallow else "Give the older one first, on one branch."
        )
        raise InputError(f"{bad[:10]} does not descend from {good[:10]}. {advice}")
    return [Version(name=commit, parents=parents.split(), title=title) for commit, parents, title in fields]


def releases_between(package: str, good: str, bad: str) -> list[Version]:
    """Return the releases that this Python can install. uv has no such listing, so pip is asked, on uv's index."""
    try:
        first, last = Release(good), Release(bad)
    except InvalidVersion as error:
        raise InputError(f"--package takes two releases, such as 2.1.0 and 2.4.1 ({error}).") from None
    if first >= last:
        raise InputError(f"{bad} is no later than {good}. Give the older release first.")
    index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
    env = {"PIP_DISABLE_PIP_VERSION_CHECK": "1"} | ({"PIP_INDEX_URL": index} if index else {})
    try:
        output = run_tool([sys.executable, "-m", "pip", "index", "versions", "--", package], env, timeout_s=300)
    except ToolError as error:
        raise InputError(f"cannot list the releases of {package}: {error}. Check its name and the network.") from None
    listed = re.search("Available versions: (.*)", output)
    releases = sorted(map(Release, listed[1].split(", "))) if listed else []
    names = [good, *(str(release) for release in releases if first < release < last), bad]
    return [Version(name=name, parents=[parent]) for parent, name in pairwise(names)]
