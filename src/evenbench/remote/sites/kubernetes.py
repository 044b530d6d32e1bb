"""A Job or a JobSet, through the user's kubectl."""

from __future__ import annotations

import base64
import io
import json
import math
import threading
import time
from contextlib import closing, suppress
from functools import cached_property

from evenbench.records.launches import JobStatus
from evenbench.remote.agent.main import BUNDLE_PIECES, LAST_RECORDS, LAST_STATE, RECORD_PIECES
from evenbench.remote.agent.transfer import compress
from evenbench.remote.sites import manifests
from evenbench.remote.sites.bundle import Bundle, content_bytes
from evenbench.remote.sites.clients import last_lines
from evenbench.remote.sites.connection import agent_command, extract_records
from evenbench.remote.sites.errors import BusyError, SiteError, UnreachableError
from evenbench.remote.sites.groups import SharedConnection
from evenbench.remote.sites.job import Node, SiteJob
from evenbench.remote.sites.kubectl import Object, await_turn, call, has_kind, kubectl
from evenbench.remote.sites.kubernetes_nodes import fitted, has_node_for, list_nodes
from evenbench.remote.sites.kubernetes_objects import ClusterObjects, SharedFiles
from evenbench.remote.sites.kubernetes_states import (
    FATAL,
    NODE_FAULTS,
    conditions_of,
    container_state,
    hindrance,
    index_of,
    is_cut_off,
    is_quota_in_use,
    reason_of,
    unschedulable,
    waits_of,
)
from evenbench.remote.sites.manifests import CONTAINER, JOBSETS, Manifest
from evenbench.remote.sites.yaml_documents import as_yaml
from evenbench.store.listing import records_in
from evenbench.study.site_config import KubernetesConfig
from evenbench.util.files import short_hash, write_atomically
from evenbench.util.units import format_bytes

#: A ConfigMap holds 1 MiB.
PIECE_BYTES = 1_000_000
#: The cluster's database is no place for data sets.
MAX_SHIPPED_BYTES = 32_000_000
#: A job makes its pods at once, unless something is wrong.
MAKING_PODS_S = 10
#: A deleted pod has 30 s to end. One that outlasts this is on a node that does not answer.
LEAVING_S = 45
#: Each node of a group is asked for new records once in this time for every node that the group has.
COLLECTING_S = 3


