"""Studies on a real Kubernetes. Its pods have no network, and work from a volume that was prepared beforehand."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from services import BARE_PYTHON, sh
from services.images import BASE, OWN_PACKAGES
from services.kubernetes import kubernetes
from support import AWKWARD, ROOT, SCRIPTS, interrupt_and_resume, stored_trials, text_of, wait_until, write_study

import evenbench
from evenbench import cache

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clients(podman_variables):
    prepare = """
import subprocess, sys, pathlib
from evenbench.agent.harness import ensure_harness
ensure_harness(*map(pathlib.Path, sys.argv[1:]), None, lambda command, **_: subprocess.check_call(command), print)
"""
    sh(BARE_PYTHON, "-c", prepare, cache.home(), ROOT / "src", cwd=ROOT / "src")
    with kubernetes(podman_variables) as folder:
        yield folder


@pytest.fixture(autouse=True)
def with_kubectl(clients, monkeypatch):
    monkeypatch.setenv("PATH", f"{clients}:{os.environ['PATH']}")
    yield
    assert "evenbench" not in sh("kubectl", "get", "jobs,pods,services,configmaps,secrets", "--output=name")


def site(name="k8s", **keys):
    volumes = [{"mount": "/cache/harness", "host_path": str(cache.home() / "harness")}]
    volumes.append({"mount": "/packages", "host_path": OWN_PACKAGES, "read_only": True})
    return {"name": name, "kind": "kubernetes", "image": BASE, "home": "/cache", "volumes": volumes} | keys


def net(name="a", file="numpy_net.py", **params):
    shutil.copy(SCRIPTS / file, file)
    return {"name": name, "command": f"python3 {file}", "env": {"PYTHONPATH": "/packages"}, "params": params}


def pods(*flags):
    return json.loads(sh("kubectl", "get", "pods", "--output=json", *flags))["items"]


def test_the_pod_finishes_alone_and_its_records_are_still_had(cli, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "not-for-a-manifest-1")
    sh(
        "kubectl",
        "patch",
        "node/node1",
        "--subresource=status",
        '--patch={"status":{"capacity":{"nvidia.com/gpu":"2"}}}',
    )
    told = net("b") | {"command": 'echo "$HF_TOKEN|$NOTE"; python3 numpy_net.py'}
    keys = {"gpus": 2, "node_selector": {"kubernetes.io/hostname": "node1"}, "tolerations": [{"operator": "Exists"}]}
    study = write_study(net(), told, sites=[site(secrets=["HF_TOKEN"], env={"NOTE": AWKWARD}, **keys)], rounds=2)

    def meanwhile():
        (pod,) = wait_until(lambda: pods("--field-selector=status.phase=Succeeded"))
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
        assert secret not in sh("kubectl", "get", "jobs,pods,configmaps", "--output=json")

    rows = interrupt_and_resume(cli, study, meanwhile)
    assert [(row["rounds"], row["check"]["status"]) for row in rows] == [(2, "same")] * 2
    assert f"<secret:HF_TOKEN>|{AWKWARD}" in text_of("run")
    assert secret not in text_of("run")


def test_a_command_runs_in_the_pods_of_an_indexed_job():
    study = {"contenders": [net(file="across_nodes.py") | {"nodes": "all"}], "sites": [site(nodes=2)]}
    (row,) = evenbench.run(study, "run", 1).results
    assert row["metrics"]["step_s"]["value"] >= 0.02, row
    assert "rank 1 has ended" in text_of("run/sites/k8s/logs")


def test_what_the_cluster_refuses_fails_in_its_words_and_alone():
    sites = {
        "Insufficient nvidia.com/gpu": site("greedy", gpus=16, wait="2s"),
        "ImagePullBackOff": site("unpullable", image="localhost:1/absent:1"),
        "Unsupported value": site("rejected", tolerations=[{"operator": "Maybe"}]),
        "serviceaccount": site("nobody", service_account="absent", wait="2s"),
        "executable file not found": site("snakeless", python="no-python"),
        "nowhere": site("lost", context="nowhere"),
    }
    run = evenbench.run({"contenders": [{"command": "true"}], "sites": [*sites.values(), site()]}, rounds=1)
    reasons = {row["site"]: row["reason"] for row in run.results}
    assert reasons.pop("k8s") is None
    assert all(words in reasons[own["name"]] for words, own in sites.items()), reasons


def test_an_evicted_pod_keeps_its_trials_and_another_goes_on(cli):
    process = cli.start(
        "run", write_study(net(sleep=0.03), net("b", sleep=0.03), sites=[site()], rounds=1), "--out", "run"
    )
    kept = wait_until(lambda: stored_trials("run"))
    name = pods()[0]["metadata"]["name"]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    sh("kubectl", "create", f"--raw=/api/v1/namespaces/default/pods/{name}/eviction", "--filename=-", input=eviction)
    assert "Eviction" in process.communicate()[0]
    assert [row["check"]["status"] for row in cli.json("resume", "run")["results"]] == ["same"] * 2
    assert kept.items() < stored_trials("run").items()


def test_a_queued_job_starts_when_it_is_admitted_and_is_cancelled_whole(cli):
    process = cli.start("run", write_study({"command": "sleep 1"}, sites=[site(queue="q")], rounds=999), "--out", "run")
    wait_until(lambda: Path("run/launches").exists() and "queue q" in evenbench.status("run")[0]["words"])
    process.kill()
    sh("kubectl", "patch", "job", evenbench.status("run")[0]["job"], '--patch={"spec":{"suspend":false}}')
    wait_until(lambda: evenbench.status("run")[0]["trials"])
    sh("kubectl", "config", "set-context", "--current", "--namespace=kube-public")
    try:
        assert cli.json("cancel", "run")["sites"][0]["state"] == "cancelled"
    finally:
        sh("kubectl", "config", "set-context", "--current", "--namespace=default")


def test_a_cluster_with_jobsets_gets_one(cli):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "jobset.x-k8s.io", "scope": "Namespaced", "names": {"plural": "jobsets", "kind": "JobSet"}}
    spec["versions"] = [{"name": "v1alpha2", "served": True, "storage": True, "schema": schema}]
    metadata = {"name": "jobsets.jobset.x-k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}}
    kind = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": spec,
    }
    sh("kubectl", "create", "--filename=-", input=json.dumps(kind))
    try:
        sh("kubectl", "wait", "crd", metadata["name"], "--for=condition=Established")
        process = cli.start("run", write_study({"command": "true"}, sites=[site(nodes=2)]), "--out", "run")
        wait_until(lambda: sh("kubectl", "get", "jobsets", "--output=name"))
        process.kill()
        cli("cancel", "run")
        assert not sh("kubectl", "get", "jobsets", "--output=name")
    finally:
        subprocess.run(["kubectl", "delete", "crd", metadata["name"]], check=True)
