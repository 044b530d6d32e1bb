"""A run on several sites, or on another machine: each site has an ordinary run under `sites/`."""

from __future__ import annotations

import copy
import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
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


def launches_by_site(run: RunFolder) -> defaultdict[str, list[Launch]]:
    """Return each site's launches in order, each with its ending if it has one."""
    ended_last = sorted(run.read_all("launches", Launch), key=lambda launch: (launch.time, launch.ending is not None))
    found = defaultdict(list)
    for launch in {launch.name: launch for launch in ended_last}.values():
        found[launch.site].append(launch)
    return found


def note_seen_up(inbox: Path, launch: str) -> None:
    """Note that a rented cluster is up now. It is billed at least until then, whatever its cap."""
    write_atomically(inbox / f".{launch}.up", str(time.time()))


def last_seen_up(inbox: Path, launch: Launch) -> float:
    with suppress(OSError, ValueError):
        return float((inbox / f".{launch.name}.up").read_bytes())
    return launch.time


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
    all_launches = launches_by_site(run)
    for site in run.manifest.plan.sites:
        launches = all_launches[site["name"]]
        part = _part(run, site["name"])
        status = (statuses or {}).get(site["name"]) or (launches[-1].ending if launches else None)
        if status and status.state != "done" and (not part.complete or status.state == "lost"):
            part.trouble = status.words or f"it was {status.state}"
            part.node_fault = status.node_fault
        part.whole = run.origin
        part.launched = launches[0].time if launches else None
        part.left_out = launches[-1].left_out if launches else []
        part.cluster = site.get("cluster")
        part.node = site.get("node")
        if site["kind"] == "skypilot":
            part.rented_s = sum(_rented_s(run, launch) for launch in launches) or None
        parts.append(part)
    parts[0].damage += dict.fromkeys(run.damage)
    return parts


def _rented_s(run: RunFolder, launch: Launch) -> float:
    """A cluster that could not be taken down counts until it was last seen."""
    until = launch.ending.time if launch.ending else last_seen_up(site_folder(run.path, launch.site), launch)
    return until - launch.time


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
    # The rest is shared, since a plan may list hundreds of sites.
    plan = run.manifest.plan.model_copy(update={"comparisons": copy.deepcopy(run.manifest.plan.comparisons)})
    manifest = run.manifest.model_copy(update={"plan": plan, "machine": {}, "git": None})
    for comparison in plan.comparisons:
        comparison.site = site
        for contender in comparison.contenders:
            contender.skip = None
    return StoredRun(shown, manifest, complete=False, trials=[], checks={}, damage=damage)
