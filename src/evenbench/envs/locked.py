"""Builds an environment from a lock, once."""

from __future__ import annotations

import platform
import re
import sys
import time
from pathlib import Path
from typing import Any

from evenbench.envs import CACHE_NAMESPACE, Environment, conda, lines
from evenbench.envs.existing import describe_interpreter
from evenbench.envs.java import find_maven
from evenbench.envs.locks import lock_for
from evenbench.envs.uv import explained, run_uv
from evenbench.system.process.tool import ToolError
from evenbench.util import cache
from evenbench.util.files import short_hash, size_of, slug
from evenbench.util.progress import Progress
from evenbench.util.units import count_of, format_seconds


def entry_for(label: str, lock: str) -> cache.Entry:
    key = short_hash(lock, sys.base_prefix, sys.version_info[:3], platform.machine(), str(cache.home()))
    return cache.Entry(CACHE_NAMESPACE, f"{slug(label)}-{key}")


def ensure_environment(label: str, lock: str, progress: Progress) -> Environment:
    def build(folder: Path) -> dict[str, Any]:
        progress.line(f"Building the {label} environment (once; a framework can take minutes)")
        started, locked = time.monotonic(), lock.splitlines()
        prefix, from_conda = folder / "conda", lines.of_kind("conda", locked)
        added = [conda.install(from_conda, prefix)] if from_conda else []
        if lines.uses_condas_python(locked):
            environment, fetched = describe_interpreter(prefix / "bin" / "python"), 0
            environment.packages = {}  # They are among conda's.
        else:
            base = _base(locked, progress)
            environment, fetched = _install_python(label, base, lines.for_uv(locked), folder, progress)
        environment.conda = prefix if from_conda else None
        if wanted := lines.of_kind("maven", locked):
            environment.jars = folder / "jars"
            added.append(find_maven(progress).install(wanted, environment.jars))
        for versions, downloaded in added:
            environment.packages |= versions
            fetched += downloaded
        environment.install_s, environment.disk_bytes = time.monotonic() - started, size_of(folder)
        is_cold = fetched >= len(environment.packages)
        environment.downloads = "cached" if not fetched else "cold" if is_cold else "partly cached"
        packages, took = count_of(len(environment.packages), "package"), format_seconds(environment.install_s)
        progress.line(f"Built {label}: {packages} in {took}")
        return environment.model_dump(mode="json")

    entry = entry_for(label, lock)
    reused = entry.description() is not None
    return Environment.model_validate(entry.ensure(build, progress) | {"reused": reused})


def _base(locked: list[str], progress: Progress) -> str:
    """Our own interpreter, unless the lock needs another version, which conda-forge then provides."""
    for line in lines.of_kind("python", locked):
        if line.target != "{}.{}".format(*sys.version_info):
            lock = lock_for(None, [f"conda:python={line.target}"], progress)
            return f"{ensure_environment(f'python-{line.target}', lock, progress).conda}/bin/python"
    return sys.executable


def _install_python(
    label: str, base: str, locked: list[str], folder: Path, progress: Progress
) -> tuple[Environment, int]:
    """Also return how many packages had to be downloaded."""
    python, lock = folder / "bin" / "python", folder / "lock.txt"
    lock.write_text("\n".join(locked), encoding="utf-8")
    create = ["venv", "--no-project", "--allow-existing", "--python", base, str(folder)]
    # Compiled now, or the first trial's start-up would pay for it.
    install = ["pip", "sync", "--python", str(python), "--require-hashes", "--compile-bytecode", str(lock)]
    try:
        run_uv(create, f"Creating {label}", progress)
        said = run_uv(install, f"Installing {label}", progress) if locked else ""
    except ToolError as error:
        raise explained(error, f"build the {label} environment") from None
    prepared = re.search(r"Prepared (\d+) package", said)  # Only those that uv's cache lacks.
    return describe_interpreter(python), int(prepared[1]) if prepared else 0