class KubernetesJob(SiteJob[KubernetesConfig]):
    poll_s = 3.0
    _leader = ""
    _lacks_pods_since = math.inf
    _collected_at = -math.inf
    _last_reported: JobStatus | None = None

    def script(self, bundle: Bundle) -> str:
        shared = self._bundle_maps(bundle)
        made = f"# Made beside it: {len(shared)} ConfigMaps with the bundle, and the Secret {self.group.name}.\n"
        added = "# The launch adds the nodes' fast network, and what the namespace's Pod Security demands.\n"
        return made + added + as_yaml(*self._workload(self.site, bundle, shared))

    def check_reachable(self) -> None:
        self._objects.of_launch(self.name)
        self._check_nodes()

    def nodes(self, only: str | None = None) -> list[Node]:
        return list_nodes(self.site, only)

    def pinned(self) -> dict[str, str]:
        """Return the current context and namespace, so that the job is found after `kubectl config use-context`."""
        return self.group.once("context", self._current_context)

    def start(self, bundle: Bundle, variables: str) -> None:
        shared = self._bundle_maps(bundle)
        records = []
        if earlier := records_in(self.inbox):
            pieces = _pieces(RECORD_PIECES, compress(self.inbox, earlier))
            records = manifests.config_maps(self.name, f"{self.name}-records", pieces)
        fitting = self.group.once("fitted", lambda: fitted(self.site))
        site = self.site.model_copy(update={"rdma": fitting.rdma, "pod": fitting.pod})
        objects = [*records, *self._workload(site, bundle, [*shared, *records])]
        try:
            self._objects.create(self.name, objects, SharedFiles(shared, variables))
        except SiteError as error:
            if "exceeded quota" in str(error):
                raise BusyError(str(error), is_queue=bool(self.group.launched)) from None
            raise

    def poll(self) -> JobStatus:
        return self._status(is_last=False)

    def remove(self) -> None:
        if not self.is_done:
            with suppress(SiteError):
                self._status(is_last=True)
        self.close()
        self._objects.delete(self.name)
        deadline = time.monotonic() + LEAVING_S
        while pods := [item for item in self._objects.of_launch(self.name) if item["kind"] == "Pod"]:
            if time.monotonic() > deadline or all(map(is_cut_off, pods)):
                self._objects.delete_pods_by_force(self.name)
                return
            time.sleep(0.3)

    def _status(self, is_last: bool) -> JobStatus:
        objects = self._objects.of_launch(self.name)
        pods = sorted((item for item in objects if item["kind"] == "Pod"), key=index_of)
        jobs = [item for item in objects if item["kind"] != "Pod"]
        if pods and self._is_replacement(pods[0]):
            return JobStatus(state="failed", words="its pod was evicted, and the next one began without its records")
        reported = self._collect_from(pods[0], is_last) if pods and index_of(pods[0]) == 0 else None
        if reported and reported.state == "failed" and "SIGTERM" not in reported.words:
            return reported
        if failure := self._failure(pods, jobs):
            return failure
        if any(job["spec"].get("suspend") for job in jobs):
            # Kueue may also hold a job that names no queue.
            queue = f"the queue {self.site.queue}" if self.site.queue else "a queue"
            return JobStatus(state="queued", words=f"suspended until {queue} admits it")
        if not pods and any(conditions_of(job, "Complete") for job in jobs):
            return JobStatus(state="failed", words="its pod was removed before its records were collected")
        if cut_off := [pod["spec"].get("nodeName") for pod in pods if is_cut_off(pod)]:
            return JobStatus(state="stuck", words=f"the node {cut_off[0]} has stopped answering", node_fault=True)
        if len(pods) < self.site.nodes:
            return self._lacking_pods(jobs, has_some=bool(pods))
        self._lacks_pods_since = math.inf
        if pending := [pod for pod in pods if pod["status"].get("phase") == "Pending"]:
            return self._pending(pending)
        return JobStatus(state="running", words=reported.words if reported else "starting")

    def _failure(self, pods: list[Object], jobs: list[Object]) -> JobStatus | None:
        of_pod = next(filter(None, map(self._pod_failure, pods)), None)
        of_jobs = [reason_of(condition) for job in jobs for condition in conditions_of(job, "Failed", "FailureTarget")]
        if of_jobs and not pods:  # It went between two polls, and took its reason with it.
            of_pod = "its pod was evicted or deleted"
        if causes := list(filter(None, [of_pod, *of_jobs[:1]])):
            return JobStatus(state="failed", words=". ".join(causes), node_fault=causes[0].startswith(NODE_FAULTS))
        if not jobs:
            return JobStatus(state="failed", words=f"the cluster has no job {self.name}. Was it deleted?")
        return None

    def _pod_failure(self, pod: Object) -> str | None:
        status = pod["status"]
        state = container_state(pod)
        if disruptions := conditions_of(pod, "DisruptionTarget"):
            return reason_of(disruptions[0])
        if fatal := waits_of(pod, FATAL):
            return fatal[0]
        if status.get("phase") != "Failed" or pod["metadata"].get("deletionTimestamp"):
            return None
        if status.get("reason") or "terminated" not in state:
            return reason_of(status)
        lines = [line for line in self._pod_log(pod).splitlines() if not line.startswith((LAST_RECORDS, LAST_STATE))]
        output = last_lines("\n".join(lines), 2)
        ended = f"{reason_of(state['terminated'])}, status {state['terminated'].get('exitCode')}"
        return f"pod {pod['metadata']['name']}: {ended}: {output}".removesuffix(": ")

    def _lacking_pods(self, jobs: list[Object], has_some: bool) -> JobStatus:
        """Say why pods are not made. Pod Security, a quota or a webhook may refuse them."""
        self._lacks_pods_since = min(self._lacks_pods_since, time.monotonic())
        events = self._objects.events([job["metadata"]["name"] for job in jobs])
        if refusal := next(filter(None, (hindrance(job, events) for job in jobs)), None):
            # Pods that have started would hold their GPUs, and the quota, while they waited.
            is_queue = is_quota_in_use(refusal.words) and not has_some
            return JobStatus(state="queued", words=refusal.words) if is_queue else refusal
        if time.monotonic() - self._lacks_pods_since < MAKING_PODS_S:
            return JobStatus(state="queued", words="Pending")
        advice = "Only its events say why, and you may not list those" if events is None else "Does its controller run?"
        return JobStatus(state="stuck", words=f"the job {self.name} has not made its pods. {advice}")

    def _pending(self, pods: list[Object]) -> JobStatus:
        if refusal := next(filter(None, map(unschedulable, pods)), None):
            return self._stuck_on_nodes() or JobStatus(
                state="queued" if self._waits_for_gpus(pods[0], refusal) else "stuck", words=refusal
            )
        events = self._objects.events([pod["metadata"]["name"] for pod in pods])
        if hindered := next(filter(None, (hindrance(pod, events) for pod in pods)), None):
            return self._stuck_on_nodes() or hindered
        waiting = reason_of(container_state(pods[0]).get("waiting", {})) or "Pending"
        return JobStatus(state="queued", words=waiting if events is not None else f"{waiting} (no right to events)")

    def _waits_for_gpus(self, pod: Object, refusal: str) -> bool:
        """Return whether a lone pod only waits for other pods to free a node's GPUs."""
        site = self.site
        if site.nodes > 1 or f"Insufficient {site.gpu_resource}" not in refusal:
            return False
        if site.node:  # It was just seen to have them.
            return True
        with suppress(SiteError):
            # Nodes without GPUs are "insufficient" too, and those with GPUs may be the ones that a taint bars.
            return has_node_for(site, pod)
        return False

    def _collect_from(self, pod: Object, is_last: bool) -> JobStatus | None:
        """Fetch records from the first pod's agent, or from its log once it has ended."""
        self._leader = pod["metadata"]["name"]
        if "running" in container_state(pod) and not is_cut_off(pod):
            with suppress(UnreachableError):  # It may just have ended. Its log will have the records.
                return self._collect_in_turn(is_last) if self.site.is_peer else self._collect()[0]
        elif "terminated" in container_state(pod):
            lines = self._pod_log(pod).splitlines()
            if text := "".join(line.removeprefix(LAST_RECORDS) for line in lines if line.startswith(LAST_RECORDS)):
                extract_records(base64.b64decode(text[: len(text) // 4 * 4]), self.inbox)
            if lines and lines[-1].startswith(LAST_STATE):
                return JobStatus.model_validate_json(lines[-1].removeprefix(LAST_STATE))
        return None

    def _collect_in_turn(self, is_last: bool) -> JobStatus | None:
        """Collect over a connection that is closed again: before the pod is deleted, and else when there is time."""
        is_due = time.monotonic() > self._collected_at + COLLECTING_S * self.group.size
        if is_last or (is_due and not self._pod_turn.locked()):
            with self._pod_turn, closing(self):
                self._collected_at = time.monotonic()
                self._last_reported = self._collect()[0]
        return self._last_reported

    def _pod_log(self, pod: Object) -> str:
        with suppress(UnreachableError), self._pod_turn:
            return call(self.site, "logs", pod["metadata"]["name"], "-c", CONTAINER)
        if pod["status"].get("phase") == "Succeeded":
            raise UnreachableError(f"the log of {pod['metadata']['name']}, which holds its records, can't be read")
        return ""

    @cached_property
    def _pod_turn(self) -> threading.Lock:
        """Held for a call about one pod, so that hundreds of those don't delay the calls about all."""
        return self.group.once("pod turn", threading.Lock)

    @cached_property
    def _connection(self) -> SharedConnection:
        return SharedConnection(retry_s=0)  # Each pod has an agent of its own.

    def _agent_command(self) -> list[str]:
        await_turn(self.site)
        return kubectl(self.site, "exec", "-i", self._leader, "-c", CONTAINER, "--", *agent_command(self.site.python))

    def _is_replacement(self, pod: Object) -> bool:
        """Return whether this first pod is another than the one that began the job.

        A queue may evict a pod and admit another, whose trials must not be mixed with the first one's.
        """
        note = self.inbox / f".{self.name}.pod"
        if not note.exists() and not index_of(pod) and pod["status"].get("phase") != "Pending":
            write_atomically(note, pod["metadata"]["name"])
        return note.exists() and not index_of(pod) and note.read_text(encoding="utf-8") != pod["metadata"]["name"]

    def _current_context(self) -> dict[str, str]:
        with suppress(UnreachableError, LookupError, TypeError):  # Inside a cluster there is no context.
            chosen = json.loads(call(self.site, "config", "view", "--minify", "--output=json"))["contexts"][0]
            namespace = self.site.namespace or chosen["context"].get("namespace") or "default"
            return {"context": chosen["name"], "namespace": namespace}
        return {}

    def _workload(self, site: KubernetesConfig, bundle: Bundle, config_maps: list[Manifest]) -> list[Manifest]:
        names = [config_map["metadata"]["name"] for config_map in config_maps]
        payload = manifests.agent(site, self.group.name, names, bundle.identity)
        return manifests.workload(site, self.name, payload, self._as_jobset)

    def _bundle_maps(self, bundle: Bundle) -> list[Manifest]:
        """Return the ConfigMaps with the bundle, which is stored once for a whole group."""
        return self.group.once("maps", lambda: self._split(bundle))

    def _split(self, bundle: Bundle) -> list[Manifest]:
        size = sum(map(content_bytes, bundle.files().values()))
        if size > MAX_SHIPPED_BYTES:
            raise SiteError(
                f"its files come to {format_bytes(size)}, over the limit of {format_bytes(MAX_SHIPPED_BYTES)} for a "
                "cluster. Put the data on a volume, and give its path there"
            )
        stream = io.BytesIO()
        bundle.without_records().write_archive(stream)
        pieces = [bundle.bootstrap_files, *_pieces(BUNDLE_PIECES, stream.getvalue())]
        # Another command's may be there still, for the nodes that it launched.
        prefix = f"{self.group.name}-{short_hash(time.time())[:6]}" if self.site.is_peer else self.name
        return manifests.config_maps(self.group.name, prefix, pieces)

    @property
    def _objects(self) -> ClusterObjects:
        return ClusterObjects(self.site, self.group, [JOBSETS, "jobs", "pods"] if self._as_jobset else ["jobs", "pods"])

    @cached_property
    def _as_jobset(self) -> bool:
        if self.site.nodes == 1:
            return False
        if self.site.jobset is not None:
            return self.site.jobset
        return has_kind(self.site, JOBSETS)


def _pieces(prefix: str, archive: bytes) -> list[dict[str, bytes]]:
    """Split an archive into the contents of ConfigMaps."""
    starts = range(0, len(archive), PIECE_BYTES)
    return [{f"{prefix}{number:03}": archive[start : start + PIECE_BYTES]} for number, start in enumerate(starts)]
