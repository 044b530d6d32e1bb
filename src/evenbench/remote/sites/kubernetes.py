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
from evenbench.remote.sites.bundle import Bundle, content_bytes
from evenbench.remote.sites.clients import last_lines, run_client
from evenbench.remote.sites.connection import agent_command, extract_records
from evenbench.remote.sites.errors import SiteError, UnreachableError
from evenbench.remote.sites.job import Node, SiteJob
from evenbench.remote.sites.manifests import CONTAINER, JOBSETS, LABEL
from evenbench.remote.sites.yaml_documents import as_yaml
from evenbench.study.site_config import KubernetesConfig
from evenbench.util.files import write_atomically
from evenbench.util.units import format_bytes

#: A ConfigMap holds 1 MiB.
PIECE_BYTES = 1_000_000
#: The cluster's database is no place for data sets.
MAX_SHIPPED_BYTES = 32_000_000
FATAL = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
GPU_SIGNS = re.compile(r"\.com/gpu|accelerator")
Object = dict[str, Any]


class KubernetesJob(SiteJob[KubernetesConfig]):
    poll_s = 3.0
    _leader = ""

    def script(self, bundle: Bundle) -> str:
        count = len(self._pieces(bundle))
        made = f"# Made beside it: {count} ConfigMaps {self.name}-N with the bundle, and the Secret {self.name}.\n"
        return made + as_yaml(*self._workload(count))

    def check_reachable(self) -> None:
        self._objects()
        self._check_node(self.site.node)

    def nodes(self, only: str | None = None) -> list[Node]:
        site = self.site
        selector = ",".join(f"{key}={value}" for key, value in site.node_selector.items())
        flags = [f"--selector={selector}"]
        if only:
            flags.append(f"--field-selector=metadata.name={only}")
        nodes = []
        for node in json.loads(run_client(kubectl(site, "get", "nodes", *flags, "--output=json")))["items"]:
            gpus = node["status"].get("allocatable", {}).get(site.gpu_resource)
            taints = [taint["key"] for taint in node["spec"].get("taints", [])]
            if site.gpus:
                # A node whose driver never came up has no such resource, and still its label or its taint.
                labels = node["metadata"].get("labels", {})
                is_wanted = gpus is not None or any(GPU_SIGNS.search(key) for key in (*taints, *labels))
            else:
                is_wanted = not any("control-plane" in key for key in taints)
            if selector or is_wanted:
                nodes.append(Node.for_site(site, node["metadata"]["name"], int(gpus or 0), _node_problem(node)))
        return nodes

    def pinned(self) -> dict[str, str]:
        """Return the current context and namespace, so that the job is found after `kubectl config use-context`."""
        with suppress(UnreachableError, LookupError, TypeError):  # Inside a cluster there is no context.
            config = json.loads(run_client(kubectl(self.site, "config", "view", "--minify", "--output=json")))
            chosen = config["contexts"][0]
            namespace = self.site.namespace or chosen["context"].get("namespace") or "default"
            return {"context": chosen["name"], "namespace": namespace}
        return {}

    def start(self, bundle: Bundle, variables: str) -> None:
        pieces = self._pieces(bundle)
        objects = as_yaml(*self._workload(len(pieces))).encode()
        maps = "".join(map(json.dumps, manifests.config_maps(self.name, pieces))).encode()
        create = kubectl(self.site, "create", "--filename=-")
        run_client([*create, "--dry-run=server"], objects, SiteError)
        secret = kubectl(self.site, "create", "secret", "generic", self.name, "--from-file=variables=/dev/stdin")
        run_client(secret, variables.encode(), SiteError)
        run_client(create, maps, SiteError)
        run_client(create, objects, SiteError)

    def poll(self) -> JobStatus:
        objects = self._objects()
        pods = sorted((item for item in objects if item["kind"] == "Pod"), key=_index)
        jobs = [item for item in objects if item["kind"] != "Pod"]
        if pods and self._is_replacement(pods[0]):
            return JobStatus(state="failed", words="its pod was evicted, and the next one began without its records")
        reported = self._collect_from(pods[0]) if pods and _index(pods[0]) == 0 else None
        if reported and reported.state == "failed" and "SIGTERM" not in reported.words:
            return reported
        pod_failures = list(filter(None, map(self._failure, pods)))
        job_failures = [_reason(condition) for job in jobs for condition in _conditions(job, "Failed", "FailureTarget")]
        if causes := pod_failures[:1] + job_failures[:1]:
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
        return JobStatus(state="running", words=reported.words if reported else "starting")

    def remove(self) -> None:
        if not self.is_done:
            with suppress(SiteError):
                self.poll()
        self.close()
        kinds = [*self._workload_kinds, "configmaps"]
        if self.site.nodes > 1:
            kinds.append("services")
        selector = f"--selector={LABEL}={self.name}"
        run_client(kubectl(self.site, "delete", ",".join(kinds), selector, "--cascade=background"))
        run_client(kubectl(self.site, "delete", "secret", self.name, "--ignore-not-found"))

    def _agent_command(self) -> list[str]:
        return kubectl(self.site, "exec", "-i", self._leader, "-c", CONTAINER, "--", *agent_command(self.site.python))

    def _workload(self, maps: int) -> list[manifests.Manifest]:
        return manifests.workload(self.site, self.name, manifests.agent(self.site, self.name, maps), self._as_jobset)

    def _is_replacement(self, pod: Object) -> bool:
        """Return whether this first pod is another than the one that began the job.

        A queue may evict a pod and admit another, whose trials must not be mixed with the first one's.
        """
        note = self.inbox / f".{self.name}.pod"
        if not note.exists() and not _index(pod) and pod["status"].get("phase") != "Pending":
            write_atomically(note, pod["metadata"]["name"])
        return note.exists() and not _index(pod) and note.read_text(encoding="utf-8") != pod["metadata"]["name"]

    def _collect_from(self, pod: Object) -> JobStatus | None:
        """Fetch records from the first pod's agent, or from its log once it has ended."""
        self._leader = pod["metadata"]["name"]
        if "running" in _container_state(pod):
            with suppress(UnreachableError):  # It may just have ended. Its log will have the records.
                return self._collect()[0]
        elif "terminated" in _container_state(pod):
            lines = self._pod_log(pod).splitlines()
            if text := "".join(line.removeprefix(LAST_RECORDS) for line in lines if line.startswith(LAST_RECORDS)):
                extract_records(base64.b64decode(text[: len(text) // 4 * 4]), self.inbox)
            if lines and lines[-1].startswith(LAST_STATE):
                return JobStatus.model_validate_json(lines[-1].removeprefix(LAST_STATE))
        return None

    def _failure(self, pod: Object) -> str | None:
        status = pod["status"]
        state = _container_state(pod)
        if disruptions := _conditions(pod, "DisruptionTarget"):
            return _reason(disruptions[0])
        if state.get("waiting", {}).get("reason") in FATAL:
            return _reason(state["waiting"])
        if status.get("phase") != "Failed" or pod["metadata"].get("deletionTimestamp"):
            return None
        if status.get("reason") or "terminated" not in state:
            return _reason(status)
        lines = [line for line in self._pod_log(pod).splitlines() if not line.startswith((LAST_RECORDS, LAST_STATE))]
        output = last_lines("\n".join(lines), 2)
        ended = f"{_reason(state['terminated'])}, status {state['terminated'].get('exitCode')}"
        return f"pod {pod['metadata']['name']}: {ended}: {output}".removesuffix(": ")

    def _waiting(self, waiting: Object) -> JobStatus:
        for condition in waiting["status"].get("conditions", []):
            if condition.get("reason") == "Unschedulable":
                return JobStatus(state="stuck", words=_reason(condition))
        selector = f"--field-selector=involvedObject.name={waiting['metadata']['name']}"
        with suppress(SiteError):
            listed = json.loads(run_client(kubectl(self.site, "get", "events", selector, "--output=json")))["items"]
            # A warning stays on record after its cause has gone, as while the pod's image is pulled.
            pulled = max((_last_seen(event) for event in listed if event.get("reason") == "Pulling"), default="")
            for event in sorted(listed, key=_last_seen, reverse=True):
                if event["type"] == "Warning" and event["reason"] != "FailedScheduling" and _last_seen(event) >= pulled:
                    return JobStatus(state="stuck", words=_reason(event))
        return JobStatus(state="queued", words=_reason(_container_state(waiting).get("waiting", {})) or "Pending")

    def _pod_log(self, pod: Object) -> str:
        with suppress(UnreachableError):
            return run_client(kubectl(self.site, "logs", pod["metadata"]["name"], "-c", CONTAINER))
        if pod["status"].get("phase") == "Succeeded":
            raise UnreachableError(f"the log of {pod['metadata']['name']}, which holds its records, can't be read")
        return ""

    def _objects(self) -> list[Object]:
        kinds = ",".join(self._workload_kinds)
        listed = run_client(kubectl(self.site, "get", kinds, f"--selector={LABEL}={self.name}", "--output=json"))
        return [{"status": {}} | item for item in json.loads(listed)["items"]]

    @property
    def _workload_kinds(self) -> list[str]:
        return [JOBSETS, "jobs", "pods"] if self._as_jobset else ["jobs", "pods"]

    @cached_property
    def _as_jobset(self) -> bool:
        if self.site.nodes == 1:
            return False
        if self.site.jobset is not None:
            return self.site.jobset
        return has_kind(self.site, JOBSETS)

    def _pieces(self, bundle: Bundle) -> list[dict[str, bytes]]:
        """Split the bundle into the contents of ConfigMaps."""
        size = sum(map(content_bytes, bundle.files().values()))
        if size > MAX_SHIPPED_BYTES:
            raise SiteError(
                f"its files come to {format_bytes(size)}, over the limit of {format_bytes(MAX_SHIPPED_BYTES)} for a "
                "cluster. Put the data on a volume, and give its path there"
            )
        stream = io.BytesIO()
        bundle.write_archive(stream)
        data = stream.getvalue()
        pieces = [bundle.bootstrap_files]
        for number, start in enumerate(range(0, len(data), PIECE_BYTES)):
            pieces.append({f"piece-{number:03}": data[start : start + PIECE_BYTES]})
        return pieces


def kubectl(site: KubernetesConfig, *arguments: str) -> list[str]:
    chosen = {"context": site.context, "namespace": site.namespace}
    return ["kubectl", *(f"--{key}={value}" for key, value in chosen.items() if value), *arguments]


def has_kind(site: KubernetesConfig, kind: str) -> bool:
    group = kind.partition(".")[2]
    return kind in run_client(kubectl(site, "api-resources", f"--api-group={group}", "--output=name")).split()


def _node_problem(node: Object) -> str:
    if not _conditions(node, "Ready"):
        return "not ready"
    return "cordoned" if node["spec"].get("unschedulable") else ""


def _index(pod: Object) -> int:
    return int(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0))


def _container_state(pod: Object) -> Object:
    containers = pod["status"].get("containerStatuses", [])
    return next((container["state"] for container in containers if container["name"] == CONTAINER), {})


def _conditions(holder: Object, *kinds: str) -> list[Object]:
    """Return the object's conditions of these types that are true."""
    conditions = holder["status"].get("conditions", [])
    return [condition for condition in conditions if condition["type"] in kinds and condition["status"] == "True"]


def _last_seen(event: Object) -> str:
    return str(event.get("lastTimestamp") or event.get("eventTime") or "")


def _reason(holder: Object) -> str:
    return ": ".join(filter(None, (holder.get("reason"), holder.get("message")))).rstrip(".")
