"""Run all of a run's sites at the same time."""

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
from evenbench.remote.sites.bundle import bundle_for
from evenbench.remote.sites.controller import SiteController, job_for, launch_name
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.locks import resolve_locks
from evenbench.remote.sites.variables import secret_names, variables_for
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import launches_of, site_locks
from evenbench.store.user_files import keep_files
from evenbench.study.site_config import ClusterConfig, SiteConfig, stored_site
from evenbench.system.process.descriptors import lift_file_limit
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

PUBLISH_S = 5.0
MAX_SITES_SHOWN = 6


def complete_sites(run: RunFolder, progress: Progress) -> dict[str, JobStatus]:
    """Run each site to its end, and return how each ended. One that fails leaves the others running."""
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def log(name: str, text: str) -> None:
        lines.put(f"{name}: {redactor.redact(text)}")

    sites = list(map(stored_site, run.manifest.plan.sites))
    for site in sites:  # Say which secret is missing before anything is launched.
        if _needs_a_launch(run, site.name):
            variables_for(secret_names(run.manifest, run.path, site), site)
    locks = site_locks(run, lambda: resolve_locks(run.manifest.plan, progress))
    controllers = [SiteController(run, site, partial(log, site.name)) for site in sites]
    published = time.monotonic()

    def refresh() -> None:
        nonlocal published
        while not lines.empty():
            progress.line(lines.get())
        progress.status(_summary(controllers))
        if time.monotonic() - published > PUBLISH_S:
            run.publish_if_possible()
            published = time.monotonic()

    def run_to_end(controller: SiteController) -> None:
        controller.run_to_end(locks)
        if not controller.detach.is_set():
            log(controller.site.name, f"{controller.status.state}: {controller.status.words}".removesuffix(": "))

    try:
        # A job on all of a cluster's nodes would compete for them with the jobs on each.
        joint = [controller for controller in controllers if _is_joint(controller.site)]
        _on_each([controller for controller in controllers if controller not in joint], run_to_end, refresh)
        if not any(controller.was_cancelled for controller in controllers):
            _on_each(joint, run_to_end, refresh)
    finally:
        for controller in controllers:
            controller.detach.set()
    return {controller.site.name: controller.status for controller in controllers}


def statuses(run: RunFolder) -> list[SiteStatus]:
    found: dict[SiteController, SiteStatus] = {}

    def poll(controller: SiteController) -> None:
        found[controller] = controller.site_status()

    controllers = _controllers(run, ())
    _on_each(controllers, poll)
    run.publish()
    return [found[controller] for controller in controllers]


def cancel(run: RunFolder, names: Sequence[str]) -> list[SiteStatus]:
    controllers = _controllers(run, names)
    _on_each(controllers, SiteController.cancel)
    run.publish()
    return [controller.site_status(poll=False) for controller in controllers]


def scripts(manifest: Manifest) -> dict[str, str]:
    """Return what each site's scheduler would be given."""
    found = {}
    with tempfile.TemporaryDirectory(prefix="evenbench-") as scratch:
        copies = Path(scratch)
        keep_files(manifest, copies)
        for site in map(stored_site, manifest.plan.sites):
            job = job_for(site, launch_name(manifest, site, 1), copies)
            try:
                found[site.name] = job.script(bundle_for(manifest, copies, site, job.folder, {}))
            except SiteError as error:
                raise InputError(f"{site.name}: {error}.") from None
    return found


def _needs_a_launch(run: RunFolder, site: str) -> bool:
    launches = launches_of(run, site)
    if not launches:
        return True
    ending = launches[-1].ending
    return ending is not None and ending.state != "done"


def _is_joint(site: SiteConfig) -> bool:
    return isinstance(site, ClusterConfig) and site.is_joint


def _summary(controllers: list[SiteController]) -> str:
    """Say in one line what each site is doing or, if there are many, how many are in each state."""
    statuses = {controller.site.name: controller.status for controller in controllers}
    if len(statuses) > MAX_SITES_SHOWN:
        counts = Counter(status.state for status in statuses.values())
        return " · ".join(f"{count} {state}" for state, count in counts.items())
    return " · ".join(f"{name}: {status.words or status.state}" for name, status in statuses.items())


def _controllers(run: RunFolder, names: Sequence[str]) -> list[SiteController]:
    run.check_is_writable()
    sites = {site.name: site for site in map(stored_site, run.manifest.plan.sites)}
    for name in names:
        if name not in sites:
            raise InputError(f"--site: the run has no site {name!r}. {suggest(name, sites)}")
    return [SiteController(run, sites[name]) for name in dict.fromkeys(names) or sites]


def _on_each(
    controllers: list[SiteController], act: Callable[[SiteController], None], refresh: Callable[[], None] = lambda: None
) -> None:
    """Call `act` for each site in a thread of its own, and `refresh` in this one until all have returned."""
    errors: list[Exception] = []
    lift_file_limit()

    def guarded(controller: SiteController) -> None:
        try:
            act(controller)
        except Exception as error:  # Raised below, once the other sites have had their turn.
            errors.append(error)

    # Daemons, so that Ctrl-C need not wait for a slow site.
    threads = [threading.Thread(target=guarded, args=[controller], daemon=True) for controller in controllers]
    for thread in threads:
        thread.start()
    for thread in threads:
        while thread.is_alive():
            refresh()
            thread.join(0.2)
    refresh()
    if errors:
        raise errors[0]
