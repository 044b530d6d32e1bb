"""What a user is shown, and must agree to, before a launch that is paid for or large."""

from __future__ import annotations

import re
from collections import defaultdict

from evenbench.errors import EvenbenchError, InputError
from evenbench.pipeline.schedule import budget_of
from evenbench.prices import catalog
from evenbench.records.launches import Launch
from evenbench.records.plan import Plan
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.nodes import nodes_of
from evenbench.remote.sites.spending import cap_usd, deadline, durations_s
from evenbench.study.site_config import ClusterConfig, SiteConfig, SkyPilotConfig, SlurmConfig, stored_site
from evenbench.util.units import count_of, format_hourly, format_seconds, format_usd

#: A launch is large above any of these.
MAX_GPUS = 8
MAX_NODES = 4
MAX_GPU_HOURS = 24
#: A machine that ssh reaches is paid for whether it works or not. Its `price` counts only above this.
MAX_USD = 10
#: A whole node is taken to have this many, until its cluster says otherwise.
USUAL_GPUS = 8


def offers(plan: Plan) -> list[str]:
    """Say what each paid or large site will take. The sites that `each_node` made of a cluster count as one."""
    by_cluster: dict[str, list[SiteConfig]] = defaultdict(list)
    for site in map(stored_site, plan.sites):
        if site.kind != "local":
            by_cluster[getattr(site, "cluster", None) or site.name].append(site)
    lines = []
    for name, sites in by_cluster.items():
        first = sites[0]
        line = _rented(plan, first) if isinstance(first, SkyPilotConfig) else _allocated(plan, sites)
        if line:
            lines.append(f"{name}: {line}")
    return lines


def _rented(plan: Plan, site: SkyPilotConfig) -> str:
    try:
        limit_s = deadline(plan, site, [Launch(site=site.name, name="", time=0)])
    except SiteError as error:
        raise InputError(f"{error}.") from None
    _check_durations_fit(plan, site, limit_s, "max_usd")
    price = plan.prices[site.name]
    cap = cap_usd(plan, site)
    hours = cap / price.usd_per_hour
    gpus = site.nodes * _gpus_of_instance(site, is_in_catalog=bool(price.offer))
    amount = f"{_figure(gpus * hours)} GPU-hours" if gpus else f"{_figure(site.nodes * hours)} node-hours"
    spot = ", spot" if site.spot else ""
    return (
        f"{site.nodes} × {site.cloud} {site.instance}{spot} in {site.region or 'any region'}, at "
        f"{format_hourly(price.usd_per_hour)} an hour ({price.source}; {price.date}), "
        f"and at most {format_usd(cap)} in all, which is {amount}. Disks and traffic are extra."
    )


def _gpus_of_instance(site: SkyPilotConfig, is_in_catalog: bool) -> float:
    """Return 0 where no list has the instance."""
    if site.accelerator and not site.accelerator.lower().startswith("tpu"):
        count = site.accelerator.partition(":")[2]
        return int(count) if count.isdecimal() else 1
    cloud = site.cloud.lower()
    in_name = re.search(r"-(\d+)g$", site.instance)
    if cloud == "gcp" and in_name:
        return int(in_name[1])
    rows = [*catalog.shipped(cloud), *(catalog.published(cloud) if is_in_catalog else [])]
    return max((row.accelerators or 0 for row in rows if row.instance == site.instance), default=0)


def _allocated(plan: Plan, sites: list[SiteConfig]) -> str | None:
    """Describe what a cluster or a machine is asked for, unless it is small and free."""
    first = sites[0]
    limit_s = getattr(first, "time", None)
    _check_durations_fit(plan, first, limit_s, "time")
    seconds = {site.name: limit_s or budget_of(plan) + durations_s(plan, site) for site in sites}
    node_hours = sum(site.node_count * seconds[site.name] for site in sites) / 3600
    # The job on all nodes follows those on each.
    nodes = sum(site.node_count for site in sites if len(sites) == 1 or getattr(site, "node", None))
    usd = sum(plan.prices[site.name].usd(seconds[site.name]) for site in sites if site.name in plan.prices)
    is_paid = usd > 0 if isinstance(first, ClusterConfig) else usd > MAX_USD

    def must_ask(gpus_per_node: int) -> bool:
        has_many_gpus = nodes * gpus_per_node > MAX_GPUS or node_hours * gpus_per_node > MAX_GPU_HOURS
        return is_paid or nodes > MAX_NODES or has_many_gpus

    gpus: int | None = first.gpu_count
    if isinstance(first, SlurmConfig) and not first.has_gpus and not first.cpus:
        # It takes whole nodes. Their GPUs are looked up only where they decide whether to ask.
        gpus = _gpus_of_whole_node(first) if must_ask(USUAL_GPUS) and not must_ask(0) else None
    if not must_ask(USUAL_GPUS if gpus is None else gpus):
        return None
    size = count_of(nodes, "node")
    amount = f"{_figure(node_hours)} node-hours"
    if gpus:
        size = f"{count_of(nodes * gpus, 'GPU')} on {size}"
        amount = f"{_figure(node_hours * gpus)} GPU-hours"
    elif gpus is None:
        size += ", with any GPUs there"
    if usd:
        amount += f" ({format_usd(usd)})"
    jobs = ", on each node and then on all" if any(getattr(site, "is_joint", False) for site in sites) else ""
    if limit_s:
        return f"{size}, for at most {amount} in its time limit of {format_seconds(limit_s)}{jobs}."
    lasting_s = durations_s(plan, first)
    durations = f" and {format_seconds(lasting_s)} of `duration`" if lasting_s else ""
    advice = " Give the site a `time` to limit that." if isinstance(first, ClusterConfig) else ""
    return (
        f"{size}, for {amount} if it uses its budget of {format_seconds(budget_of(plan))}{durations}{jobs}. "
        f"Set-up, and rounds that must be finished, come on top.{advice}"
    )


def _gpus_of_whole_node(site: SlurmConfig) -> int | None:
    """Return the most that any of its nodes has, or None if the cluster does not say."""
    try:
        nodes = nodes_of(site)
    except EvenbenchError:
        return None
    return max((node.gpus for node in nodes if site.is_peer or site.node in (None, node.name)), default=0)


def _check_durations_fit(plan: Plan, site: SiteConfig, limit_s: float | None, key: str) -> None:
    needed_s = durations_s(plan, site)
    if limit_s and limit_s <= needed_s:
        name = getattr(site, "cluster", None) or site.name
        raise InputError(
            f"{name}: its `{key}` would end the job after {format_seconds(limit_s)}, and the workloads' `duration` "
            f"alone takes {format_seconds(needed_s)}. Raise `{key}`, or shorten the duration."
        )


def _figure(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"
