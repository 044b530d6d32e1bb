"""The Kubernetes objects of one launch."""

from __future__ import annotations

import base64
import json
import math
import signal
from dataclasses import dataclass, field
from typing import Any

from evenbench.remote.agent.layout import IDENTITY, VARIABLES
from evenbench.remote.agent.main import FAILED_MIDWAY
from evenbench.remote.sites.yaml_documents import without_blanks
from evenbench.study.document import merged
from evenbench.study.site_config import KubernetesConfig

LABEL = "evenbench/launch"
#: Marks the Jobs and pods on all the nodes of a cluster.
GROUP_LABEL = "evenbench/group"
CONTAINER = "evenbench"
#: The name of a JobSet's one replicated job.
GROUP = "n"
BUNDLE_FOLDER = "/evenbench-bundle"
JOBSETS = "jobsets.jobset.x-k8s.io"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
Manifest = dict[str, Any]


def config_maps(name: str, prefix: str, files: list[dict[str, bytes]]) -> list[Manifest]:
    """Return the ConfigMaps that hold the bundle, so that a pod which starts hours later needs no connection."""
    return [
        object_of("v1", "ConfigMap", name, f"{prefix}-{number}")
        | {"immutable": True, "binaryData": {key: base64.b64encode(data).decode() for key, data in contents.items()}}
        for number, contents in enumerate(files)
    ]


@dataclass(frozen=True)
class Payload:
    """What the pods run."""

    command: list[str]
    env: list[dict[str, Any]]
    #: The volume with their files, in the form of a site's `volumes`.
    files: dict[str, Any]
    #: More labels, for the Job and its pods.
    labels: dict[str, str] = field(default_factory=dict)
    #: The exit statuses after which the job's other pods go on. After any other they are ended. None ends none.
    survivable: list[int] | None = None


def agent(site: KubernetesConfig, group: str, config_maps: list[str], identity: dict[str, str]) -> Payload:
    """Return the payload that runs a study. `group` is the launch's own name, unless others share its bundle."""
    env: list[dict[str, Any]] = [
        {"name": VARIABLES, "valueFrom": {"secretKeyRef": {"name": group, "key": "variables"}}}
    ]
    if site.is_peer:
        env.append({"name": IDENTITY, "value": literal(json.dumps(identity))})
    return Payload(
        [literal(site.python), f"{BUNDLE_FOLDER}/agent.py", "boot"],
        env,
        {"mount": BUNDLE_FOLDER, "projected": {"sources": [{"configMap": {"name": name}} for name in config_maps]}},
        labels={GROUP_LABEL: group} if site.is_peer else {},
        # A pod that is killed, or fails among the trials, must not take the first pod's records with it.
        survivable=[FAILED_MIDWAY, 128 + signal.SIGKILL, 128 + signal.SIGTERM],
    )


def literal(text: str) -> str:
    """Escape `$`, since Kubernetes expands $(NAME) in a command and in a variable's value."""
    return text.replace("$", "$$")


def leader_host(name: str, as_jobset: bool) -> str:
    """Return the first pod's name in the cluster's DNS."""
    return f"{name}-{GROUP}-0-0.{name}" if as_jobset else f"{name}-0.{name}"


def workload(site: KubernetesConfig, name: str, payload: Payload, as_jobset: bool) -> list[Manifest]:
    """Return the Job or the JobSet, after the Service that a Job on several nodes needs."""
    pod = pod_spec(site, payload, leader_host(name, as_jobset))
    job: dict[str, Any] = {"backoffLimit": 0}
    if site.nodes > 1:  # By index, or one pod's failure would delete the first, and the records in its log.
        job = {
            "backoffLimitPerIndex": 0,
            "completionMode": "Indexed",
            "completions": site.nodes,
            "parallelism": site.nodes,
        }
        if payload.survivable:  # Or the others would hold their GPUs, waiting for a pod that failed at its start.
            at_start = {"operator": "NotIn", "values": payload.survivable}
            job["podFailurePolicy"] = {"rules": [{"action": "FailJob", "onExitCodes": at_start}]}
    labels = {LABEL: name} | payload.labels
    job |= {"template": {"metadata": merged(site.pod.get("metadata", {}), {"labels": labels}), "spec": pod}}
    others = []
    if as_jobset:
        top = object_of("jobset.x-k8s.io/v1alpha2", "JobSet", name)
        template = {"metadata": {"labels": {LABEL: name}}, "spec": job}
        top["spec"] = {"replicatedJobs": [{"name": GROUP, "replicas": 1, "template": template}]}
    else:
        top = object_of("batch/v1", "Job", name) | {"spec": job}
        if site.nodes > 1:
            pod["subdomain"] = name
            headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {LABEL: name}}
            others.append(object_of("v1", "Service", name) | {"spec": headless})
    top["metadata"]["labels"] |= payload.labels
    if site.queue:
        top["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = site.queue
        top["spec"]["suspend"] = True
    return [*others, top]


def object_of(version: str, kind: str, launch: str, name: str | None = None) -> Manifest:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name or launch, "labels": {LABEL: launch}}}


