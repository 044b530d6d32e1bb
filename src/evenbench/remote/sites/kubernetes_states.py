"""Read from Kubernetes' objects how a job stands."""

from __future__ import annotations

import re

from evenbench.records.launches import JobStatus
from evenbench.remote.sites.kubectl import Object
from evenbench.remote.sites.manifests import CONTAINER

#: The kubelet does not try again after these.
FATAL = ("ErrImageNeverPull", "InvalidImageName")
#: It does after these.
RETRIED = ("ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError")
#: A pod was ended since its node stopped answering, is gone, or has a broken device.
NODE_FAULTS = ("DeletionByTaintManager", "DeletionByPodGC", "NodeLost", "UnexpectedAdmissionError")


def index_of(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0))


def container_state(pod: Object) -> Object:
    containers = pod["status"].get("containerStatuses", [])
    return next((container["state"] for container in containers if container["name"] == CONTAINER), {})


def waits_of(pod: Object, reasons: tuple[str, ...]) -> list[str]:
    """Describe the pod's containers that wait for one of these reasons."""
    containers = [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
    waits = [container["state"].get("waiting", {}) for container in containers]
    return [reason_of(wait) for wait in waits if wait.get("reason") in reasons]


def conditions_of(holder: Object, *kinds: str) -> list[Object]:
    """Return the object's conditions of these types that are true."""
    conditions = holder["status"].get("conditions", [])
    return [condition for condition in conditions if condition["type"] in kinds and condition["status"] == "True"]


def is_cut_off(pod: Object) -> bool:
    """Return whether the pod's node has stopped answering. The cluster then marks the pod alone as not ready."""
    is_running = pod["status"].get("phase") == "Running" and bool(conditions_of(pod, "ContainersReady"))
    return is_running and not conditions_of(pod, "Ready") and not pod["spec"].get("readinessGates")


def unschedulable(pod: Object) -> str:
    conditions = pod["status"].get("conditions", [])
    return next((reason_of(condition) for condition in conditions if condition.get("reason") == "Unschedulable"), "")


def hindrance(waiting: Object, events: list[Object] | None) -> JobStatus | None:
    """Return what keeps a pod from starting, or a job from making its pods. `events` is None if they can't be read."""
    about_it = [event for event in events or () if event["involvedObject"]["name"] == waiting["metadata"]["name"]]
    # A warning stays on record after its cause has gone, as while the pod's image is pulled again.
    pulled = max((_last_seen(event) for event in about_it if event.get("reason") == "Pulling"), default="")
    warnings = [event for event in about_it if event["type"] == "Warning" and event["reason"] != "FailedScheduling"]
    standing = [event for event in warnings if _last_seen(event) >= pulled]
    retried = waits_of(waiting, RETRIED)
    if retried and (standing or not pulled):
        return JobStatus(state="stuck", words=retried[0])
    if standing:
        return JobStatus(state="stuck", words=reason_of(max(standing, key=_last_seen)))
    return None


def is_quota_in_use(refusal: str) -> bool:
    """Return whether a quota refused a pod while other pods use it, so that it may have room once they end."""
    found = re.search(r"exceeded quota: .*, used: (\S+), limited: ", refusal)
    return found is not None and all(not amount.endswith("=0") for amount in found[1].split(","))


def reason_of(holder: Object) -> str:
    return ": ".join(filter(None, (holder.get("reason"), holder.get("message")))).rstrip(".")


def _last_seen(event: Object) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or "")
