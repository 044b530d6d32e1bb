"""The packages that only one feature needs. Each is installed into the cache when that feature is first used."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.util
import logging
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from evenbench.envs import CACHE_NAMESPACE
from evenbench.envs.uv import UNREACHABLE, run_uv
from evenbench.errors import UnavailableError
from evenbench.system.process.tool import ToolError
from evenbench.util import cache
from evenbench.util.files import short_hash
from evenbench.util.progress import Progress

LOCKS = Path(__file__).with_name("extras")


@dataclass(frozen=True)
class Extra:
    #: Of the extra in pyproject.toml, and of its `.in` and `.txt` files in `extras/`.
    name: str
    module: str
    purpose: str

    @property
    def lock(self) -> Path:
        return LOCKS / f"{self.name}.txt"

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.lock.with_suffix(".in").read_text(encoding="utf-8").strip())


CONDA = Extra("conda", "rattler", "using conda-forge")
IMAGES = Extra("images", "PIL", "reading or resizing images")
WIKIPEDIA = Extra("wikipedia", "mwparserfromhell", "reading a Wikipedia dump")


@functools.cache
def require(extra: Extra) -> None:
    """Make an extra's module importable, leaving the user's own environment as it is. Raises UnavailableError."""
    if _is_usable(extra):
        return
    # By ABI, not by interpreter, so that compute nodes with no network find what their login node installed.
    key = short_hash(extra.lock.read_text(encoding="utf-8"), sysconfig.get_config_var("SOABI"))
    entry = cache.Entry(CACHE_NAMESPACE, f"{extra.requirement.name}-{key}")
    entry.ensure(functools.partial(_install, extra), Progress())
    # First, since a copy of the wrong version may be on the path.
    sys.path.insert(0, str(entry.path))
    importlib.invalidate_caches()


def _is_usable(extra: Extra) -> bool:
    if importlib.util.find_spec(extra.module) is None:
        return False
    try:
        version = importlib.metadata.version(extra.requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return True  # A fork under another name, such as Pillow-SIMD.
    return extra.requirement.specifier.contains(version, prereleases=True)


def _install(extra: Extra, folder: Path) -> dict[str, Any]:
    package = extra.requirement.name
    # Logged, since a study's images are read while it is planned, before anything shows progress.
    logging.getLogger(__name__).warning("Installing %s into evenbench's cache (once), for %s", package, extra.purpose)
    arguments = ["pip", "install", "--python", sys.executable, "--target", str(folder), "--require-hashes"]
    try:
        run_uv([*arguments, "--requirements", str(extra.lock)], f"Installing {package}", Progress())
    except ToolError as error:
        if UNREACHABLE.search(str(error)):
            cause, check = "the package index can't be reached", "the network"
        else:
            cause, check = "installing it failed", "the package index and the disk"
        raise UnavailableError(
            f"{extra.purpose} needs {package}, and {cause} ({str(error)[-300:]}). "
            f"Check {check}, or install evenbench with its extra `{extra.name}`"
        ) from None
    installed = importlib.metadata.distributions(path=[str(folder)])
    return {"packages": {distribution.name.lower(): distribution.version for distribution in installed}}
