"""`each_node` under a cluster's limits and faults, on a simulated one."""

import json
import sys
from pathlib import Path

import pytest
from services.simulated import SimulatedCluster
from support import wait_until, write_study

import evenbench

pytestmark = pytest.mark.slow
SLURM = {"name": "hpc", "kind": "slurm", "price": 5}
KUBERNETES = {"name": "hpc", "kind": "kubernetes", "jobset": False, "price": 5}
JOB = {"name": "job", "command": "true", "nodes": "all"}


@pytest.fixture
def simulate(home, monkeypatch):
    def start(**settings):
        cluster = SimulatedCluster("cluster", **settings)
        cluster.record("sound", "true", rounds=1)
        cluster.record("broken", "false", rounds=1)
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        return cluster

    return start


def endings():
    launches = [json.loads(path.read_text()) for path in Path("run/launches").glob("*.ended.json")]
    return {launch["site"]: (launch["ending"]["state"], launch["ending"]["node_fault"]) for launch in launches}


def test_slurms_limits_are_waited_out_and_the_joint_job_leaves_out_the_nodes_that_failed(cli, simulate, home):
    limits = {"submit_limit": 2, "job_s": 8, "unanswered": 1}
    cluster = simulate(nodes=6, down=["n000"], dying=["n002"], broken=["n003"], **limits)
    cli("run", write_study(JOB, sites=[SLURM], each_node=True), "--yes", "--out", "run", status=1)
    faulty = {"hpc/n000": ("failed", True), "hpc/n002": ("failed", True)}
    assert endings() == dict.fromkeys(("hpc", *(f"hpc/n00{n}" for n in (1, 3, 4, 5))), ("done", False)) | faulty
    jobs = [job["node"] for job in cluster.state["jobs"].values()]
    assert sorted(filter(None, jobs)) == ["n001", "n002", "n003", "n004", "n005"], "each is submitted once"
    submissions = [arguments for _, arguments in cluster.calls("sbatch")]
    assert sum("--test-only" not in arguments for arguments in submissions) > len(jobs), "the limit was met"
    assert {"--nodes=3", "--exclude=n000,n002,n003"} <= set(submissions[-1])
    assert all("--me" in arguments for _, arguments in cluster.calls("squeue"))
    assert not list((home / "jobs").iterdir())


def test_nodes_share_one_login_and_those_not_yet_submitted_can_be_cancelled(cli, simulate, home):
    cluster = simulate(nodes=12, job_s=10**6, submit_limit=1)
    site = SLURM | {"host": "login", "home": str(home), "python": sys.executable}
    study = write_study(JOB, sites=[site], each_node=True)
    process = cli.start("run", study, "--yes", "--out", "run")
    wait_until(lambda: len(list((home / "jobs").glob("*.queue/*.waiting"))) >= 11)
    assert cluster.state["logins"] == 2, "one lists the nodes, and one serves them all"
    assert {site["state"] for site in evenbench.cancel("run")} == {"cancelled", "unstarted"}
    assert process.wait() == 1
    assert not any(fault for _, fault in endings().values())
    assert all(job["state"] == "CANCELLED" for job in cluster.state["jobs"].values())
    wait_until(lambda: not list((home / "jobs").iterdir()))


def test_a_limit_that_no_jobs_end_will_lift_is_no_fault_of_the_nodes(cli, simulate):
    simulate(nodes=2, submit_limit=0)
    study = write_study(JOB, sites=[SLURM | {"wait": "1s"}], each_node=True)
    document = cli.json("run", study, "--yes", "--out", "run", status=1)
    assert set(endings().values()) == {("failed", False)}
    assert "QOSMaxSubmitJobPerUserLimit" in document["results"][0]["reason"]
    assert (document["acceptance"]["outcome"], document["acceptance"]["failed_nodes"]) == ("unknown", [])


def test_a_login_that_sshd_turns_away_is_tried_again(cli, simulate):
    simulate(nodes=1, turned_away=10**6)
    site = {"name": "box", "host": "box", "wait": "1s"}
    said = cli("run", write_study({"command": "true"}, sites=[site]), "--out", "run", status=1)
    assert "Waiting: kex_exchange_identification" in said.stderr and "the site's `wait`" in said.stdout
    assert json.loads(Path("cluster/state.json").read_text())["logins"] > 1


def test_kubernetes_stores_one_bundle_and_waits_under_its_quota(cli, simulate):
    cluster = simulate(nodes=6, submit_limit=3, down=["n000"], broken=["n003"])
    cli("run", write_study(JOB, sites=[KUBERNETES]), "--yes")
    alone = cluster.state["most_bytes"]
    cli("run", write_study(JOB, sites=[KUBERNETES], each_node=True), "--yes", "--out", "run", status=1)
    assert [site for site, ending in endings().items() if ending != ("done", False)] == ["hpc/n000"]
    joint = cluster.state["last_job"]["spec"]
    (term,) = joint["template"]["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    assert [(field["operator"], *field["values"]) for field in term["matchFields"]] == [
        ("NotIn", "n000"),
        ("NotIn", "n003"),
    ]
    assert joint["parallelism"] == 4
    assert cluster.state["most_bytes"] < 1.2 * alone
    assert not cluster.state["objects"]
