"""Packages of conda-forge, locked and installed by py-rattler, so that users need no conda."""

from __future__ import annotations

import asyncio
import re
from pathlib import Path

from evenbench import cache
from evenbench.envs.lines import PLATFORMS, Line, this_platform
from evenbench.errors import EvenbenchError, UnavailableError
from evenbench.progress import Progress

CHANNEL = "conda-forge"
PACKAGE_FILE = re.compile(r"([\w-]+)/(([\w.+-]+)-([\w.+!]+)-([\w.+]+)\.(?:conda|tar\.bz2))")
#: What a lock for all platforms takes each system to offer.
OLDEST_SYSTEMS = {"linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"}, "osx": {"__unix": "0", "__osx": "13"}}


def downloads() -> Path:
    return cache.home() / "conda"


def resolve(wanted: list[Line], universal: bool, progress: Progress) -> list[str]:
    """A universal lock leaves out the other platforms for which the channel has no solution."""
    import rattler
    from rattler import exceptions

    specs, lock = [line.target for line in wanted], []
    for platform in PLATFORMS if universal else [this_platform()]:
        system = [
            rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
            for name, version in OLDEST_SYSTEMS[platform.partition("-")[0]].items()
        ]
        progress.status(f"Locking {', '.join(specs)} for {platform}")
        try:
            solving = rattler.solve(
                [CHANNEL],
                specs,
                rattler.Gateway(cache_dir=downloads() / "index"),
                [rattler.Subdir(platform), rattler.Subdir("noarch")],
                virtual_packages=system if universal else rattler.VirtualPackage.detect(),
            )
            records = asyncio.run(solving)
        except exceptions.GatewayError as error:
            raise UnavailableError(f"{CHANNEL} can't be reached ({error}). Check the network") from None
        except (exceptions.SolverError, exceptions.InvalidMatchSpecError) as error:
            if platform == this_platform():
                raise EvenbenchError(f"cannot lock {', '.join(specs)}: {' '.join(str(error).split())}") from None
            progress.warn(f"{CHANNEL} has no {', '.join(specs)} for {platform}, so the lock leaves that out.")
            continue
        lock += sorted(
            f"conda:{one.subdir}/{one.file_name} --platform={platform} --hash=sha256:{(one.sha256 or b'').hex()}"
            for one in records
        )
    return lock


def for_here(locked: list[Line]) -> list[Line]:
    return [line for line in locked if this_platform() in line.all("platform")]


def install(locked: list[Line], prefix: Path) -> tuple[dict[str, str], int]:
    """Return the versions by name, and how many packages had to be downloaded."""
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
        asyncio.run(rattler.install(records, prefix, packages, execute_link_scripts=False, show_progress=False))
    except exceptions.InstallerError as error:
        raise UnavailableError(f"cannot install from {CHANNEL} ({error}). Check the network and the disk") from None
    return versions, fetched
