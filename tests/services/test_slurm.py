"""Studies on a real Slurm with two nodes, which have no network."""

import os
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from support import (
    AWKWARD,
    ROOT,
    SMOL,
    by_name,
    check_recovered,
    interrupt_and_resume,
    script,
    stored_trials,
    text_of,
    wait_until,
    write_study,
)

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.models import hub
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress
from services import sh
from services.slurm import slurm

pytestmark = pytest.mark.slow
HERE = {"name": "hpc", "kind": "slurm"}


@pytest.fixture(scope="module")
def clients():
    with slurm() as folder:
        yield folder


@pytest.fixture(autouse=True)
def on_the_login_node(clients, monkeypatch):
    monkeypatch.setenv("PATH", f"{clients}:{os.environ['PATH']}")
    yield
    assert not sh("squeue", "--noheader"), "a job was left behind"


@contextmanager
def node_down(name):
    sh("scontrol", "update", f"nodename={name}", "state=down", "reason=no power")
    try:
        yield
    finally:
        sh("scontrol", "update", f"nodename={name}", "state=resume")
        # For a moment it is `idle*`, which the next test would take for a dead node.
        wait_until(lambda: sh("sinfo", "--noheader", f"--nodes={name}", "--partition=main", "--format=%T") == "idle\n")


def test_a_study_is_prepared_over_ssh_and_survives_the_local_side(cli, box, clients):
    (Path.cwd() / "version.py").write_text("import os, six\nprint('gpus', os.environ['SLURM_JOB_GPUS'])\n")
    needs_install = {"name": "b", "command": "python version.py; sleep 0.5", "packages": ["six==1.15.0"]}
    keys = {"partition": "main", "gpus": 1, "cpus": 2, "time": "5m", "options": [f"--comment={AWKWARD}"]}
    site = box.site("hpc", kind="slurm", setup=f"export PATH={clients}:$PATH", **keys)

    def meanwhile():
        assert sh("squeue", "--noheader", "--states=all", "--format=%k|%l").splitlines() == [f"{AWKWARD}|5:00"]

    rows = interrupt_and_resume(cli, write_study(script("a"), needs_install, sites=[site], rounds=4), meanwhile)
    assert [(row["status"], row["rounds"]) for row in rows] == [("ok", 4)] * 2
    assert "gpus 0" in text_of("run")


def test_a_command_runs_on_both_nodes_and_the_slowest_sets_the_time():
    both = script("both", "across_nodes.py") | {"nodes": "all"}
    broken = script("broken", "across_nodes.py", fail_at=2) | {"nodes": 2}
    three = both | {"name": "three", "nodes": 3}
    run = evenbench.run({"contenders": [both, broken, three], "sites": [HERE | {"nodes": 2}]}, "run", 1)
    rows = by_name(run.results)
    assert rows["both"]["metrics"]["step_s"]["value"] >= 0.02
    assert "rank 1 has ended" in text_of("run/sites/hpc/logs")
    assert "the second node broke" in Path(rows["broken"]["log"]).read_text()
    assert rows["three"]["reason"] == "it needs 3 nodes, and the site has 2"


def test_memory_and_cpu_time_are_those_of_all_nodes():
    Path("job.py").write_text(
        "import os, time\n"
        "if os.environ['NODE_RANK'] == '1':\n"
        "    held = b'x' * 300_000_000\n"
        "    while time.process_time() < 2: pass\n"
    )
    contender = {"command": "python3 job.py", "nodes": 2}
    (row,) = evenbench.run({"contenders": [contender], "sites": [HERE | {"nodes": 2}]}, "run", 1).results
    assert 300e6 < row["metrics"]["peak_memory_bytes"]["value"] < 400e6
    assert row["metrics"]["cpu_s"]["value"] >= 1.9


