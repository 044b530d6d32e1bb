"""The agent as a site gets it: one program, for a Python that has no evenbench."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

from services import sh, write_program

from evenbench.remote.sites.connection import AgentConnection, agent_command


def test_it_sends_each_record_once_with_the_standard_library_alone():
    job = Path("home/jobs/job")
    (job / "run/scratch").mkdir(parents=True)
    for name in ("run.json", "results.json", "scratch/weights", ".lock"):
        (job / "run" / name).write_text(name)
    (job / "state").write_text(json.dumps({"state": "done", "words": ""}))
    python, *arguments = agent_command(sys.executable)
    with closing(AgentConnection([python, "-S", *arguments])) as agent:
        agent.request("open", job="job", home="home", have=["run.json"], group="job")
        assert agent.request("collect", job="job", inbox=Path("inbox"))["state"] == "done"
        assert [path.name for path in Path("inbox").iterdir()] == ["results.json"]
        assert agent.request("collect", job="job")["size"] == 0


def test_an_engine_that_ignores_its_deadline_is_killed():
    Path("home/jobs/job").mkdir(parents=True)
    write_program(Path("bin/python"), "trap '' TERM; exec sleep 600")
    config = {"kind": "skypilot", "nodes": 1, "variables": [], "deadline": 1}
    Path("home/jobs/job/errand.json").write_text(json.dumps(config | {"interpreter": os.path.abspath("bin/python")}))
    program = """
import pathlib
from evenbench.remote.agent import supervisor
supervisor.KILL_AFTER_S = 0.1
supervisor.Supervisor(pathlib.Path("home/jobs/job").absolute()).supervise("run")
"""
    assert "dollar cap" in sh(sys.executable, "-c", program, timeout=60)
