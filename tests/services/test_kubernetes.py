"""Studies on a real Kubernetes. Its pods have no network, and work from a volume that was prepared beforehand."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import constants
from ruamel.yaml import YAML
from support import (
    AWKWARD,
    ROOT,
    SCRIPTS,
    SMOL,
    check_recovered,
    interrupt_and_resume,
    stored_trials,
    text_of,
    wait_until,
    write_study,
)

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.models import hub
from evenbench.recipes.catalog import built_in, recipe_named
from evenbench.recipes.chart import chart
from evenbench.recipes.placement import Choices, place
from evenbench.recipes.rendering import plain_manifests
from evenbench.records.plan import Contender
from evenbench.util import cache
from evenbench.util.files import write_atomically
from evenbench.util.progress import Progress
from services import BARE_PYTHON, sh
from services.images import BASE, OWN_PACKAGES
from services.kubernetes import helm, jobset_kind, kubernetes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clients(podman_variables):
    prepare = """
import subprocess, sys, pathlib
from evenbench.remote.agent.install import ensure_harness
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
    keys["env"] = {"EVENBENCH_TURNS": os.environ["EVENBENCH_TURNS"]} | keys.get("env", {})
    return {"name": name, "kind": "kubernetes", "image": BASE, "home": "/cache", "volumes": volumes} | keys


def net(name="a", file="numpy_net.py", **params):
    shutil.copy(SCRIPTS / file, file)
    return {"name": name, "command": f"python3 {file}", "env": {"PYTHONPATH": "/packages"}, "params": params}


def pods(*flags):
    return json.loads(sh("kubectl", "get", "pods", "--output=json", *flags))["items"]


def test_the_pod_finishes_alone_and_its_records_are_still_had(cli, monkeypatch):
    secret = "not-for-a-manifest-1"
    monkeypatch.setenv("HF_TOKEN", secret)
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
        "ImagePull": site("unpullable", image="localhost:1/absent:1", wait="2s"),
        "Unsupported value": site("rejected", tolerations=[{"operator": "Maybe"}]),
        "serviceaccount": site("nobody", service_account="absent", wait="2s"),
        "executable file not found": site("snakeless", python="no-python"),
        "nowhere": site("lost", context="nowhere"),
    }
    run = evenbench.run({"contenders": [{"command": "true"}], "sites": [*sites.values(), site()]}, rounds=1, yes=True)
    reasons = {row["site"]: row["reason"] for row in run.results}
    assert reasons.pop("k8s") is None
    assert all(words in reasons[config["name"]] for words, config in sites.items()), reasons


def test_an_evicted_pod_keeps_its_trials_and_another_goes_on(cli):
    process = cli.start(
        "run", write_study(net(sleep=0.03), net("b", sleep=0.03), sites=[site()], rounds=1), "--out", "run"
    )
    kept = wait_until(lambda: stored_trials("run"))
    name = pods()[0]["metadata"]["name"]
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
    sh("kubectl", "create", f"--raw=/api/v1/namespaces/default/pods/{name}/eviction", "--filename=-", input=eviction)
    assert "evict" in process.communicate()[0].lower()
    assert [row["check"]["status"] for row in cli.json("resume", "run")["results"]] == ["same"] * 2
    assert kept.items() < stored_trials("run").items()


def test_a_queued_job_starts_when_it_is_admitted_and_is_cancelled_whole(cli):
    pod = {"container": {"env": [{"name": "DB_PASSWORD", "value": "only-the-launch-has-it"}]}}
    study = write_study({"command": "sleep 1"}, sites=[site(queue="q", pod=pod)], rounds=999)
    process = cli.start("run", study, "--out", "run")
    wait_until(lambda: Path("run/launches").exists() and "queue q" in evenbench.status("run")[0]["words"])
    process.kill()
    sh("kubectl", "patch", "job", evenbench.status("run")[0]["job"], '--patch={"spec":{"suspend":false}}')
    wait_until(lambda: evenbench.status("run")[0]["trials"])
    sh("kubectl", "config", "set-context", "--current", "--namespace=kube-public")
    try:
        assert cli.json("cancel", "run")["sites"][0]["state"] == "cancelled"
    finally:
        sh("kubectl", "config", "set-context", "--current", "--namespace=default")
    assert "only-the-launch-has-it" not in text_of("run")


def test_a_cluster_with_jobsets_gets_one(cli):
    with jobset_kind():
        process = cli.start("run", write_study({"command": "true"}, sites=[site(nodes=2)]), "--out", "run")
        wait_until(lambda: sh("kubectl", "get", "jobsets", "--output=name"))
        process.kill()
        cli("cancel", "run")
        assert not sh("kubectl", "get", "jobsets", "--output=name")


