"""Make a site of each node of a cluster, so that a dead one fails alone."""

from __future__ import annotations

from pathlib import Path

from evenbench.errors import EvenbenchError, InputError
from evenbench.records.plan import Plan
from evenbench.remote.sites.controller import job_for
from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.job import Node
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
    """Replace each cluster by a site for each of its nodes, if the study asks for that.

    A contender that spans nodes also runs on all the usable ones together.
    """
    if not plan.each_node:
        return plan
    sites: list[SiteConfig] = []
    prices = dict(plan.prices)
    spans_nodes = any(contender.get("nodes", 1) != 1 for contender in plan.study["contenders"])
    for site in map(stored_site, plan.sites):
        if not isinstance(site, ClusterConfig):
            sites.append(site)
            continue
        for part in _split(site, spans_nodes):
            sites.append(part)
            if price := plan.prices.get(site.name):
                usd_per_hour = price.usd_per_hour * part.nodes / site.nodes
                prices[part.name] = price.model_copy(update={"usd_per_hour": usd_per_hour})
    return plan.model_copy(update={"sites": [site.model_dump() for site in sites], "prices": prices, "has_peers": True})


def _split(site: ClusterConfig, spans_nodes: bool) -> list[ClusterConfig]:
    nodes = nodes_of(site.model_copy(update={"cluster": site.name}))
    if not 0 < len(nodes) <= MAX_NODES:
        raise InputError(
            f"{site.name} has {len(nodes):,} nodes that fit its keys, and `each_node` takes from 1 to {MAX_NODES}. "
            "Check its `partition`, `node_selector` and `gpus`."
        )
    changes = [{"name": f"{site.name}/{node.name}", "node": node.name, "nodes": 1} for node in nodes]
    usable = sum(not node.problem for node in nodes)
    if spans_nodes and usable > 1:
        changes.append({"nodes": site.nodes if site.nodes > 1 else len(nodes)})  # The launch leaves out the unusable.
    return [site.model_copy(update=change | {"cluster": site.name}) for change in changes]
