"""Finds one instance's price among a cloud's offers."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass

from evenbench.errors import InputError, suggest
from evenbench.prices import catalog
from evenbench.prices.catalog import Offer
from evenbench.records.prices import Billing, Price

BY_THE_SECOND = Billing(rule="by the second, at least a minute", minimum_s=60)
BILLING = {
    "aws": BY_THE_SECOND,
    "gcp": BY_THE_SECOND,
    # One minute at least, so that no bill is shown as nothing.
    "azure": Billing(rule="by the full minute", minimum_s=60, increment_s=60, rounds_up=False),
    "ibm": Billing(rule="by the second"),
    "hetzner": Billing(rule="by the started hour", increment_s=3600),
}
#: Used when none is named. Prices differ by region, and the catalog's lowest is sometimes an error.
USUAL_REGIONS = {"aws": "us-east-2", "gcp": "us-central1", "azure": "eastus", "ibm": "us-south", "lambda": "us-east-1"}
GCP_GPUS = {
    "a2-highgpu": "a100",
    "a2-megagpu": "a100",
    "a2-ultragpu": "a100-80gb",
    "a3-highgpu": "h100",
    "a3-megagpu": "h100-mega",
    "a3-ultragpu": "h200",
    "a4-highgpu": "b200",
}
G2_GPUS = {"24": 2, "48": 4, "96": 8}
TYPE_IT = "Or type the price in US dollars an hour."


@dataclass(frozen=True)
class PriceQuery:
    cloud: str
    instance: str
    region: str | None = None
    spot: bool = False
    #: As NAME or NAME:COUNT, for GPUs that are attached to a GCP machine.
    accelerator: str | None = None


def look_up(query: PriceQuery) -> Price:
    published = [] if query.cloud == "hetzner" else catalog.published(query.cloud)
    offers = published or catalog.shipped(query.cloud)
    if not offers:
        advice = suggest(query.cloud, BILLING.keys() | USUAL_REGIONS.keys())
        raise InputError(f"no price list for {query.cloud!r} can be had. {advice} {TYPE_IT}")
    where = offers[0].source if published else "the table that evenbench ships for use offline"
    machines = [offer for offer in offers if offer.instance == query.instance]
    if not machines:
        known = {offer.instance for offer in offers} - {""}
        nearest = ", ".join(difflib.get_close_matches(query.instance, known, n=5, cutoff=0))
        raise InputError(f"{query.cloud} has no {query.instance!r} in {where}. Nearest: {nearest}. {TYPE_IT}")
    parts = [machines]
    # The shipped table has whole machines.
    gpus = _separate_gpus(query) if published or query.accelerator else None
    if gpus:
        accelerators = [offer for offer in offers if not offer.instance]
        parts.append([offer for offer in accelerators if (offer.accelerator, offer.accelerators) == gpus])

    def rate(offer: Offer) -> float:
        return (offer.spot if query.spot else offer.on_demand) or 0

    # Spot prices differ by zone. The highest is the one that holds in all of them.
    by_region = [{offer.region: offer for offer in sorted(part, key=rate) if rate(offer)} for part in parts]
    regions = set(by_region[0]).intersection(*by_region)
    what = f"{query.instance} with {gpus[1]:g} {gpus[0].upper()}" if gpus else query.instance
    if not regions:
        raise InputError(f"{where} has no {'spot' if query.spot else 'on-demand'} price for {what}. Type the price.")
    usual = USUAL_REGIONS.get(query.cloud)
    region = query.region or (usual if usual in regions else min(regions))
    if region not in regions:
        raise InputError(f"{where} has no price for {what} in {region!r}. {suggest(region, regions)}")
    chosen = [part[region] for part in by_region]
    machine = "+".join(filter(None, (query.instance, query.accelerator)))
    doubtful = any(offer.spot and offer.on_demand and offer.spot > offer.on_demand for offer in chosen)
    return Price(
        usd_per_hour=round(sum(map(rate, chosen)), 6),
        offer=f"{query.cloud}/{machine}/{region}{'/spot' if query.spot else ''}",
        source=chosen[0].source,
        date=chosen[0].date,
        billing=BILLING.get(query.cloud, Billing()),
        warning="The list has its spot price above its on-demand one. Check both." if doubtful else None,
    )


def _separate_gpus(query: PriceQuery) -> tuple[str, float] | None:
    """Return the name and number of a GCP machine's GPUs, which its row neither names nor prices."""
    if query.accelerator:
        named = re.fullmatch(r"([\w-]+)(?::(\d+))?", query.accelerator)
        if query.cloud != "gcp" or not named:
            raise InputError("only GCP attaches accelerators to a machine, as in gcp/n1-standard-8+T4:1.")
        return named[1], int(named[2] or 1)
    if query.cloud != "gcp":
        return None
    family, _, size = query.instance.rpartition("-")
    if family == "g2-standard":
        return "l4", G2_GPUS.get(size, 1)
    if family in GCP_GPUS and size.removesuffix("g").isdigit():
        return GCP_GPUS[family], int(size.removesuffix("g"))
    if re.match(r"[ag]\d", query.instance):
        raise InputError(f"the GPUs of {query.instance} are unknown. Name them: gcp/{query.instance}+NAME:COUNT.")
    return None
