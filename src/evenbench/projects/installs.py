"""Installs a checkout: its dependencies as a locked environment that others may share, and itself beside that."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from evenbench.envs import Environment, lines
from evenbench.envs.locked import base_python
from evenbench.envs.locks import requirements_of
from evenbench.envs.uv import explained, run_uv
from evenbench.projects import data_links
from evenbench.projects.checkouts import CACHE_NAMESPACE, Checkout
from evenbench.projects.metadata import Project
from evenbench.projects.working_tree import is_built
from evenbench.system.process.tool import ToolError
from evenbench.util import cache
from evenbench.util.files import sha256_of, short_hash
from evenbench.util.progress import Progress

#: Starts a lock's line that names a folder or a file of the checkout, from the project's folder.
LOCAL = "# local: "
LOCAL_REQUIREMENT = re.compile(
    r"(?:-e +|[\w.\[\],-]+ @ )?(?:file://(?P<url>\S+)|(?P<path>[./].*?))(?: +;.*| +--hash.*)?"
)
DEPENDENCY_FILE = re.compile(r".*(pyproject\.toml|setup\.(py|cfg)|uv\.(lock|toml)|(requirements|constraints).*)")
OWN_INDEX = re.compile(rb"index-url|tool\.uv\.index|find-links|^-[if] ", re.M)
PLAIN_OUTPUT = ("--quiet", "--no-header", "--no-annotate")


def lock_project(checkout: Checkout, base: Path | None, packages: list[str], preferred: str, progress: Progress) -> str:
    """Lock a project's dependencies, with a runner's `base` and with `packages`, which overrule its own pins.

    The versions of the `preferred` lock are kept where they fit, so that two versions differ only where they say so.
    """
    project = Project(checkout.project)
    files = _dependency_files(checkout.root)
    digests = {os.path.relpath(file, checkout.root): sha256_of(file) for file in files}
    committed = base.read_text(encoding="utf-8") if base and base.exists() else ""
    pinned = [f"python:{project.other_python}"] if project.other_python else []
    python = base_python(pinned, progress)
    wanted = [*(requirements_of(base) if base else []), *packages]
    has_own_index = any(OWN_INDEX.search(file.read_bytes()) for file in files)
    options = ["--directory", str(project.folder), "--python", python, *PLAIN_OUTPUT]
    options += ["--emit-index-url", "--emit-find-links"] if has_own_index else []

    def resolve(_: Path) -> dict[str, Any]:
        progress.line(f"Locking the dependencies of {checkout.source.described}")
        try:
            lock = None
            if project.uv_lock:
                lock = _marked(_written(["export", *options], "", progress), project.uv_lock.parent, project)
            if lock is None or wanted:
                kept = _without_local(lock or preferred or committed)
                itself = [f"-e {os.path.relpath(each.folder, project.folder)}/" for each in checkout.packages[:1]]
                lock = _compiled(project, [*itself, *lines.for_uv(wanted)], packages, options, kept, progress)
                lock = _marked(lock, project.folder, project)
        except ToolError as error:
            raise explained(error, f"lock the dependencies of {checkout.source.described}") from None
        others = [line for line in committed.splitlines() if line.strip() and not lines.for_uv([line])]
        return {"lock": "".join(f"{line}\n" for line in [*pinned, *others, *lock.splitlines()])}

    key = short_hash(digests, checkout.source.project, wanted, preferred, committed, python)
    return str(cache.Entry("locks", key).ensure(resolve, progress)["lock"])


def dependencies_in(lock: str) -> str:
    return "".join(line for line in lock.splitlines(keepends=True) if not line.startswith(LOCAL))


def install_project(checkout: Checkout, environment: Environment, lock: str, progress: Progress) -> None:
    """Install the lock's local packages, editable, into a folder of the checkout's own."""
    paths = [checkout.project / line.removeprefix(LOCAL) for line in lock.splitlines() if line.startswith(LOCAL)]
    if not paths:
        return
    targets = [f"--editable={path}" if path.is_dir() else str(path) for path in paths]

    def build(folder: Path) -> dict[str, Any]:
        progress.line(f"Installing {checkout.source.described}")
        data_links.unlink_data(checkout.root, checkout.entry.path)  # A build's writes are not private.
        arguments = ["pip", "install", "--no-deps", "--python", str(environment.python), "--target", str(folder)]
        # A site's copy has no history to take a version from.
        env = {} if (checkout.root / ".git").exists() else {"SETUPTOOLS_SCM_PRETEND_VERSION": "0"}
        try:
            run_uv([*arguments, "--directory", str(checkout.project), *targets], "Installing", progress, env)
        except ToolError as error:
            raise explained(error, f"install {checkout.source.described}") from None
        return {}

    namespace = f"{CACHE_NAMESPACE}/{checkout.entry.name}/installs"
    entry = cache.Entry(namespace, short_hash(str(environment.python), targets))
    with checkout.entry.locked(progress):
        entry.ensure(build, progress)
    checkout.installed = entry.path


def _compiled(
    project: Project, wanted: list[str], packages: list[str], options: list[str], kept: str, progress: Progress
) -> str:
    with tempfile.TemporaryDirectory(prefix="evenbench-") as folder:
        added, overrides = Path(folder, "added.in"), Path(folder, "overrides.txt")
        added.write_text("\n".join(wanted), encoding="utf-8")
        overrides.write_text("\n".join(lines.for_uv(packages)), encoding="utf-8")
        sources = [*project.dependency_files, str(added), "--overrides", str(overrides)]
        sources += [f"--group={group}" for group in project.locked_groups]
        return _written(["pip", "compile", *sources, "--generate-hashes", *options], kept, progress)


def _written(arguments: list[str], kept: str, progress: Progress) -> str:
    """Run uv on a lock file that starts as `kept`, and return that file with one requirement to a line."""
    with tempfile.TemporaryDirectory(prefix="evenbench-") as folder:
        lock = Path(folder, "lock.txt")
        lock.write_text(kept, encoding="utf-8")
        run_uv([*arguments, "--output-file", str(lock)], "Locking", progress)
        return re.sub(r" *\\\n *", " ", lock.read_text(encoding="utf-8"))


def _marked(lock: str, start: Path, project: Project) -> str:
    """Name local packages, whose paths lead from `start`, in a way that holds for every checkout."""
    marked = []
    for line in lock.splitlines():
        if local := LOCAL_REQUIREMENT.fullmatch(line):
            path = start / (local["path"] or unquote(local["url"]))
            line = LOCAL + os.path.relpath(path, project.folder)
        marked.append(line)
    return "\n".join(dict.fromkeys(filter(None, marked)))


def _without_local(lock: str) -> str:
    return "\n".join(line for line in lines.for_uv(lock.splitlines()) if not line.startswith((LOCAL, "-")))


def _dependency_files(root: Path) -> list[Path]:
    found = []
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if not is_built(Path(folder, name))]
        paths = (Path(folder, name) for name in names)
        found += [path for path in paths if DEPENDENCY_FILE.fullmatch(os.path.relpath(path, root))]
    return sorted(path for path in found if not path.is_symlink())
