"""The agent as a site gets it: one program, for a Python that has no evenbench."""

import json
import sys
from contextlib import closing
from pathlib import Path

from evenbench.remote.sites.line import Line, agent_command


def test_it_sends_each_record_once_with_the_standard_library_alone():
    (job := Path("home/jobs/job")).joinpath("run/scratch").mkdir(parents=True)
    for name in ("run.json", "results.json", "scratch/weights", ".lock"):
        (job / "run" / name).write_text(name)
    (job / "state").write_text(json.dumps({"state": "done", "words": ""}))
    python, *arguments = agent_command(sys.executable)
    with closing(Line([python, "-S", *arguments])) as agent:
        agent.ask("open", home="home", job="job", have=["run.json"])
        assert agent.ask("collect", inbox=Path("inbox"))["state"] == "done"
        assert [path.name for path in Path("inbox").iterdir()] == ["results.json"]
        assert agent.ask("collect")["size"] == 0
