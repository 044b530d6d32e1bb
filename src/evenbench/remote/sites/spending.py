"""What a rented site may cost."""

from __future__ import annotations

import math

from evenbench.pipeline.schedule import budget_of
from evenbench.records.launches import Launch
from evenbench.records.plan import Plan
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.skypilot import idle_s
from evenbench.study.site_config import ClusterConfig, SiteConfig, SkyPilotConfig
from evenbench.util.units import format_seconds, format_usd
from evenbench.workloads import DiagnosticWorkload, workloads

#: Beside the budget, for booting and installing.
SETUP_S = 5400
#: Kept back from the cap, for taking the cluster down.
TEAR_DOWN_S = 180


def durations_s(plan: Plan, site: SiteConfig) -> float:
    """Add up the workloads' `duration` over the trials that no budget cuts short."""
    rounds = plan.rounds if plan.rounds and not plan.budget_s else 1
    total_s = 0.0
    for comparison in plan.comparisons:
        if not comparison.use or "duration" not in comparison.workload_keys:
            continue
        workload = workloads().get(comparison.use)
        runs_once = isinstance(workload, DiagnosticWorkload) and not workload.repeats
        if runs_once and isinstance(site, ClusterConfig) and site.is_joint:
            continue  # A burn-in runs only on each node.
        for contender in comparison.contenders:
            duration = contender.params.get("duration")
            may_end_early = contender.params.get("requests") or contender.params.get("trace")
            if isinstance(duration, int | float) and not may_end_early and not contender.skip:
                total_s += duration if runs_once else duration * rounds
    return total_s


def cap_usd(plan: Plan, site: SkyPilotConfig) -> float:
    if site.max_usd:
        return site.max_usd
    work_s = budget_of(plan) + durations_s(plan, site)
    return plan.prices[site.name].usd(work_s + SETUP_S + idle_s(site) + TEAR_DOWN_S)


def latest_end(plan: Plan, site: SiteConfig, launches: list[Launch]) -> float:
    """Return when the last launch's cluster is down at the latest, even if nobody is watching."""
    if not isinstance(site, SkyPilotConfig):
        return math.inf
    *earlier, launch = launches
    price = plan.prices[site.name]
    increment_s = price.billing.increment_s
    spent = _spent_usd(plan, site, earlier)
    return launch.time + max(0.0, cap_usd(plan, site) - spent) / price.usd(1) // increment_s * increment_s


def deadline(plan: Plan, site: SiteConfig, launches: list[Launch]) -> float | None:
    """Return when the last launch's job must end, so that all of them together keep the cap."""
    if not isinstance(site, SkyPilotConfig):
        return None
    reserve_s = idle_s(site) + TEAR_DOWN_S
    end = latest_end(plan, site, launches) - reserve_s
    if end <= launches[-1].time:
        raise SiteError(
            f"what is left of the cap of {site.name} does not cover the {format_seconds(reserve_s)} that it may stand "
            "idle. Start a run with a higher `max_usd`"
        )
    return end


def overrun(plan: Plan, site: SiteConfig, launches: list[Launch]) -> str | None:
    """Say by how much the launches that have ended went over the cap."""
    if not isinstance(site, SkyPilotConfig):
        return None
    spent, cap = _spent_usd(plan, site, launches), cap_usd(plan, site)
    if spent - cap < 0.005:
        return None
    return f"It cost {format_usd(spent)}, which is {format_usd(spent - cap)} over its cap of {format_usd(cap)}"


def _spent_usd(plan: Plan, site: SiteConfig, launches: list[Launch]) -> float:
    price = plan.prices[site.name]
    return sum(price.billed_usd(launch.ending.time - launch.time) for launch in launches if launch.ending)
