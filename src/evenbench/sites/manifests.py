"""The Kubernetes objects of one launch."""

from __future__ import annotations

import base64
import math
from typing import Any

from evenbench.agent.places import VARIABLES
from evenbench.sites.job import without_blanks
from evenbench.study.site_keys import KubernetesKeys

LABEL = "evenbench/launch"
CONTAINER, SHIPMENT = "evenbench", "/evenbench-shipment"
JOBSETS = "jobsets.jobset.x-k8s.io"
Manifest = dict[str, Any]


def config_maps(name: str, files: list[dict[str, bytes]]) -> list[Manifest]:
    """The shipment comes in these, so that a pod which starts hours later needs nobody."""
    return [
        _object("v1", "ConfigMap", name, f"{name}-{number}")
        | {"immutable": True, "binaryData": {key: base64.b64encode(data).decode() for key, data in own.items()}}
        for number, own in enumerate(files)
    ]


def workload(site: KubernetesKeys, name: str, maps: int, as_jobset: bool) -> list[Manifest]:
    leader = f"{name}-n-0-0.{name}" if as_jobset else f"{name}-0.{name}"
    pod = _pod(site, name, maps, leader)
    job: dict[str, Any] = {"backoffLimit": 0}
    if site.nodes > 1:  # By index, or one pod's failure would delete the first, and the records in its log.
        job = {
            "backoffLimitPerIndex": 0,
            "completionMode": "Indexed",
            "completions": site.nodes,
            "parallelism": site.nodes,
        }
    job |= {"template": {"metadata": {"labels": {LABEL: name}}, "spec": pod}}
    others = []
    if as_jobset:
        top = _object("jobset.x-k8s.io/v1alpha2", "JobSet", name)
        template = {"metadata": {"labels": {LABEL: name}}, "spec": job}
        top["spec"] = {"replicatedJobs": [{"name": "n", "replicas": 1, "template": template}]}
    else:
        top = _object("batch/v1", "Job", name) | {"spec": job}
        if site.nodes > 1:
            pod["subdomain"] = name
            headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {LABEL: name}}
            others.append(_object("v1", "Service", name) | {"spec": headless})
    if site.queue:
        top["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = site.queue
        top["spec"]["suspend"] = True
    return [*others, top]


def _object(version: str, kind: str, launch: str, name: str | None = None) -> Manifest:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name or launch, "labels": {LABEL: launch}}}


def _pod(site: KubernetesKeys, name: str, maps: int, leader: str) -> dict[str, Any]:
    sources = [{"configMap": {"name": f"{name}-{number}"}} for number in range(maps)]
    volumes: list[dict[str, Any]] = [{"mount": SHIPMENT, "projected": {"sources": sources}}, *site.volumes]
    if all(volume["mount"] != "/dev/shm" for volume in volumes):  # The usual 64 MB is too little for data loaders.
        volumes.append({"mount": "/dev/shm", "emptyDir": {"medium": "Memory"}})
    limits = {"cpu": site.cpus, "memory": site.memory, site.gpu_resource: site.gpus or None}
    env: list[dict[str, Any]] = [{"name": VARIABLES, "valueFrom": {"secretKeyRef": {"name": name, "key": "variables"}}}]
    container = {
        "name": CONTAINER,
        "image": site.image,
        # Kubernetes expands $(NAME) in a command.
        "command": [site.python.replace("$", "$$"), f"{SHIPMENT}/agent.py", "boot"],
        "env": env + [{"name": "EVENBENCH_LEADER", "value": leader}] * (site.nodes > 1),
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
            "containers": [without_blanks(container)],
            "volumes": [{"name": f"v{number}"} | _source(volume) for number, volume in enumerate(volumes)],
        }
    )


def _source(volume: dict[str, Any]) -> dict[str, Any]:
    if "claim" in volume:
        return {"persistentVolumeClaim": {"claimName": volume["claim"]}}
    if "host_path" in volume:
        return {"hostPath": {"path": volume["host_path"]}}
    return {key: value for key, value in volume.items() if key not in ("mount", "read_only")}
