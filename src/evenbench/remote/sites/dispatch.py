"""Runs all of a run's sites at the same time."""

from __future__ import annotations

import queue
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from evenbench.errors import InputError, suggest
from evenbench.records.launches import JobStatus, SiteStatus
from evenbench.records.plan import Manifest
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.outpost import Outpost, job_for, launch_name
from evenbench.remote.sites.shipment import resolve_locks, secret_names, shipment_for, variables_for
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import launches_of, site_locks
from evenbench.store.user_files import keep_files
from evenbench.study.site_config import ClusterConfig, stored_site
from evenbench.system.process.descriptors import lift_file_limit
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

PUBLISH_S = 5.0
MOST_SHOWN = 6


def complete_sites(run: RunFolder, progress: Progress) -> dict[str, JobStatus]:
    """Return how each site ended. One that fails leaves the others running."""
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def tell(name: str, text: str) -> None:
        lines.put(f"{name}: {redactor.redact(text)}")

    sites = list(map(stored_site, run.manifest.plan.sites))
    for site in sites:  # Says which secret is missing before anything is launched.
        if not (launches := launches_of(run, site.name)) or (
            launches[-1].ending and launches[-1].ending.state != "done"
        ):
            variables_for(secret_names(run.manifest, run.path, site), site)
    locks = site_locks(run, lambda: resolve_locks(run.manifest.plan, progress))
    outposts = [Outpost(run, site, partial(tell, site.name)) for site in sites]
    published = time.monotonic()

    def attend() -> None:
        nonlocal published
        while not lines.empty():
            progress.line(lines.get())
        said = [f"{one.site.name}: {one.standing.words or one.standing.state}" for one in outposts]
        if len(outposts) > MOST_SHOWN:
            said = [f"{count} {state}" for state, count in Counter(one.standing.state for one in outposts).items()]
        progress.status(" · ".join(said))
        if time.monotonic() - published > PUBLISH_S:
            run.publish_if_possible()
            published = time.monotonic()

    def see_through(outpost: Outpost) -> None:
        outpost.see_through(locks)
        if not outpost.detach.is_set():
            tell(outpost.site.name, f"{outpost.standing.state}: {outpost.standing.words}".removesuffix(": "))

    try:
        # A job on all of a cluster's nodes would compete for them with the jobs on each.
        joint = [one for one in outposts if isinstance(one.site, ClusterConfig) and one.site.is_joint]
        _on_each([one for one in outposts if one not in joint], see_through, attend)
        _on_each([one for one in joint if not any(other.was_cancelled for other in outposts)], see_through, attend)
    finally:
        for outpost in outposts:
            outpost.detach.set()
    return {outpost.site.name: outpost.standing for outpost in outposts}


def statuses(run: RunFolder) -> list[SiteStatus]:
    found: dict[Outpost, SiteStatus] = {}
    _on_each(outposts := _outposts(run, ()), lambda outpost: found.update({outpost: outpost.status()}))
    run.publish()
    return [found[outpost] for outpost in outposts]


def cancel(run: RunFolder, names: Sequence[str]) -> list[SiteStatus]:
    _on_each(outposts := _outposts(run, names), Outpost.cancel)
    run.publish()
    return [outpost.status(look=False) for outpost in outposts]


def scripts(manifest: Manifest) -> dict[str, str]:
    """Return what each site's engine would be given."""
    found = {}
    with tempfile.TemporaryDirectory(prefix="evenbench-") as scratch:
        keep_files(manifest, copies := Path(scratch))
        for site in map(stored_site, manifest.plan.sites):
            job = job_for(site, launch_name(manifest, site, 1), copies)
            try:
                found[site.name] = job.script(shipment_for(manifest, copies, site, job.folder, {}))
            except SiteError as error:
                raise InputError(f"{site.name}: {error}.") from None
    return found


def _outposts(run: RunFolder, names: Sequence[str]) -> list[Outpost]:
    run.check_is_writable()
    sites = {site.name: site for site in map(stored_site, run.manifest.plan.sites)}
    for name in set(names) - sites.keys():
        raise InputError(f"--site: the run has no site {name!r}. {suggest(name, sites)}")
    return [Outpost(run, sites[name]) for name in dict.fromkeys(names) or sites]


def _on_each(
    outposts: list[Outpost], act: Callable[[Outpost], None], attend: Callable[[], None] = lambda: None
) -> None:
    errors: list[Exception] = []
    lift_file_limit()

    def guarded(outpost: Outpost) -> None:
        try:
            act(outpost)
        except Exception as error:  # Raised below, once the other sites have had their turn.
            errors.append(error)

    # Daemons, so that Ctrl-C need not wait for a slow site.
    threads = [threading.Thread(target=guarded, args=[outpost], daemon=True) for outpost in outposts]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            attend()
            thread.join(0.2)
    attend()
    for error in errors:
        raise error
