"""The agent as a site gets it: one program, for a Python that has no evenbench."""

import json
import sys
from contextlib import closing
from pathlib import Path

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
