"""A Kubernetes cluster's nodes, and what a pod must ask for to run well on them."""

from __future__ import annotations

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from evenbench.remote.sites.errors import SiteError
from evenbench.remote.sites.job import Node
from evenbench.remote.sites.kubectl import Object, call, listed
from evenbench.remote.sites.kubernetes_states import conditions_of
from evenbench.study.document import merged
from evenbench.study.site_config import KubernetesConfig

GPU_SIGNS = re.compile(r"\.com/gpu|accelerator")
#: The resources of the device plug-ins for EFA, InfiniBand and RoCE that need no second network in the pod.
FAST_NETWORK = re.compile(r"vpc\.amazonaws\.com/efa|rdma/.+|nvidia\.com/mlnxnics")
#: A plug-in that offers more than this counts pods that may share the adapters, and not adapters.
MAX_ADAPTERS = 32
POD_SECURITY = "pod-security.kubernetes.io/enforce"
#: What the `restricted` level of Pod Security asks of a container. The user is `nobody`.
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def list_nodes(site: KubernetesConfig, only: str | None = None) -> list[Node]:
    return [_described(site, node) for node in _candidates(site, only)]


def has_node_for(site: KubernetesConfig, pod: Object) -> bool:
    """Return whether a usable node has the site's GPUs, and no taint that bars the pod."""
    tolerations = pod["spec"].get("tolerations", [])
    for node in _candidates(site):
        taints = [taint for taint in node["spec"].get("taints", []) if taint["effect"] != "PreferNoSchedule"]
        if not _described(site, node).problem and all(_is_tolerated(taint, tolerations) for taint in taints):
            return True
    return False


def _is_tolerated(taint: Object, tolerations: list[Object]) -> bool:
    return any(
        toleration.get("key") in (None, "", taint["key"])
        and toleration.get("effect") in (None, "", taint["effect"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
        for toleration in tolerations
    )


def fitted(site: KubernetesConfig) -> KubernetesConfig:
    """Return the site with the fast network of its nodes, and the security context that its namespace demands."""
    container = site.pod.get("container", {})
    rdma = site.rdma
    if rdma is True:
        is_users_choice = bool(site.machine or FAST_NETWORK.search(json.dumps(container.get("resources"))))
        rdma = _fast_network(site) if site.nodes > 1 and site.gpus and not is_users_choice else {}
    level = _security_level(site)
    added: dict[str, Any] = {}
    has_context = "securityContext" in container or "securityContext" in site.pod.get("spec", {})
    if level == "restricted" and not has_context:
        # That user has no home folder in the image.
        added = {"securityContext": RESTRICTED, "env": [{"name": "HOME", "value": "/tmp"}]}
    elif rdma and level not in ("baseline", "restricted"):
        added = {"securityContext": {"capabilities": {"add": ["IPC_LOCK"]}}}  # RDMA pins its buffers.
    return site.model_copy(update={"rdma": rdma, "pod": site.pod | {"container": merged(added, container)}})


def _fast_network(site: KubernetesConfig) -> dict[str, int]:
    """Return the adapters to ask for: of each kind that enough usable nodes have, the share that goes with the GPUs."""
    try:
        nodes = [node for node in _candidates(site) if not _described(site, node).problem]
    except SiteError:
        return {}
    offers = [node["status"]["allocatable"] for node in nodes]
    wanted = {}
    for name in sorted({name for offer in offers for name in offer if FAST_NETWORK.fullmatch(name)}):
        offering = [offer for offer in offers if offer.get(name, "0") != "0"]
        if len(offering) >= min(site.nodes, len(offers)):
            # A node that lacks an adapter must not lower what the others get.
            shares = sorted((_share(offer, name, site) for offer in offering), reverse=True)
            wanted[name] = shares[min(site.nodes, len(shares)) - 1]
            offers = offering
    return wanted


def _share(offer: dict[str, str], name: str, site: KubernetesConfig) -> int:
    if not offer[name].isdecimal() or int(offer[name]) > MAX_ADAPTERS:
        return 1
    return max(1, math.floor(int(offer[name]) * site.gpus / int(offer[site.gpu_resource])))


def _security_level(site: KubernetesConfig) -> str | None:
    with suppress(SiteError, LookupError, ValueError):
        namespace = json.loads(call(site, "get", "namespace", site.namespace or "default", "--output=json"))
        if "openshift.io/sa.scc.uid-range" in namespace["metadata"].get("annotations", {}):
            return "baseline"  # OpenShift chooses the user itself, and refuses more capabilities.
        return str(namespace["metadata"]["labels"][POD_SECURITY])
    return None


def _candidates(site: KubernetesConfig, only: str | None = None) -> list[Object]:
    selector = ",".join(f"{key}={value}" for key, value in site.node_selector.items())
    flags = [f"--selector={selector}"]
    if only:
        flags.append(f"--field-selector=metadata.name={only}")
    nodes = [node for node in listed(site, "nodes", *flags) if node["metadata"]["name"] not in site.exclude]
    return [node for node in nodes if selector or _is_wanted(site, node)]


def _is_wanted(site: KubernetesConfig, node: Object) -> bool:
    taints = [taint["key"] for taint in node["spec"].get("taints", [])]
    if not site.gpus:
        return not any("control-plane" in key for key in taints)
    # A node whose driver never came up has no such resource, and still its label or its taint.
    labels = node["metadata"].get("labels", {})
    has_resource = site.gpu_resource in node["status"].get("allocatable", {})
    return has_resource or any(GPU_SIGNS.search(key) for key in (*taints, *labels))


def _described(site: KubernetesConfig, node: Object) -> Node:
    is_cordoned = bool(node["spec"].get("unschedulable"))
    problems = ["cordoned"] if is_cordoned else []
    if not conditions_of(node, "Ready"):
        problems.append("not ready")
    may_return = is_cordoned or _unchanged_s(node) < site.wait
    gpus = int(node["status"].get("allocatable", {}).get(site.gpu_resource, 0))
    return Node.for_site(site, node["metadata"]["name"], gpus, " and ".join(problems), is_cordoned, may_return)


def _unchanged_s(node: Object) -> float:
    """Return for how long the node has been ready, or not ready."""
    for condition in node["status"].get("conditions", []):
        if condition["type"] == "Ready" and condition.get("lastTransitionTime"):
            return (datetime.now(UTC) - datetime.fromisoformat(condition["lastTransitionTime"])).total_seconds()
    return math.inf
