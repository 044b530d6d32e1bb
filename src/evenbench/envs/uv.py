"""Runs uv, with the user's own index and certificate settings."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from uv import find_uv_bin

from evenbench.envs.install_status import InstallStatus
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.system.process.tool import ToolError, run_tool
from evenbench.util import cache
from evenbench.util.progress import Progress

UNREACHABLE = re.compile("error sending request|Request failed after|(?i:network (connectivity is|was) disabled)")


def run_uv(arguments: list[str], doing: str, progress: Progress, variables: Mapping[str, str] | None = None) -> str:
    # Beside the environments, uv's cache can hard-link into them, so that they share their files.
    env = {"UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR", str(cache.home() / "uv"))}
    env |= {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1", **(variables or {})}
    status = InstallStatus()
    return run_tool([find_uv_bin(), *arguments], env, lambda output: progress.status(f"{doing}: {status(output)}"))


def explained(error: ToolError, doing: str) -> EvenbenchError:
    """Turn a failure of uv into an error with a next step."""
    advice = "or name an interpreter that has the packages with `python:`"
    if UNREACHABLE.search(str(error)):
        return UnavailableError(
            f"the package index can't be reached ({str(error)[-300:]}). Check the network, {advice}"
        )
    return EvenbenchError(f"cannot {doing}: {error} Check the packages and the disk, {advice}.")


def clear_downloads() -> None:
    """Empty our own uv cache, never one that the user has named."""
    run_uv(["cache", "clean", "--cache-dir", str(cache.home() / "uv")], "Cleaning", Progress())