def test_rejected_and_hopeless_jobs_fail_in_slurms_words(monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "main")
    monkeypatch.setenv("SQUEUE_PARTITION", "urgent")
    sites = {"typo": {"partition": "gpu"}, "greedy": {"gpus": 9}, "long": {"time": "9h", "wait": "1s"}, "fine": {}}
    study = {
        "contenders": [{"command": "true"}],
        "sites": [HERE | {"name": name} | keys for name, keys in sites.items()],
    }
    reasons = {row["site"]: row["reason"] for row in evenbench.run(study, rounds=1, yes=True).results}
    assert "invalid partition" in reasons["typo"].lower()
    assert "Requested node configuration is not available" in reasons["greedy"]
    assert "(PartitionTimeLimit)" in reasons["long"] or "(PartitionConfig): it is over the time" in reasons["long"]
    assert reasons["fine"] is None


def test_a_pre_empted_job_keeps_its_trials_and_goes_on_later(cli):
    process = cli.start("run", write_study(script("a", sleep=0.02), sites=[HERE], rounds=3), "--out", "run")
    kept = wait_until(lambda: stored_trials("run"))
    sh("sbatch", "--wait", "--partition=urgent", "--nodes=2", "--exclusive", "--wrap=true")
    assert "PREEMPT" in process.communicate()[0]
    assert cli.json("resume", "run")["results"][0]["rounds"] == 3
    assert kept.items() < stored_trials("run").items()


def test_a_waiting_job_says_why_and_can_be_cancelled(cli):
    process = cli.start("run", write_study({"command": "true"}, sites=[HERE | {"options": ["--hold"]}]), "--out", "run")
    wait_until(lambda: Path("run/launches").exists() and "JobHeld" in evenbench.status("run")[0]["words"])
    cli("cancel", "run")
    assert process.wait() == 1


def test_a_job_keeps_its_place_while_its_partition_is_down(cli):
    sh("scontrol", "update", "partitionname=main", "state=down")
    try:
        process = cli.start("run", write_study({"command": "true"}, sites=[HERE | {"wait": "1s"}]), "--rounds", 1)
        wait_until(lambda: process.poll() is not None or "PartitionDown" in sh("squeue", "--noheader", "--format=%r"))
        time.sleep(5)
        assert process.poll() is None, process.communicate()
    finally:
        sh("scontrol", "update", "partitionname=main", "state=up")
    assert process.wait() == 0


def test_a_node_that_dies_under_its_job_is_at_fault(cli):
    waits_on_n2 = {"command": f'while [ "$SLURMD_NODENAME" = n2 ]; do touch {Path.cwd()}/begun; sleep 1; done'}
    study = write_study(waits_on_n2, sites=[HERE | {"wait": "1s"}], each_node=True, rounds=1)
    process = cli.start("run", study, "--out", "run")
    wait_until(Path("begun").exists)
    with node_down("n2"):
        assert process.wait() == 1
    faults = {site["site"]: (site["state"], site["node_fault"]) for site in evenbench.status("run")}
    assert faults == {"hpc/n1": ("done", False), "hpc/n2": ("failed", True)}


def test_pretraining_spans_both_nodes_and_restarts_on_both():
    settings = {
        "name": "llm-pretrain",
        "steps": 6,
        "checkpoint_every": 2,
        "checkpoint_to": "saves",
        "faults": [{"kill": 4}],
    }
    study = {"workloads": [settings], "contenders": [{"use": "torch-fsdp", "nodes": 2}], "sites": [HERE | {"nodes": 2}]}
    (row,) = evenbench.run(study, rounds=1).results
    assert "ended with the undisturbed run's weights, bit for bit" in row["notes"], row
    assert row["metrics"]["restarts"]["value"] == 1


def on_each_node(cli, slower, status):
    paced = script("a", "paced_node.py", slower=slower)
    study = write_study(paced, sites=[HERE], each_node=True, rounds=5)
    return cli.json("run", study, "--out", "run", status=status)


