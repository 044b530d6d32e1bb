"""What a rented site may cost."""

from __future__ import annotations

import math

from evenbench.errors import InputError
from evenbench.pipeline.schedule import budget_of
from evenbench.records.launches import Launch
from evenbench.records.plan import Plan
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.skypilot import idle_s
from evenbench.study.site_config import SiteConfig, SkyPilotConfig, stored_site
from evenbench.util.units import format_seconds, format_usd

#: Beside the budget, for booting and installing.
SETUP_S = 5400
#: Kept back from the cap, for taking the cluster down.
TEAR_DOWN_S = 180


def cap_usd(plan: Plan, site: SkyPilotConfig) -> float:
    return site.max_usd or plan.prices[site.name].usd(budget_of(plan) + SETUP_S + idle_s(site) + TEAR_DOWN_S)


def offers(plan: Plan) -> list[str]:
    """Say what each rented site will cost."""
    for site in map(stored_site, plan.sites):
        try:
            deadline(plan, site, [Launch(site=site.name, name="", time=0)])
        except SiteError as error:
            raise InputError(f"{error}.") from None
    return [_offer(plan, site) for site in map(stored_site, plan.sites) if isinstance(site, SkyPilotConfig)]


def _offer(plan: Plan, site: SkyPilotConfig) -> str:
    price = plan.prices[site.name]
    spot = ", spot" if site.spot else ""
    return (
        f"{site.name}: {site.nodes} × {site.cloud} {site.instance}{spot} in {site.region or 'any region'}, at "
        f"${price.usd_per_hour:g} an hour ({price.source}; {price.date}), and at most "
        f"{format_usd(cap_usd(plan, site))} in all. Disks and traffic are extra."
    )


def latest_end(plan: Plan, site: SiteConfig, launches: list[Launch]) -> float:
    """Return when the last launch's cluster is down at the latest, even if nobody is watching."""
    if not isinstance(site, SkyPilotConfig):
        return math.inf
    *earlier, launch = launches
    price = plan.prices[site.name]
    increment_s = price.billing.increment_s
    spent = sum(price.billed_usd(past.ending.time - past.time) for past in earlier if past.ending)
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
