"""Makes a site of each node of a cluster, so that a dead one fails alone."""

from __future__ import annotations

from pathlib import Path

from evenbench.errors import EvenbenchError, InputError
from evenbench.records.plan import Plan
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.job import Node
from evenbench.remote.sites.outpost import job_for
from evenbench.study.site_config import ClusterConfig, SiteConfig, stored_site
from evenbench.util.redaction import redactor

MAX_NODES = 512


def nodes_of(site: SiteConfig) -> list[Node]:
    job = job_for(redactor.restored(site), "evenbench-nodes-0", Path("/nonexistent"))
    try:
        return job.nodes()
    except SiteError as error:
        raise EvenbenchError(f"{site.name}: its nodes can't be listed: {str(error).rstrip('.')}.") from None
    finally:
        job.close()


def spread(plan: Plan) -> Plan:
    """A contender that spans nodes also runs on all the usable ones together."""
    if not plan.each_node:
        return plan
    sites: list[SiteConfig] = []
    prices, spans = dict(plan.prices), any(one.get("nodes", 1) != 1 for one in plan.study["contenders"])
    for site in map(stored_site, plan.sites):
        if not isinstance(site, ClusterConfig):
            sites.append(site)
            continue
        if not 0 < len(nodes := nodes_of(site)) <= MAX_NODES:
            raise InputError(
                f"{site.name} has {len(nodes):,} nodes that fit its keys, and `each_node` takes from 1 to {MAX_NODES}. "
                "Check its `partition`, `node_selector` and `gpus`."
            )
        usable = sum(not node.trouble for node in nodes)
        shares = [{"name": f"{site.name}/{node.name}", "node": node.name, "nodes": 1} for node in nodes]
        shares += [{"nodes": site.nodes if site.nodes > 1 else usable}] * (spans and usable > 1)
        for share in shares:
            sites.append(own := site.model_copy(update=share | {"cluster": site.name}))
            if price := plan.prices.get(site.name):
                prices[own.name] = price.model_copy(
                    update={"usd_per_hour": price.usd_per_hour * own.nodes / site.nodes}
                )
    return plan.model_copy(update={"sites": [site.model_dump() for site in sites], "prices": prices, "has_peers": True})
