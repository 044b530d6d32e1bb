"""What Slurm's and Kubernetes' clients are asked, and how their answers are read, with stand-ins for them."""

import json
import os
import shlex
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from services import write_program

from evenbench.remote.sites.controller import job_for
from evenbench.remote.sites.errors import SiteError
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
