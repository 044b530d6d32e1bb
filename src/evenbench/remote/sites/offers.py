"""What a user is shown, and must agree to, before a launch that is paid for or large."""

from __future__ import annotations

import re
from collections import defaultdict

from evenbench.errors import InputError
from evenbench.pipeline.schedule import budget_of
from evenbench.prices import catalog
from evenbench.records.launches import Launch
from evenbench.records.plan import Plan
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.spending import cap_usd, deadline
from evenbench.study.site_config import ClusterConfig, SiteConfig, SkyPilotConfig, stored_site
from evenbench.util.units import count_of, format_seconds, format_usd

#: A launch is large above any of these.
MAX_GPUS = 8
MAX_NODES = 4
MAX_GPU_HOURS = 24
#: A machine that ssh reaches is paid for whether it works or not. Its `price` counts only above this.
MAX_USD = 10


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
        deadline(plan, site, [Launch(site=site.name, name="", time=0)])
    except SiteError as error:
        raise InputError(f"{error}.") from None
    price = plan.prices[site.name]
    cap = cap_usd(plan, site)
    hours = cap / price.usd_per_hour
    gpus = site.nodes * _gpus_of_instance(site, is_in_catalog=bool(price.offer))
    amount = f"{_figure(gpus * hours)} GPU-hours" if gpus else f"{_figure(site.nodes * hours)} node-hours"
    spot = ", spot" if site.spot else ""
    return (
        f"{site.nodes} × {site.cloud} {site.instance}{spot} in {site.region or 'any region'}, at "
        f"${price.usd_per_hour:g} an hour ({price.source}; {price.date}), and at most {format_usd(cap)} in all, "
        f"which is {amount}. Disks and traffic are extra."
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
    seconds = limit_s or budget_of(plan)
    node_hours = sum(site.node_count for site in sites) * seconds / 3600
    gpu_hours = node_hours * first.gpu_count
    # The job on all nodes follows those on each.
    nodes = sum(site.node_count for site in sites if len(sites) == 1 or getattr(site, "node", None))
    gpus = nodes * first.gpu_count
    usd = sum(plan.prices[site.name].usd(seconds) for site in sites if site.name in plan.prices)
    is_paid = usd > 0 if isinstance(first, ClusterConfig) else usd > MAX_USD
    if not (is_paid or gpus > MAX_GPUS or nodes > MAX_NODES or gpu_hours > MAX_GPU_HOURS):
        return None
    size = f"{count_of(gpus, 'GPU')} on {count_of(nodes, 'node')}" if gpus else count_of(nodes, "node")
    amount = f"{_figure(gpu_hours)} GPU-hours" if gpus else f"{_figure(node_hours)} node-hours"
    if usd:
        amount += f" ({format_usd(usd)})"
    jobs = ", on each node and then on all" if any(getattr(site, "is_joint", False) for site in sites) else ""
    if limit_s:
        return f"{size}, for at most {amount} in its time limit of {format_seconds(seconds)}{jobs}."
    advice = " Give the site a `time` to limit that." if isinstance(first, ClusterConfig) else ""
    return (
        f"{size}, for {amount} if it uses its budget of {format_seconds(seconds)}{jobs}. "
        f"Set-up, and rounds that must be finished, come on top.{advice}"
    )


def _figure(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"