def test_a_dead_node_is_one_failed_row(cli):
    dead = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node2"}}
    sh("kubectl", "create", "--filename=-", input=json.dumps(dead))
    try:
        document = cli.json("run", write_study(net(), sites=[site()], each_node=True, rounds=1), status=1)
    finally:
        sh("kubectl", "delete", "node/node2")
    assert {row["site"]: row["status"] for row in document["results"]} == {"k8s/node1": "ok", "k8s/node2": "failed"}
    assert "not ready" in document["results"][1]["reason"]
    assert document["acceptance"]["failed_nodes"] == ["node2"]


def test_a_pod_that_pod_security_refuses_ends_the_job_and_a_restricted_namespace_gets_a_fitting_one():
    label = "kubectl", "label", "namespace/default"
    sh(*label, "pod-security.kubernetes.io/enforce=restricted")
    try:
        # The harness comes by a volume of the host, which that level forbids. Without it, the pod can only start.
        sites = [site("refused", wait="2s"), site("fitted", volumes=[], home=None, python="no-python")]
        refused, fitted = evenbench.run({"contenders": [{"command": "true"}], "sites": sites}, rounds=1).results
    finally:
        sh(*label, "pod-security.kubernetes.io/enforce-")
    assert "violates PodSecurity" in refused["reason"]
    assert "executable file not found" in fitted["reason"]


def test_a_pod_on_a_dead_node_does_not_block_the_clean_up(cli):
    """The second node has no kubelet, so a pod that is put there never ends by itself."""
    sh(
        "kubectl",
        "create",
        "--filename=-",
        input=json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node2"}}),
    )
    try:
        stranded = site(pod={"spec": {"nodeName": "node2"}})
        process = cli.start("run", write_study({"command": "true"}, sites=[stranded]), "--out", "run")
        wait_until(pods)
        process.kill()
        assert cli.json("cancel", "run")["sites"][0]["state"] == "cancelled"
        wait_until(lambda: not pods(), 10)
    finally:
        sh("kubectl", "delete", "node/node2")


def test_a_pod_that_fails_at_its_start_ends_the_others_with_nobody_following(cli):
    second_fails = ["sh", "-c", 'test "$JOB_COMPLETION_INDEX" = 0']
    first = {"initContainers": [{"name": "check", "image": BASE, "command": second_fails}]}
    study = write_study({"command": "true", "nodes": 2}, sites=[site(nodes=2, queue="q", pod={"spec": first})])
    process = cli.start("run", study, "--out", "run")
    job = wait_until(lambda: sh("kubectl", "get", "jobs", "--output=name").strip())
    process.kill()
    sh("kubectl", "patch", job, '--patch={"spec":{"suspend":false}}')
    sh("kubectl", "wait", job, "--for=condition=Failed", "--timeout=100s")
    assert "failed with exit code 1" in evenbench.status("run")[0]["words"]
    cli("cancel", "run")


def test_a_nodes_job_goes_on_from_its_records_with_a_shared_bundle(cli):
    study = write_study(net(sleep=0.03), sites=[site(price=2)], each_node=True, rounds=3)
    process = cli.start("run", study, "--yes", "--out", "run")
    kept = wait_until(lambda: stored_trials("run"))
    process.kill()
    cli("cancel", "run")
    (row,) = cli.json("resume", "run", status=1)["results"]  # One node can't be held against others.
    assert (row["site"], row["rounds"], "cost_usd" in row["metrics"]) == ("k8s/node1", 3, True)
    assert kept.items() < stored_trials("run").items()


@pytest.fixture
def recipe_site(monkeypatch):
    """Its pods see this machine's cache, in which a recipe's environment is built beforehand."""
    config = site(home=str(cache.home()), volumes=[{"mount": str(cache.home()), "host_path": str(cache.home())}])
    config["volumes"].append({"mount": "/models", "host_path": constants.HF_HUB_CACHE, "read_only": True})
    Path("config.yaml").write_text(json.dumps({"sites": [config]}))
    monkeypatch.setenv("EVENBENCH_CONFIG", "config.yaml")
    return "--site", "k8s"


def environment_of(use, family):
    return prepare_environment(Contender(name=use, use=use), family, Progress())


def test_a_tiny_recipe_loses_a_worker_restores_and_reports_its_goodput(cli, recipe_site):
    environment_of("torch", "pretrain")
    check_recovered(cli.json("recipe", "run", "tiny-pretrain-resilient", *recipe_site, "--out", "run"))


