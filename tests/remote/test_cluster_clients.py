"""What Slurm's and Kubernetes' clients are asked, and how their answers are read, with stand-ins for them."""

import json
import os
import shlex
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from services import write_program

from evenbench.remote.sites.controller import job_for
from evenbench.remote.sites.errors import BusyError, SiteError
from evenbench.remote.sites.kubernetes_nodes import fitted
from evenbench.remote.sites.manifests import REQUIRED, Payload, pod_spec
from evenbench.study.site_config import stored_site


@pytest.fixture
def job(home, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}:{os.environ['PATH']}")
    with ExitStack() as stack:
        yield lambda **keys: stack.enter_context(closing(job_for(stored_site(keys), "job-1", Path("inbox"))))


def answering(program, text):
    write_program(Path("bin", program), f'echo "$@" >>{Path(program).absolute()}.asked; echo {shlex.quote(text)}')


def test_only_a_job_that_no_others_end_will_start_is_stuck(job):
    slurm = job(kind="slurm")
    reasons = {
        "queued": [
            *("Resources", "QOSMaxGRESPerUser", "AssocGrpGRES", "ReqNodeNotAvail, Reserved for maintenance"),
            *("PartitionDown", "ReqNodeNotAvail, UnavailableNodes:n[3-4]"),
        ],
        "stuck": ["PartitionTimeLimit", "QOSMinGRES", "QOSMaxCpuPerNode", "MaxMemPerLimit", "DependencyNeverSatisfied"],
    }
    for state, examples in reasons.items():
        for reason in examples:
            answering("squeue", f"7|PENDING|{reason}|job-1")
            assert slurm.poll().state == state, reason


@pytest.mark.parametrize("prefix", ["slurmstepd-n1:", "[2026-03-30T19:37:26.096]"])
def test_a_job_that_slurm_has_forgotten_ended_for_the_reason_in_its_log(job, home, prefix):
    answering("squeue", "")
    folder = home / "jobs/job"
    folder.mkdir(parents=True)
    (folder / "state").write_text(json.dumps({"state": "failed", "words": "it was told to stop (SIGTERM)"}))
    (folder / "slurm.log").write_text(f"{prefix} error: *** JOB 7 ON n1 CANCELLED AT 19:37 DUE TO TIME LIMIT ***\n")
    assert "DUE TO TIME LIMIT" in job(kind="slurm").poll().words


def test_a_job_on_one_node_asks_about_that_node_alone(job):
    answering("squeue", "")
    answering("sinfo", "n2|main*|down*|(null)|no power")
    with pytest.raises(SiteError, match="no power"):
        job(kind="slurm", node="n2").check_reachable()
    assert "--nodes=n2" in Path("sinfo.asked").read_text()
    answering("kubectl", json.dumps({"items": []}))
    with pytest.raises(SiteError, match="n2 is absent"):
        job(kind="kubernetes", node="n2").check_reachable()
    assert "--field-selector=metadata.name=n2" in Path("kubectl.asked").read_text()


def pod(phase, waiting=None, conditions=()):
    containers = [{"name": "evenbench", "state": {"waiting": {"reason": waiting}}}] if waiting else []
    status = {"phase": phase, "containerStatuses": containers, "conditions": list(conditions)}
    return {"kind": "Pod", "spec": {"nodeName": "n1"}, "status": status}


def event(name, kind, reason, at, message=""):
    return {"involvedObject": {"name": name}, "type": kind, "reason": reason, "lastTimestamp": at, "message": message}


def kubernetes_has(*pods, events=(), nodes=(), labels=None):
    """Answer with a Job and these pods. With `events=None`, listing those is forbidden."""
    launch = {"evenbench/launch": "job-1"}
    objects = [{"kind": "Job", "metadata": {"name": "job-1", "labels": launch}, "spec": {}}]
    objects += [item | {"metadata": {"name": "pod", "labels": launch}} for item in pods]
    answers = {
        "jobs,pods": {"items": objects},
        "nodes": {"items": nodes},
        "namespace": {"metadata": {"labels": labels}},
    }
    if events is not None:
        answers["events"] = {"items": events}
    cases = "".join(f"*' {kind} '*) echo {shlex.quote(json.dumps(answer))};;" for kind, answer in answers.items())
    write_program(Path("bin/kubectl"), f'case " $* " in {cases} *) echo Forbidden >&2; exit 1;; esac')


def node(name="n1", ready="True", **allocatable):
    status = {"conditions": [{"type": "Ready", "status": ready}], "allocatable": {"nvidia.com/gpu": "8"} | allocatable}
    return {"metadata": {"name": name}, "spec": {}, "status": status}


def test_a_failed_pull_is_stuck_until_it_is_tried_again(job):
    failed = event("pod", "Warning", "Failed", "10:01")
    kubernetes_has(pod("Pending", "ImagePullBackOff"), events=[event("pod", "Normal", "Pulling", "10:00"), failed])
    assert job(kind="kubernetes").poll().state == "stuck"
    kubernetes_has(pod("Pending", "ImagePullBackOff"), events=[event("pod", "Normal", "Pulling", "10:02"), failed])
    assert job(kind="kubernetes").poll().state == "queued"
    kubernetes_has(pod("Pending", "InvalidImageName"))
    assert job(kind="kubernetes").poll().state == "failed"