def test_a_node_that_is_a_fifth_slower_is_named(cli):
    assert on_each_node(cli, "n2", 1)["acceptance"]["slow_nodes"] == ["n2"]
    assert "Fail: n2 ran slower than the rest" in Path("run/acceptance.html").read_text()


def test_equal_nodes_pass(cli):
    assert on_each_node(cli, None, 0)["acceptance"]["outcome"] == "pass"


def test_a_dead_node_is_one_failed_row(cli):
    with node_down("n2"):
        document = cli.json("run", write_study({"command": "true"}, sites=[HERE], each_node=True, rounds=1), status=1)
    assert {row["site"]: row["status"] for row in document["results"]} == {"hpc/n1": "ok", "hpc/n2": "failed"}
    assert "down (no power)" in document["results"][1]["reason"]


def test_the_acceptance_study_runs_on_each_node_and_then_on_both(cli):
    text = (ROOT / "studies/accept-cluster.yaml").read_text().replace("1MiB, 64MiB, ", "").replace("1GiB", "1MiB")
    text = re.sub(r"(?m)^  - .*(memory-bandwidth|host-to-device|all-gather|all-to-all).*\n", "", text)
    Path("study.yaml").write_text(f"{text.replace('10m', '1s')}\nsites: [{{name: hpc, kind: slurm}}]")
    document = cli.json("run", "study.yaml", "--rounds", 1, status=1)
    sums = {row["site"]: row for row in document["results"] if row["workload"] == "all-reduce"}
    assert [rank["host"] for rank in sums["hpc"]["ranks"]] == ["n1", "n2"]
    assert sums["hpc/n2"]["check"]["status"] == "same" and sums["hpc"]["verdict"] == "baseline"
    judged = [row for row in document["acceptance"]["judgements"] if row["expected"]]
    assert [(row["site"], row["outcome"]) for row in judged if row["expected"]["across_nodes"]] == [("hpc", "fail")]
    assert {row["outcome"] for row in judged if row["expected"]["metric"] == "mfu"} == {"unknown"}
    sites = {
        name: [row["site"] for row in document["results"] if row["workload"] == name] for name in ("burn-in", "links")
    }
    assert sites == {"burn-in": ["hpc/n1", "hpc/n2"], "links": ["hpc"]} and not document["acceptance"]["failed_nodes"]


def test_a_tiny_recipe_loses_a_worker_restores_and_reports_its_goodput(cli):
    check_recovered(cli.json("recipe", "run", "tiny-pretrain-resilient", "--site", "slurm", "--out", "run"))


def test_a_tiny_serving_recipe_is_loaded_on_its_node(cli):
    model = hub.weights(SMOL, Progress()).path
    (row,) = cli.json("recipe", "run", "tiny-serve", "--site", "slurm", "--set", f"model={model}")["results"]
    assert (row["metrics"]["requests_ok"]["value"], row["metrics"]["requests_failed"]["value"]) == (8, 0)


def test_a_rendered_script_runs_with_no_evenbench_and_its_values_stay_text(cli):
    python = prepare_environment(Contender(name="torch", use="torch"), "pretrain", Progress()).python
    folder = Path(AWKWARD).absolute()
    folder.mkdir()
    cli("recipe", "render", "tiny-pretrain-checkpoints", "--format", "slurm", "--bucket", folder, "-o", "job.sh")
    sh("sbatch", "--wait", "job.sh", env=os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}"})
    assert list(folder.glob("*/checkpoint.pt")) and not Path("pwned").exists()
    (row,) = cli.json("analyze", *Path().glob("tiny-*/logs"))["results"]
    assert row["metrics"]["checkpoints"]["value"] == 3


def test_a_recipe_that_needs_more_nodes_than_there_are_is_not_submitted(cli):
    said = cli("recipe", "run", "tiny-pretrain", "--site", "slurm", "--nodes", 4, status=1).stderr
    assert "it needs 4 nodes, and has 2" in said
