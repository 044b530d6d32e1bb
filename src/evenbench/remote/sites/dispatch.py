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
from evenbench.records.launches import JobStatus, Launch, SiteStatus
from evenbench.records.plan import Manifest
from evenbench.remote.sites import joint
from evenbench.remote.sites.bundle import bundle_for
from evenbench.remote.sites.controller import MAX_SITES_SHOWN, SiteController, folder_name, job_for, launch_name
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.groups import JobGroup
from evenbench.remote.sites.locks import resolve_locks
from evenbench.remote.sites.variables import secret_names, variables_for
from evenbench.store.run_folder import RunFolder
from evenbench.store.site_runs import launches_by_site, site_locks
from evenbench.store.user_files import keep_files
from evenbench.study.site_config import ClusterConfig, SiteConfig, stored_site
from evenbench.system.process.descriptors import lift_file_limit
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

PUBLISH_S = 5.0


def complete_sites(run: RunFolder, progress: Progress) -> dict[str, JobStatus]:
    """Run each site to its end, and return how each ended. One that fails leaves the others running."""
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()

    def log(name: str, text: str) -> None:
        lines.put(f"{name}: {redactor.redact(text)}")

    controllers = _controllers(run, (), log)
    for controller in controllers:
        controller.allow_launches()
        if _needs_a_launch(controller.launches):  # Say which secret is missing before anything is launched.
            variables_for(secret_names(run.manifest, run.path, controller.site), controller.site)
    locks = site_locks(run, lambda: resolve_locks(run.manifest.plan, progress))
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
        site = controller.site
        failed_nodes: set[str] = set()
        if isinstance(site, ClusterConfig) and site.is_joint:
            failed_nodes = joint.failed_nodes(run, site, {other.site.name: other.status for other in controllers})
        controller.run_to_end(locks, failed_nodes)
        is_news = controller.status.state != "done" or not controller.is_one_of_many
        if is_news and not controller.detach.is_set():
            log(site.name, f"{controller.status.state}: {controller.status.words}".removesuffix(": "))

    try:
        # A job on all of a cluster's nodes would compete for them with the jobs on each.
        later = [controller for controller in controllers if _is_joint(controller.site)]
        _on_each([controller for controller in controllers if controller not in later], run_to_end, refresh)
        _on_each(later, run_to_end, refresh)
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
    for controller in controllers:
        controller.forbid_launches()
    _on_each(controllers, SiteController.cancel)
    run.publish()
    return [controller.site_status(poll=False) for controller in controllers]


def scripts(manifest: Manifest) -> dict[str, str]:
    """Return what each site's scheduler would be given. Of a cluster's many nodes, the first stands for all."""
    found = {}
    groups = _groups(manifest)
    shown = set()
    with tempfile.TemporaryDirectory(prefix="evenbench-") as scratch:
        copies = Path(scratch)
        keep_files(manifest, copies)
        for site in map(stored_site, manifest.plan.sites):
            group = groups.get(site.name)
            if group and group.size > MAX_SITES_SHOWN and group in shown:
                continue
            shown.add(group)
            job = job_for(site, launch_name(manifest, site, 1), copies, group=group)
            try:
                found[site.name] = job.script(bundle_for(manifest, copies, site, job.folder, {}))
            except SiteError as error:
                raise InputError(f"{site.name}: {error}.") from None
    return found


def _needs_a_launch(launches: list[Launch]) -> bool:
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


def _groups(manifest: Manifest) -> dict[str, JobGroup]:
    """Return the group of each site that is a node of a cluster."""
    peers = [site for site in map(stored_site, manifest.plan.sites) if isinstance(site, ClusterConfig) and site.is_peer]
    sizes = Counter(str(site.cluster) for site in peers)
    groups = {cluster: JobGroup(f"{folder_name(manifest, cluster)}-nodes", size) for cluster, size in sizes.items()}
    return {site.name: groups[str(site.cluster)] for site in peers}


def _controllers(
    run: RunFolder, names: Sequence[str], log: Callable[[str, str], None] = lambda *_: None
) -> list[SiteController]:
    run.check_is_writable()
    sites = {site.name: site for site in map(stored_site, run.manifest.plan.sites)}
    for name in names:
        if name not in sites:
            raise InputError(f"--site: the run has no site {name!r}. {suggest(name, sites)}")
    launches = launches_by_site(run)
    groups = _groups(run.manifest)
    chosen = dict.fromkeys(names) or sites
    return [SiteController(run, sites[name], launches[name], groups.get(name), partial(log, name)) for name in chosen]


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
