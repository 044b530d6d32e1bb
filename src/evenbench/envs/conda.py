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
from evenbench.envs.lines import PLATFORMS, PackageLine, this_platform
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.system import machine
from evenbench.system.nvml import visible_gpus
from evenbench.util import cache
from evenbench.util.progress import Countdown, Progress

CHANNEL = "conda-forge"
PACKAGE_FILE = re.compile(r"([\w-]+)/(([\w.+-]+)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2))")
#: What a lock for all platforms takes each system to offer.
OLDEST_SYSTEMS = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28", "__cuda": "12"},
    "osx": {"__unix": "0", "__osx": "13"},
}
Result = TypeVar("Result")


def downloads() -> Path:
    return cache.home() / "conda"


def resolve(wanted: list[PackageLine], universal: bool, progress: Progress) -> list[str]:
    """Return the lines of a lock, for this platform or for all.

    A universal lock leaves out the other platforms for which the channel has no solution.
    """
    optional.require(optional.CONDA)
    from rattler import exceptions

    names = ", ".join(line.target for line in wanted)
    platforms = list(PLATFORMS) if universal else [this_platform()]
    lock = []
    for platform in platforms:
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
        lock += sorted(_lock_line(record, platform) for record in records)
    return lock


def _lock_line(record: Any, platform: str) -> str:
    digest = (record.sha256 or b"").hex()
    return f"conda:{record.subdir}/{record.file_name} --platform={platform} --hash=sha256:{digest}"


async def _solve(wanted: list[PackageLine], platform: str, universal: bool) -> list[Any]:
    import rattler

    gateway = rattler.Gateway(cache_dir=downloads() / "index")
    subdirs = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    without_deps = []
    for spec in (line.target for line in wanted if line.has_no_deps):
        matches = itertools.chain(*await gateway.query([CHANNEL], subdirs, [spec], recursive=False))
        newest = max(matches, key=lambda record: (record.version, record.build_number), default=None)
        if not newest:
            raise LookupError(f"no package matches {spec}")
        without_deps.append(newest)
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in OLDEST_SYSTEMS[platform.partition("-")[0]].items()
    ]
    specs = [line.target for line in wanted if not line.has_no_deps]
    # A login node installs for GPUs that it does not have.
    is_for_elsewhere = universal or ("cuda" in machine.devices() and not visible_gpus())
    offered = system if is_for_elsewhere else rattler.VirtualPackage.detect()
    return [*without_deps, *await rattler.solve([CHANNEL], specs, gateway, subdirs, virtual_packages=offered)]


def _wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(work)
    with ThreadPoolExecutor(1) as pool:  # A notebook's thread already runs a loop.
        return pool.submit(asyncio.run, work).result()


def for_this_platform(locked: list[PackageLine]) -> list[PackageLine]:
    return [line for line in locked if this_platform() in line.values_of("platform")]


def install(locked: list[PackageLine], prefix: Path, progress: Progress) -> tuple[dict[str, str], int]:
    """Install into a prefix, and return the versions by name and how many packages had to be downloaded."""
    optional.require(optional.CONDA)
    import rattler
    from rattler import exceptions

    base = rattler.Channel(CHANNEL).base_url
    records = []
    versions = {}
    if not for_this_platform(locked):
        raise UnavailableError(f"its lock has no {CHANNEL} packages for {this_platform()}. Name them under `packages`")
    for line in for_this_platform(locked):
        match = PACKAGE_FILE.fullmatch(line.target)
        if not match or not re.fullmatch("[0-9a-f]{64}", line.sha256):
            raise EvenbenchError(f"the lock's line for {line.target} is damaged. Restore the lock.")
        subdir, file_name, name, version, build = match.groups()
        digest = bytes.fromhex(line.sha256)
        package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=digest)
        records.append(rattler.RepoDataRecord(package, file_name, f"{base}{line.target}", base))
        versions[f"conda:{name}"] = version
    packages = downloads() / "packages"
    unpacked = [packages / re.sub(r"\.(conda|tar\.bz2)$", "", record.file_name) for record in records]
    fetched = sum(not folder.exists() for folder in unpacked)
    work = rattler.install(records, prefix, packages, execute_link_scripts=False, show_progress=False)
    try:
        _wait_for(_showing_progress(work, unpacked, progress))
    except exceptions.InstallerError as error:
        raise UnavailableError(f"cannot install from {CHANNEL} ({error}). Check the network and the disk") from None
    return versions, fetched


async def _showing_progress(work: Coroutine[Any, Any, None], unpacked: list[Path], progress: Progress) -> None:
    task = asyncio.ensure_future(work)
    countdown = Countdown()
    while not task.done():
        done = sum(folder.exists() for folder in unpacked)
        progress.status(f"Installing from {CHANNEL}: {done} of {len(unpacked)}{countdown.left(done / len(unpacked))}")
        await asyncio.wait([task], timeout=0.25)
    task.result()
