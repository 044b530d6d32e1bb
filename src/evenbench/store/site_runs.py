"""A run on several sites, or on another machine: each site has an ordinary run under `sites/`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from evenbench.records.launches import JobStatus, Launch
from evenbench.records.stored import StoredRun
from evenbench.store.listing import MANIFEST
from evenbench.store.run_folder import RunFolder, UnreadableRunError
from evenbench.util.files import short_hash, slug, write_atomically


def site_folder(run: Path, site: str) -> Path:
    name = slug(site)
    if "/" in site:  # A cluster's nodes often differ only past a slug's end.
        name += f"-{short_hash(site)[:6]}"
    return run / "sites" / name


def launches_of(run: RunFolder, site: str) -> list[Launch]:
    """Return the site's launches in order, each with its ending if it has one."""
    ended_last = sorted(run.read_all("launches", Launch), key=lambda launch: (launch.time, launch.ending is not None))
    return list({launch.name: launch for launch in ended_last if launch.site == site}.values())


def add_launch(run: RunFolder, launch: Launch) -> None:
    name = f"{launch.name}.ended.json" if launch.ending else f"{launch.name}.json"
    write_atomically(run.path / "launches" / name, launch.model_dump_json(indent=1))


def cancel_mark(run: RunFolder, launch: Launch) -> Path:
    """Return the file that tells a command which follows the launch why its job vanishes."""
    return run.path / "launches" / f"{launch.name}.cancelled"


def site_locks(run: RunFolder, resolve: Callable[[], dict[str, str]]) -> dict[str, str]:
    path = run.path / "locks" / "sites.json"
    if not path.exists():
        write_atomically(path, json.dumps(resolve(), indent=1))
    return dict(json.loads(path.read_bytes()))


def parts_of(run: RunFolder, statuses: Mapping[str, JobStatus] | None = None) -> list[StoredRun]:
    """Return the stored run of each site.

    `statuses` say what no launch's record does, such as a lost connection.
    """
    if not run.manifest.plan.sites:
        return [run.stored()]
    parts = []
    for site in run.manifest.plan.sites:
        launches = launches_of(run, site["name"])
        part = _part(run, site["name"])
        status = (statuses or {}).get(site["name"]) or (launches[-1].ending if launches else None)
        if status and status.state != "done" and (not part.complete or status.state == "lost"):
            part.trouble = status.words or f"it was {status.state}"
            part.node_fault = status.node_fault
        part.whole = run.origin
        part.launched = launches[0].time if launches else None
        part.cluster = site.get("cluster")
        part.node = site.get("node")
        if site["kind"] == "skypilot":
            part.rented_s = sum(launch.ending.time - launch.time for launch in launches if launch.ending) or None
        parts.append(part)
    parts[0].damage += dict.fromkeys(run.damage)
    return parts


def _part(run: RunFolder, site: str) -> StoredRun:
    """Return a site's stored run, or an empty one if none has come back."""
    shown = site_folder(run.origin, site)
    damage = []
    if (site_folder(run.path, site) / MANIFEST).exists():
        try:
            folder = RunFolder(site_folder(run.path, site))
        except UnreadableRunError as error:
            damage.append(str(error))
        else:
            folder.origin = shown
            return folder.stored()
    manifest = run.manifest.model_copy(deep=True, update={"machine": {}, "git": None})
    for comparison in manifest.plan.comparisons:
        comparison.site = site
        for contender in comparison.contenders:
            contender.skip = None
    return StoredRun(shown, manifest, complete=False, trials=[], checks={}, damage=damage)
