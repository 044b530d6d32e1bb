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
from evenbench.records.setups import Downloads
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
        locked = lock.splitlines()
        wait = (
            "compiling takes about 30 minutes of one core"
            if lines.of_kind("build", locked)
            else "a framework can take minutes"
        )
        progress.line(f"Building the {label} environment (once; {wait})")
        started = time.monotonic()
        prefix = folder / "conda"
        from_conda = lines.of_kind("conda", locked)
        added = [conda.install(from_conda, prefix, progress)] if from_conda else []
        if lines.uses_condas_python(locked):
            environment = describe_interpreter(prefix / "bin" / "python")
            fetched = 0
            environment.packages = {}  # They are among conda's.
        else:
            base = base_python(locked, progress)
            environment, fetched = _install_python(label, base, locked, folder, progress)
        environment.conda = prefix if from_conda else None
        if wanted := lines.of_kind("maven", locked):
            environment.jars = folder / "jars"
            added.append(find_maven(progress).install(wanted, environment.jars))
        for versions, downloaded in added:
            environment.packages |= versions
            fetched += downloaded
        environment.install_s = time.monotonic() - started
        environment.disk_bytes = size_of(folder)
        environment.downloads = _downloads(fetched, len(environment.packages))
        packages = count_of(len(environment.packages), "package")
        progress.line(f"Built {label}: {packages} in {format_seconds(environment.install_s)}")
        return environment.model_dump(mode="json")

    entry = entry_for(label, lock)
    reused = entry.description() is not None
    return Environment.model_validate(entry.ensure(build, progress) | {"reused": reused})


def _downloads(fetched: int, packages: int) -> Downloads:
    if not fetched:
        return "cached"
    return "cold" if fetched >= packages else "partly cached"


def base_python(locked: list[str], progress: Progress) -> str:
    """Return evenbench's own interpreter, or conda-forge's if the lock needs another version."""
    for line in lines.of_kind("python", locked):
        if line.target != "{}.{}".format(*sys.version_info):
            lock = lock_for(None, [f"conda:python={line.target}"], progress)
            return f"{ensure_environment(f'python-{line.target}', lock, progress).conda}/bin/python"
    return sys.executable


def _install_python(
    label: str, base: str, locked: list[str], folder: Path, progress: Progress
) -> tuple[Environment, int]:
    """Build a virtual environment, and return it with how many packages had to be downloaded."""
    python = folder / "bin" / "python"
    lock = folder / "lock.txt"
    from_index = lines.for_uv(locked)
    lock.write_text("\n".join(from_index), encoding="utf-8")
    create = ["venv", "--no-project", "--allow-existing", "--python", base, str(folder)]
    # Compiled now, or the first trial's start-up would pay for it.
    install = ["pip", "sync", "--python", str(python), "--compile-bytecode", str(lock)]
    install += [f"--config-setting={line.target}" for line in lines.of_kind("build", locked)]
    install += lines.torch_backend(locked)
    if not any(" @ git+" in line for line in locked):  # Those are pinned by their commits, and have no hashes.
        # With hashes, no index can pass off another package, so a project's own indexes may all be searched.
        install += ["--require-hashes", "--index-strategy", "unsafe-best-match"]
    try:
        run_uv(create, f"Creating {label}", progress)
        output = run_uv(install, f"Installing {label}", progress) if from_index else ""
    except ToolError as error:
        raise explained(error, f"build the {label} environment") from None
    prepared = re.search(r"Prepared (\d+) package", output)  # Only those that uv's cache lacks.
    return describe_interpreter(python), int(prepared[1]) if prepared else 0
