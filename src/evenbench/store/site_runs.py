"""A run on several sites, or on another machine: each site has an ordinary run under `sites/`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path

from evenbench.records.launches import JobStatus, Launch
from evenbench.records.stored import StoredRun
from evenbench.store.run_folder import MANIFEST, RunFolder, UnreadableRunError
from evenbench.util.files import short_hash, slug, write_atomically


def site_folder(run: Path, site: str) -> Path:
    """A cluster's nodes often differ only past a slug's end."""
    return run / "sites" / (slug(site) + f"-{short_hash(site)[:6]}" * ("/" in site))


def launches_of(run: RunFolder, site: str) -> list[Launch]:
    ended_last = sorted(run.read_all("launches", Launch), key=lambda launch: (launch.time, launch.ending is not None))
    return list({launch.name: launch for launch in ended_last if launch.site == site}.values())


def add_launch(run: RunFolder, launch: Launch) -> None:
    name = f"{launch.name}{'.ended' * bool(launch.ending)}.json"
    write_atomically(run.path / "launches" / name, launch.model_dump_json(indent=1))


def cancel_mark(run: RunFolder, launch: Launch) -> Path:
    """Tells a command that follows the launch why its job vanishes."""
    return run.path / "launches" / f"{launch.name}.cancelled"


def site_locks(run: RunFolder, resolve: Callable[[], dict[str, str]]) -> dict[str, str]:
    if not (path := run.path / "locks" / "sites.json").exists():
        write_atomically(path, json.dumps(resolve(), indent=1))
    return dict(json.loads(path.read_bytes()))


def parts_of(run: RunFolder, standings: Mapping[str, JobStatus] | None = None) -> list[StoredRun]:
    """Return one for each site. `standings` say what no launch's record does, such as a lost connection."""
    if not run.manifest.plan.sites:
        return [run.stored()]
    parts = []
    for site in run.manifest.plan.sites:
        launches, part = launches_of(run, site["name"]), _part(run, site["name"])
        standing = (standings or {}).get(site["name"]) or (launches[-1].ending if launches else None)
        if standing and standing.state != "done" and (not part.complete or standing.state == "lost"):
            part.trouble = standing.words or f"it was {standing.state}"
        part.whole, part.launched = run.origin, launches[0].time if launches else None
        part.cluster, part.node = site.get("cluster"), site.get("node")
        if site["kind"] == "skypilot":
            part.rented_s = sum(one.ending.time - one.time for one in launches if one.ending) or None
        parts.append(part)
    parts[0].damage += dict.fromkeys(run.damage)
    return parts


def _part(run: RunFolder, site: str) -> StoredRun:
    shown, damage = site_folder(run.origin, site), []
    if (site_folder(run.path, site) / MANIFEST).exists():
        try:
            own = RunFolder(site_folder(run.path, site))
        except UnreadableRunError as error:
            damage.append(str(error))
        else:
            own.origin = shown
            return own.stored()
    manifest = run.manifest.model_copy(deep=True, update={"machine": {}, "git": None})
    for comparison in manifest.plan.comparisons:
        comparison.site = site
        for contender in comparison.contenders:
            contender.skip = None
    return StoredRun(shown, manifest, complete=False, trials=[], checks={}, damage=damage)
