"""A Job or a JobSet, through the user's kubectl."""

from __future__ import annotations

import base64
import io
import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from evenbench.records.launches import JobStatus
from evenbench.remote.agent.main import LAST_RECORDS, LAST_STATE
from evenbench.remote.sites import manifests
from evenbench.remote.sites.errors import SiteError, UnreachableError, call, last_words
from evenbench.remote.sites.job import Job, Node, as_yaml
from evenbench.remote.sites.line import agent_command, receive
from evenbench.remote.sites.manifests import CONTAINER, JOBSETS, LABEL
from evenbench.remote.sites.shipment import Shipment
from evenbench.study.site_config import KubernetesConfig
from evenbench.util.files import write_atomically
from evenbench.util.units import format_bytes

#: A ConfigMap holds 1 MiB, and the cluster's database is no place for data sets.
PIECE_BYTES, MAX_SHIPPED_BYTES = 1_000_000, 32_000_000
FATAL = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
GPU_SIGNS = re.compile(r"\.com/gpu|accelerator")
Object = dict[str, Any]


class KubernetesJob(Job[KubernetesConfig]):
    poll_s = 3.0
    _leader = ""

    def script(self, shipment: Shipment) -> str:
        count = len(self._pieces(shipment))
        made = f"# Made beside it: {count} ConfigMaps {self.name}-N with the shipment, and the Secret {self.name}.\n"
        return made + as_yaml(*self._workload(count))

    def reach(self) -> None:
        self._objects()
        self._check_node(self.site.node)

    def nodes(self, only: str | None = None) -> list[Node]:
        site, nodes = self.site, []
        selector = ",".join(f"{key}={value}" for key, value in site.node_selector.items())
        chosen = [f"--selector={selector}", *[f"--field-selector=metadata.name={only}"] * bool(only)]
        for one in json.loads(call(kubectl(site, "get", "nodes", *chosen, "--output=json")))["items"]:
            gpus = one["status"].get("allocatable", {}).get(site.gpu_resource)
            taints = " ".join(taint["key"] for taint in one["spec"].get("taints", []))
            # A node whose driver never came up has no such resource, and still its label or its taint.
            should_have = gpus is not None or GPU_SIGNS.search(" ".join([taints, *one["metadata"].get("labels", {})]))
            if selector or (should_have if site.gpus else "control-plane" not in taints):
                trouble = "" if _conditions(one, "Ready") else "not ready"
                trouble = trouble or "cordoned" * one["spec"].get("unschedulable", False)
                nodes.append(Node.on(site, one["metadata"]["name"], int(gpus or 0), trouble))
        return nodes

    def pinned(self) -> dict[str, str]:
        """After `kubectl config use-context`, the job must still be found."""
        with suppress(UnreachableError, LookupError, TypeError):  # Inside a cluster there is no context.
            chosen = json.loads(call(kubectl(self.site, "config", "view", "--minify", "--output=json")))["contexts"][0]
            namespace = self.site.namespace or chosen["context"].get("namespace") or "default"
            return {"context": chosen["name"], "namespace": namespace}
        return {}

    def start(self, shipment: Shipment, variables: str) -> None:
        pieces = self._pieces(shipment)
        objects = as_yaml(*self._workload(len(pieces))).encode()
        maps = "".join(map(json.dumps, manifests.config_maps(self.name, pieces))).encode()
        create = kubectl(self.site, "create", "--filename=-")
        call([*create, "--dry-run=server"], objects, SiteError)
        secret = kubectl(self.site, "create", "secret", "generic", self.name, "--from-file=variables=/dev/stdin")
        call(secret, variables.encode(), SiteError)
        call(create, maps, SiteError)
        call(create, objects, SiteError)

    def look(self) -> JobStatus:
        objects = self._objects()
        pods = sorted((one for one in objects if one["kind"] == "Pod"), key=_index)
        jobs = [one for one in objects if one["kind"] != "Pod"]
        if pods and self._is_replacement(pods[0]):
            return JobStatus(state="failed", words="its pod was evicted, and the next one began without its records")
        noted = self._bring_records(pods[0]) if pods and _index(pods[0]) == 0 else None
        ends = [_said(one) for job in jobs for one in _conditions(job, "Failed", "FailureTarget")][:1]
        if noted and noted.state == "failed" and "SIGTERM" not in noted.words:
            return noted
        if causes := [cause for pod in pods if (cause := self._failure(pod))][:1] + ends:
            return JobStatus(state="failed", words=". ".join(causes))
        if not jobs:
            return JobStatus(state="failed", words=f"the cluster has no job {self.name}. Was it deleted?")
        if any(job["spec"].get("suspend") for job in jobs):
            # Kueue may also hold a job that names no queue.
            queue = f"the queue {self.site.queue}" if self.site.queue else "a queue"
            return JobStatus(state="queued", words=f"suspended until {queue} admits it")
        if not pods and any(_conditions(job, "Complete") for job in jobs):
            return JobStatus(state="failed", words="its pod was removed before its records were collected")
        pending = [pod for pod in pods if pod["status"].get("phase") == "Pending"]
        if pending or not pods:
            return self._waiting(pending[0] if pending else jobs[-1])
        return JobStatus(state="running", words=noted.words if noted else "starting")

    def remove(self) -> None:
        if not self.is_done:
            with suppress(SiteError):
                self.look()
        self.close()
        kinds = ",".join(
            [*[JOBSETS] * self._as_jobset, "jobs", "pods", "configmaps", *["services"] * (self.site.nodes > 1)]
        )
        call(kubectl(self.site, "delete", kinds, f"--selector={LABEL}={self.name}", "--cascade=background"))
        call(kubectl(self.site, "delete", "secret", self.name, "--ignore-not-found"))

    def _agent_command(self) -> list[str]:
        return kubectl(self.site, "exec", "-i", self._leader, "-c", CONTAINER, "--", *agent_command(self.site.python))

    def _workload(self, maps: int) -> list[manifests.Manifest]:
        return manifests.workload(self.site, self.name, manifests.agent(self.site, self.name, maps), self._as_jobset)

    def _is_replacement(self, pod: Object) -> bool:
        """A queue may evict a pod and admit another, whose trials must not be mixed with the first one's."""
        note = self.inbox / f".{self.name}.pod"
        if not note.exists() and not _index(pod) and pod["status"].get("phase") != "Pending":
            write_atomically(note, pod["metadata"]["name"])
        return note.exists() and not _index(pod) and note.read_text(encoding="utf-8") != pod["metadata"]["name"]

    def _bring_records(self, pod: Object) -> JobStatus | None:
        self._leader = pod["metadata"]["name"]
        if "running" in _container_state(pod):
            with suppress(UnreachableError):  # It may just have ended. Its log will have the records.
                return self._collect()[0]
        elif "terminated" in _container_state(pod):
            lines = self._log(pod).splitlines()
            if text := "".join(line.removeprefix(LAST_RECORDS) for line in lines if line.startswith(LAST_RECORDS)):
                receive(base64.b64decode(text[: len(text) // 4 * 4]), self.inbox)
            for line in lines[-1:]:
                if line.startswith(LAST_STATE):
                    return JobStatus.model_validate_json(line.removeprefix(LAST_STATE))
        return None

    def _failure(self, pod: Object) -> str | None:
        status, state = pod["status"], _container_state(pod)
        if disruptions := _conditions(pod, "DisruptionTarget"):
            return _said(disruptions[0])
        if state.get("waiting", {}).get("reason") in FATAL:
            return _said(state["waiting"])
        if status.get("phase") != "Failed" or pod["metadata"].get("deletionTimestamp"):
            return None
        if status.get("reason") or "terminated" not in state:
            return _said(status)
        said = [line for line in self._log(pod).splitlines() if not line.startswith((LAST_RECORDS, LAST_STATE))]
        ended = f"{_said(state['terminated'])}, status {state['terminated'].get('exitCode')}"
        return f"pod {pod['metadata']['name']}: {ended}: {last_words(chr(10).join(said), 2)}".removesuffix(": ")

    def _waiting(self, waiting: Object) -> JobStatus:
        for condition in waiting["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                return JobStatus(state="stuck", words=_said(condition))
        selector = f"--field-selector=involvedObject.name={waiting['metadata']['name']}"
        with suppress(SiteError):
            listed = json.loads(call(kubectl(self.site, "get", "events", selector, "--output=json")))["items"]
            # A warning stays on record after its cause has gone, as while the pod's image is pulled.
            pulled = max((_last_seen(event) for event in listed if event.get("reason") == "Pulling"), default="")
            for event in sorted(listed, key=_last_seen, reverse=True):
                if event["type"] == "Warning" and event["reason"] != "FailedScheduling" and _last_seen(event) >= pulled:
                    return JobStatus(state="stuck", words=_said(event))
        return JobStatus(state="queued", words=_said(_container_state(waiting).get("waiting", {})) or "Pending")

    def _log(self, pod: Object) -> str:
        with suppress(UnreachableError):
            return call(kubectl(self.site, "logs", pod["metadata"]["name"], "-c", CONTAINER))
        if pod["status"].get("phase") == "Succeeded":
            raise UnreachableError(f"the log of {pod['metadata']['name']}, which holds its records, can't be read")
        return ""

    def _objects(self) -> list[Object]:
        kinds = ",".join([*[JOBSETS] * self._as_jobset, "jobs", "pods"])
        listed = call(kubectl(self.site, "get", kinds, f"--selector={LABEL}={self.name}", "--output=json"))
        return [{"status": {}} | one for one in json.loads(listed)["items"]]

    @cached_property
    def _as_jobset(self) -> bool:
        if self.site.nodes == 1 or self.site.jobset is not None:
            return bool(self.site.jobset) and self.site.nodes > 1
        return has_kind(self.site, JOBSETS)

    def _pieces(self, shipment: Shipment) -> list[dict[str, bytes]]:
        size = sum(len(one) if isinstance(one, bytes) else one.stat().st_size for one in shipment.files().values())
        if size > MAX_SHIPPED_BYTES:
            raise SiteError(
                f"its files come to {format_bytes(size)}, over the limit of {format_bytes(MAX_SHIPPED_BYTES)} for a "
                "cluster. Put the data on a volume, and give its path there"
            )
        shipment.pack(stream := io.BytesIO())
        data = stream.getvalue()
        starts = enumerate(range(0, len(data), PIECE_BYTES))
        return [shipment.opening_files, *({f"piece-{n:03}": data[start : start + PIECE_BYTES]} for n, start in starts)]


def kubectl(site: KubernetesConfig, *arguments: str) -> list[str]:
    chosen = {"context": site.context, "namespace": site.namespace}
    return ["kubectl", *(f"--{key}={value}" for key, value in chosen.items() if value), *arguments]


def has_kind(site: KubernetesConfig, kind: str) -> bool:
    return (
        kind in call(kubectl(site, "api-resources", f"--api-group={kind.partition('.')[2]}", "--output=name")).split()
    )


def _index(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0))


def _container_state(pod: Object) -> Object:
    return next((one["state"] for one in pod["status"].get("containerStatuses", []) if one["name"] == CONTAINER), {})


def _conditions(holder: Object, *kinds: str) -> list[Object]:
    return [one for one in holder["status"].get("conditions", []) if one["type"] in kinds and one["status"] == "True"]


def _last_seen(event: Object) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or "")


def _said(holder: Object) -> str:
    return ": ".join(filter(None, (holder.get("reason"), holder.get("message")))).rstrip(".")
