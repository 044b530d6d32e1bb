"""Builds an environment from a lock, once."""

from __future__ import annotations

import platform
import re
import sys
import time
from pathlib import Path
from typing import Any

from evenbench import cache
from evenbench.envs import Environment
from evenbench.envs.existing import describe_interpreter
from evenbench.envs.uv import run_uv
from evenbench.errors import EvenbenchError
from evenbench.files import short_hash, size_of, slug
from evenbench.process.tool import ToolError
from evenbench.progress import Progress
from evenbench.records.setups import Downloads
from evenbench.units import count_of, format_seconds

SHELF = "envs"


def entry_for(label: str, lock: str) -> cache.Entry:
    key = short_hash(lock, sys.base_prefix, sys.version_info[:3], platform.machine(), str(cache.home()))
    return cache.Entry(SHELF, f"{slug(label)}-{key}")


def ensure_environment(label: str, lock: str, progress: Progress) -> Environment:
    def build(folder: Path) -> dict[str, Any]:
        progress.line(f"Building the {label} environment (once; a framework can take minutes)")
        started, python = time.monotonic(), folder / "bin" / "python"
        (folder / "lock.txt").write_text(lock, encoding="utf-8")
        create = ["venv", "--no-project", "--allow-existing", "--python", sys.executable, str(folder)]
        # Compiled now, or the first trial's start-up would pay for it.
        install = ["pip", "sync", "--python", str(python), "--require-hashes", "--compile-bytecode"]
        try:
            run_uv(create, f"Creating {label}", progress)
            said = run_uv([*install, str(folder / "lock.txt")], f"Installing {label}", progress)
        except ToolError as error:
            raise EvenbenchError(
                f"cannot build the {label} environment: {error} "
                "Check the network and the disk, or name an interpreter that has the packages with `python:`."
            ) from None
        environment = describe_interpreter(python)
        environment.install_s = time.monotonic() - started
        environment.downloads, environment.disk_bytes = _downloads(said, len(environment.packages)), size_of(folder)
        packages, took = count_of(len(environment.packages), "package"), format_seconds(environment.install_s)
        progress.line(f"Built {label}: {packages} in {took}")
        return environment.model_dump(mode="json")

    entry = entry_for(label, lock)
    reused = entry.description() is not None
    return Environment.model_validate(entry.ensure(build, progress) | {"reused": reused})


def _downloads(uv_output: str, packages: int) -> Downloads:
    """uv "prepares" only the packages that its cache lacks."""
    prepared = re.search(r"Prepared (\d+) package", uv_output)
    return "cached" if not prepared else "cold" if int(prepared[1]) >= packages else "partly cached"