def test_a_tiny_serving_recipe_is_loaded_in_its_pod(cli, recipe_site):
    environment_of("transformers", "serving")
    model = Path("/models", hub.weights(SMOL, Progress()).path.relative_to(constants.HF_HUB_CACHE))
    (row,) = cli.json("recipe", "run", "tiny-serve", *recipe_site, "--set", f"model={model}")["results"]
    assert (row["metrics"]["requests_ok"]["value"], row["metrics"]["requests_failed"]["value"]) == (8, 0)


def test_a_chart_runs_with_no_evenbench_and_its_values_stay_text(cli, recipe_site):
    text = f"{AWKWARD} {{{{ .Values.nodes }}}} $(NNODES)"
    Path("say.sh").write_text('printf "%s|%s|%s\\n" "$NODE_RANK/$NNODES" "$RECIPE_A" "$RECIPE_B" # {{ fail }}')
    recipe = {"base": "tiny-pretrain", "launch": "say.sh", "image": BASE, "settings": {"a": text, "b": ""}}
    Path("mine.yaml").write_text(json.dumps(recipe))
    cli("recipe", "render", "mine.yaml", "--format", "helm", "--nodes", 1)
    Path("more.yaml").write_text(json.dumps({"nodes": 2, "settings": {"b": f"{text}\nkind: no"}}))
    sh(helm(), "template", "own", "mine", "--values=more.yaml", "--output-dir=out")
    sh("kubectl", "create", "--recursive", "--filename=out")
    try:
        sh("kubectl", "wait", "job/own", "--for=condition=Complete", "--timeout=120s")
        said = sh("kubectl", "logs", "--selector=evenbench/launch=own")
    finally:
        sh("kubectl", "delete", "--recursive", "--filename=out", "--cascade=foreground")
    assert all(f"{node}/2|{text}|{text}\nkind: no\n" in said for node in (0, 1))
    assert "nodes" in subprocess.run([helm(), "template", "mine", "--set=nodes=3"], capture_output=True).stderr.decode()


def test_every_recipe_is_accepted_as_manifests_and_as_a_chart():
    with jobset_kind():
        for name in built_in():
            bucket = "gs://my-bucket/a" if "bucket" in recipe_named(name).needs else None
            placement = place(name, Choices(bucket=bucket, queue="q"), "kubernetes")
            for path, text in chart(placement, "own").items():
                write_atomically(Path(name, path), text)
            plain = plain_manifests(placement, "own")
            templated = sh(helm(), "template", "own", name)
            assert list(YAML().load_all(templated)) == list(YAML().load_all(plain))
            placement.site.jobset = False  # A Job's pods are checked more closely than a JobSet's.
            for text in (templated, plain_manifests(placement, "own")):
                sh("kubectl", "create", "--dry-run=server", "--validate=strict", "--filename=-", input=text)


def test_missing_prerequisites_are_all_named_before_anything_is_launched(cli):
    flags = "--site", "kubernetes", "--queue", "q"
    said = cli(
        "recipe", "run", "llama-3.1-70b-nemo-a3-mega-checkpoints", *flags, "--bucket", "gs://abc", status=1
    ).stderr
    assert all(words in said for words in ("32 nodes with 8 H100", "JobSet is not", "Kueue is not", "GcsFuseCsiDriver"))
    serve = "recipe", "run", "llama-3.1-70b-vllm-a3-ultra", "--site", "kubernetes"
    assert "kubectl create secret generic hf-secret" in cli(*serve, status=1).stderr
    sh("kubectl", "create", "secret", "generic", "mine", "--from-literal=token=not-to-be-read")
    assert "Secret" not in cli(*serve, "--token-secret", "mine/token", status=1).stderr
    assert not Path("runs").exists()


def test_a_cancelled_recipe_leaves_only_the_users_secret_and_data(cli, recipe_site):
    data = cache.home() / "recipes" / "kept"
    data.mkdir(parents=True, exist_ok=True)
    (data / "seen").unlink(missing_ok=True)
    Path("wait.sh").write_text('echo "$HF_TOKEN" | tee "$RECIPE_CHECKPOINTS/seen"; sleep 600')
    recipe = {"base": "tiny-pretrain-checkpoints", "launch": "wait.sh", "needs": ["token"]}
    Path("mine.yaml").write_text(json.dumps(recipe))
    sh("kubectl", "create", "secret", "generic", "hf-secret", "--from-literal=HF_TOKEN=stays-in-the-cluster-1")
    process = cli.start("recipe", "run", "mine.yaml", *recipe_site, "--image", BASE, "--bucket", data, "--out", "run")
    wait_until(lambda: (data / "seen").exists() or process.poll() is not None)
    cli("cancel", "run")
    process.communicate()
    assert (data / "seen").read_text() == "stays-in-the-cluster-1\n"
    assert "stays-in-the-cluster-1" not in text_of("run")
    sh("kubectl", "delete", "secret", "hf-secret")
    shutil.rmtree(data)
