"""Packages of conda-forge, locked and installed by py-rattler, so that users need no conda."""

from __future__ import annotations

import asyncio
import itertools
import re
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from evenbench.envs import optional
from evenbench.envs.lines import PLATFORMS, Line, this_platform
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.util import cache
from evenbench.util.progress import Progress

CHANNEL = "conda-forge"
PACKAGE_FILE = re.compile(r"([\w-]+)/(([\w.+-]+)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2))")
#: What a lock for all platforms takes each system to offer.
OLDEST_SYSTEMS = {"linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}, "osx": {"__unix": "0", "__osx": "13"}}
Outcome = TypeVar("Outcome")


def downloads() -> Path:
    return cache.home() / "conda"


def resolve(wanted: list[Line], universal: bool, progress: Progress) -> list[str]:
    """A universal lock leaves out the other platforms for which the channel has no solution."""
    optional.require(optional.CONDA)
    from rattler import exceptions

    names, lock = ", ".join(line.target for line in wanted), []
    for platform in PLATFORMS if universal else [this_platform()]:
        progress.status(f"Locking {names} for {platform}")
        try:
            records = _wait_for(_solve(wanted, platform, universal))
        except exceptions.GatewayError as error:
            raise UnavailableError(f"{CHANNEL} can't be reached ({error}). Check the network") from None
        except (exceptions.SolverError, exceptions.InvalidMatchSpecError, LookupError) as error:
            if platform == this_platform():
                raise EvenbenchError(f"cannot lock {names}: {' '.join(str(error).split())}") from None
            progress.warn(f"{CHANNEL} has no {names} for {platform}, so the lock leaves that out.")
            continue
        lock += sorted(
            f"conda:{one.subdir}/{one.file_name} --platform={platform} --hash=sha256:{(one.sha256 or b'').hex()}"
            for one in records
        )
    return lock


async def _solve(wanted: list[Line], platform: str, universal: bool) -> list[Any]:
    import rattler

    gateway = rattler.Gateway(cache_dir=downloads() / "index")
    subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    alone = []
    for spec in (line.target for line in wanted if line.is_alone):
        matches = itertools.chain(*await gateway.query([CHANNEL], subdirs, [spec], recursive=False))
        if not (newest := max(matches, key=lambda one: (one.version, one.build_number), default=None)):
            raise LookupError(f"no package matches {spec}")
        alone.append(newest)
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in OLDEST_SYSTEMS[platform.partition("-")[0]].items()
    ]
    specs = [line.target for line in wanted if not line.is_alone]
    offered = system if universal else rattler.VirtualPackage.detect()
    return [*alone, *await rattler.solve([CHANNEL], specs, gateway, subdirs, virtual_packages=offered)]


def _wait_for(work: Coroutine[Any, Any, Outcome]) -> Outcome:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as pool:  # A notebook's thread already runs a loop.
        return pool.submit(asyncio.run, work).result()


def for_here(locked: list[Line]) -> list[Line]:
    return [line for line in locked if this_platform() in line.all("platform")]


def install(locked: list[Line], prefix: Path) -> tuple[dict[str, str], int]:
    """Return the versions by name, and how many packages had to be downloaded."""
    optional.require(optional.CONDA)
    import rattler
    from rattler import exceptions

    base, records, versions = rattler.Channel(CHANNEL).base_url, [], {}
    if not for_here(locked):
        raise UnavailableError(f"its lock has no {CHANNEL} packages for {this_platform()}. Name them under `packages`")
    for line in for_here(locked):
        if not (match := PACKAGE_FILE.fullmatch(line.target)) or not re.fullmatch("[0-9a-f]{64}", line.sha256):
            raise EvenbenchError(f"the lock's line for {line.target} is damaged. Restore the lock.")
        subdir, file_name, name, version, build = match.groups()
        digest = bytes.fromhex(line.sha256)
        package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=digest)
        records.append(rattler.RepoDataRecord(package, file_name, f"{base}{line.target}", base))
        versions[f"conda:{name}"] = version
    packages = downloads() / "packages"
    fetched = sum(not (packages / re.sub(r"\.(conda|tar\.bz2)$", "", one.file_name)).exists() for one in records)
    try:
        _wait_for(rattler.install(records, prefix, packages, execute_link_scripts=False, show_progress=False))
    except exceptions.InstallerError as error:
        raise UnavailableError(f"cannot install from {CHANNEL} ({error}). Check the network and the disk") from None
    return versions, fetched