def test_a_refused_pod_is_stuck_with_or_without_the_right_to_events(job, monkeypatch):
    quota = "exceeded quota: q, requested: requests.nvidia.com/gpu=8, used: requests.nvidia.com/gpu={}, limited: x=8"
    for message, state in {
        "violates PodSecurity": "stuck",
        quota.format(0): "stuck",
        quota.format(8): "queued",
    }.items():
        kubernetes_has(events=[event("job-1", "Warning", "FailedCreate", "10:00", message)])
        status = job(kind="kubernetes").poll()
        assert (status.state, status.words) == (state, f"FailedCreate: {message}")
    monkeypatch.setattr("evenbench.remote.sites.kubernetes.MAKING_PODS_S", 0)
    kubernetes_has(events=None)
    status = job(kind="kubernetes").poll()
    assert status.state == "stuck" and "you may not list" in status.words


def test_a_busy_node_is_waited_for_and_a_dead_one_is_at_fault(job):
    busy = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "Insufficient nvidia.com/gpu",
    }
    for ready, expected in {"True": ("queued", False), "Unknown": ("stuck", True)}.items():
        kubernetes_has(pod("Pending", conditions=[busy]), nodes=[node(ready=ready)])
        status = job(kind="kubernetes", node="n1", gpus=8).poll()
        assert (status.state, status.node_fault) == expected
    kubernetes_has(pod("Running", conditions=[{"type": "ContainersReady", "status": "True"}]))
    status = job(kind="kubernetes").poll()
    assert (status.state, status.node_fault) == ("stuck", True)


@pytest.mark.parametrize(
    ("offered", "keys", "level", "asked", "locks_memory"),
    [
        ({"vpc.amazonaws.com/efa": "32"}, {}, None, {"vpc.amazonaws.com/efa": "32"}, True),
        ({"vpc.amazonaws.com/efa": "32"}, {"gpus": 4}, "baseline", {"vpc.amazonaws.com/efa": "16"}, False),
        ({"rdma/shared_ib": "1k"}, {}, None, {"rdma/shared_ib": "1"}, True),
        ({"rdma/ib": "64"}, {"rdma": False}, None, {}, False),
        ({}, {"rdma": {"example.com/nic": 2}}, None, {"example.com/nic": "2"}, True),
        ({}, {}, None, {}, False),
    ],
)
def test_pods_on_several_nodes_ask_for_the_nodes_fast_network(offered, keys, level, asked, locks_memory, job):
    labels = {"pod-security.kubernetes.io/enforce": level}
    kubernetes_has(nodes=[node("n1", **offered), node("n2", **offered), node("n3")], labels=labels)
    site = stored_site({"kind": "kubernetes", "nodes": 2, "gpus": 8} | keys)
    (container,) = pod_spec(fitted(site), Payload([], [], {"mount": "/a"}), "")["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": str(site.gpus)} | asked
    assert ("IPC_LOCK" in json.dumps(container)) == locks_memory


def refusal_of(bound_job):
    """Return whether its node is waited for, and whether it is at fault."""
    with pytest.raises(SiteError) as refused:
        bound_job.check_reachable()
    return isinstance(refused.value, BusyError), refused.value.node_fault


def test_a_node_that_may_return_is_waited_for_and_one_that_is_set_aside_is_not_at_fault(job):
    answering("squeue", "")
    for state, expected in {"drained": (True, False), "idle*": (True, True), "down*": (False, True)}.items():
        answering("sinfo", f"n1|main*|{state}|(null)|none")
        assert refusal_of(job(kind="slurm", node="n1")) == expected, state
    kubernetes_has(nodes=[node() | {"spec": {"unschedulable": True}}])
    assert refusal_of(job(kind="kubernetes", node="n1")) == (True, False)
    for minutes, expected in {1: (True, True), 60: (False, True)}.items():
        away = node(ready="False")
        since = datetime.now(UTC) - timedelta(minutes=minutes)
        away["status"]["conditions"][0]["lastTransitionTime"] = f"{since:%Y-%m-%dT%H:%M:%SZ}"
        kubernetes_has(nodes=[away])
        assert refusal_of(job(kind="kubernetes", node="n1")) == expected


@pytest.mark.parametrize(("tolerated", "state"), [("gpu", "queued"), ("other", "stuck")])
def test_only_a_taint_on_the_nodes_with_gpus_ends_the_wait_for_them(job, tolerated, state):
    words = "1 Insufficient nvidia.com/gpu, 1 node(s) had untolerated taint {team: a}"
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": words}
    waiting = pod("Pending", conditions=[refused])
    waiting["spec"]["tolerations"] = [{"key": tolerated, "operator": "Exists"}]
    kubernetes_has(waiting, nodes=[node() | {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}}])
    assert job(kind="kubernetes", gpus=8).poll().state == state


def test_the_users_node_affinity_holds_together_with_the_node():
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]} for zone in "ab"]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}, "podAffinity": {REQUIRED: []}}
    site = stored_site({"kind": "kubernetes", "node": "n1", "pod": {"spec": {"affinity": affinity}}})
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    both = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term | by_name for term in terms]}}}
    assert pod_spec(site, Payload([], [], {"mount": "/a"}), "")["affinity"] == affinity | both
