"""The job on all of a cluster's nodes together, which follows the jobs on each and leaves out the nodes that failed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from evenbench.records.launches import JobStatus, Launch
from evenbench.records.plan import Manifest
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.job import SiteJob
from evenbench.store.run_folder import RunFolder, UnreadableRunError
from evenbench.store.site_runs import site_folder
from evenbench.study.site_config import ClusterConfig
from evenbench.util.words import first_few

MAX_NAMED = 8


def failed_nodes(run: RunFolder, site: ClusterConfig, statuses: Mapping[str, JobStatus]) -> set[str]:
    """Name the nodes whose own job did not run to its end, or failed a contender that another node ran."""
    failures: dict[str, set[tuple[str, str]]] = {}
    unfinished = set()
    for name, node in _nodes(run, site).items():
        try:
            if statuses[name].state == "done":
                trials = RunFolder(site_folder(run.path, name)).trials
                failed = [trial for trial in trials if trial.failure and not trial.unavailable]
                failures[node] = {(trial.comparison, trial.contender) for trial in failed}
            else:
                unfinished.add(node)
        except UnreadableRunError:
            unfinished.add(node)
    everywhere = set.intersection(*failures.values()) if failures else set()
    return unfinished | {node for node, failed in failures.items() if failed - everywhere}


def unusable_nodes(run: RunFolder, site: ClusterConfig, job: SiteJob[Any]) -> set[str]:
    """Name the nodes that take no job now, such as one that went down after its own."""
    try:
        usable = {node.name for node in job.nodes() if not node.problem}
    except SiteError:  # The launch will wait for the site, or say why it can't be reached.
        return set()
    finally:
        job.close()
    return set(_nodes(run, site).values()) - usable


def node_count(run: RunFolder, site: ClusterConfig, earlier: list[Launch], failed: Collection[str]) -> int:
    """Return on how many nodes to launch.

    Trials on different numbers of nodes don't mix. An earlier launch's are continued if enough nodes are left, and
    are otherwise set aside, in a folder beside the site's.
    """
    count = min(site.nodes, len(_nodes(run, site)) - len(failed))
    inbox = site_folder(run.path, site.name)
    launched = [launch for launch in earlier if launch.nodes and launch.nodes > 1]
    if not launched or not any(inbox.glob("*.json")) or count < 2:
        return count
    before = launched[-1].nodes or count
    if before > count:
        inbox.rename(inbox.with_name(f"{inbox.name}.{launched[-1].name}"))
    return min(before, count)


def as_launched(site: ClusterConfig, launch: Launch) -> ClusterConfig:
    if launch.nodes is None:
        return site
    return site.model_copy(update={"nodes": launch.nodes, "exclude": [*site.exclude, *launch.left_out]})


def priced_for(manifest: Manifest, site: ClusterConfig, nodes: int) -> Manifest:
    """Return the manifest with the price of the nodes that are left."""
    prices = dict(manifest.plan.prices)
    if price := prices.get(site.name):
        prices[site.name] = price.model_copy(update={"usd_per_hour": price.usd_per_hour * nodes / site.nodes})
    return manifest.model_copy(update={"plan": manifest.plan.model_copy(update={"prices": prices})})


def named(nodes: list[str]) -> str:
    return first_few(nodes, MAX_NAMED)


def _nodes(run: RunFolder, site: ClusterConfig) -> dict[str, str]:
    """Return the cluster's nodes, by the names of their sites."""
    sites = run.manifest.plan.sites
    return {peer["name"]: peer["node"] for peer in sites if peer.get("cluster") == site.cluster and peer["node"]}