def pod_spec(site: KubernetesConfig, payload: Payload, leader: str) -> dict[str, Any]:
    """Return the pod's spec, with the site's `pod` on top. The payload's container and volume come first."""
    pod = dict(merged(_pod(site, payload, leader), site.pod.get("spec", {})))
    if site.node or site.exclude:
        pod["affinity"] = _on_chosen_nodes(site, pod.get("affinity") or {})
    return pod


def _on_chosen_nodes(site: KubernetesConfig, affinity: dict[str, Any]) -> dict[str, Any]:
    """Add `node` or `exclude` to each of the affinity's terms, since a node need match only one of them."""
    # A term on a field takes one value.
    chosen = [("In", site.node)] if site.node else [("NotIn", node) for node in site.exclude]
    by_name = {"matchFields": [{"key": "metadata.name", "operator": how, "values": [node]} for how, node in chosen]}
    of_nodes = affinity.get("nodeAffinity") or {}
    terms = (of_nodes.get(REQUIRED) or {}).get("nodeSelectorTerms") or [{}]
    required = {"nodeSelectorTerms": [merged(term, by_name) for term in terms]}
    return affinity | {"nodeAffinity": of_nodes | {REQUIRED: required}}


def _pod(site: KubernetesConfig, payload: Payload, leader: str) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = [payload.files, *site.volumes]
    if all(volume["mount"] != "/dev/shm" for volume in volumes):  # The usual 64 MB is too little for data loaders.
        volumes.append({"mount": "/dev/shm", "emptyDir": {"medium": "Memory"}})
    limits = {"cpu": site.cpus, "memory": site.memory, site.gpu_resource: site.gpus or None}
    if isinstance(site.rdma, dict):
        limits |= site.rdma
    env = [*payload.env, {"name": "EVENBENCH_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    if site.nodes > 1:
        env.append({"name": "EVENBENCH_LEADER", "value": leader})
    setup = ["bash", "-c", literal(f'{site.setup}\nexec "$@"'), "setup"] if site.setup else []
    container = {
        "name": CONTAINER,
        "image": site.image,
        "command": [*setup, *payload.command],
        "env": env,
        "resources": without_blanks({"limits": {key: str(value) for key, value in limits.items() if value}}),
        "volumeMounts": [
            without_blanks({"name": f"v{number}", "mountPath": volume["mount"], "readOnly": volume.get("read_only")})
            for number, volume in enumerate(volumes)
        ],
    }
    return without_blanks(
        {
            "restartPolicy": "Never",
            # On the Job, it would delete the pod and its log.
            "activeDeadlineSeconds": site.time and math.ceil(site.time),
            "serviceAccountName": site.service_account,
            "imagePullSecrets": [{"name": secret} for secret in site.pull_secrets],
            "nodeSelector": site.node_selector,
            "tolerations": site.tolerations,
            "containers": [merged(without_blanks(container), site.pod.get("container", {}))],
            "volumes": [{"name": f"v{number}"} | _source(volume) for number, volume in enumerate(volumes)],
        }
    )


def _source(volume: dict[str, Any]) -> dict[str, Any]:
    if "claim" in volume:
        return {"persistentVolumeClaim": {"claimName": volume["claim"]}}
    if "host_path" in volume:
        return {"hostPath": {"path": volume["host_path"]}}
    return {key: value for key, value in volume.items() if key not in ("mount", "read_only")}
