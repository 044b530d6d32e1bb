"""The GitHub Action's own steps, against a mock of the comments' API. actionlint checks its syntax."""

import json
import os
import re
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest
from manual import blocks_of
from repositories import TRAIN, model, training
from ruamel.yaml import YAML
from support import ROOT

ACTION = YAML(typ="safe").load(ROOT / "action.yml")
TOKEN = "ghs_plantedForTheAction"
SPY = f"import os\nassert not any({TOKEN[4:]!r} in value for value in os.environ.values())\n{TRAIN}"


@pytest.fixture
def comments():
    """A pull request with over a page of comments, one of which a person has begun with our mark."""
    listed = [
        {"id": number, "user": {"type": "User"}, "body": "<!-- evenbench diff: speed -->"} for number in range(120)
    ]

    class Api(BaseHTTPRequestHandler):
        def answer(self):
            assert self.headers["Authorization"] == f"Bearer {TOKEN}"
            sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            answer = {}
            if self.command == "GET":
                page = int(re.fullmatch(r"/repos/a/b/issues/7/comments\?per_page=100&page=(\d+)", self.path)[1])
                answer = listed[100 * (page - 1) : 100 * page]
            elif self.command == "POST":
                listed.append({"id": len(listed), "user": {"type": "Bot"}} | sent)
            else:
                listed[int(self.path.removeprefix("/repos/a/b/issues/comments/"))] |= sent
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_GET = do_POST = do_PATCH = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield listed, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def evaluated(expression, context):
    """Enough of GitHub's expressions for this action."""
    code = re.sub(
        r"'[^']*'|[a-z][\w.-]+",
        lambda word: word[0] if word[0][0] == "'" else repr(context.get(word[0], "")),
        expression,
    )
    return eval(code.replace("&&", " and ").replace("||", " or "))


def run_action(project, api, event="pull_request", source="a/b", installs=False, **inputs):
    """Run its shell steps as a runner would. Return the job's exit status and its summary."""
    temporary = Path("runner").absolute()
    if not installs and not temporary.exists():
        (temporary / "evenbench").mkdir(parents=True)
        (temporary / "evenbench/tool").symlink_to(sys.prefix)
    temporary.mkdir(exist_ok=True)
    summary, output = temporary / "summary", temporary / "output"
    summary.write_text("")
    given = {"command": "python train.py", "token": TOKEN, "arguments": "--threshold 40%", **inputs}
    context = {f"inputs.{name}": given.get(name, spec.get("default")) for name, spec in ACTION["inputs"].items()}
    context |= {"github.event_name": event, "github.repository": "a/b", "github.job": "speed"}
    context |= {"github.event.pull_request.number": "7", "github.event.pull_request.head.repo.full_name": source}
    env = os.environ | {"RUNNER_TEMP": str(temporary), "GITHUB_ACTION_PATH": str(ROOT), "GITHUB_API_URL": api}
    env |= {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_OUTPUT": str(output), "GITHUB_REPOSITORY": "a/b"}
    env |= {
        "GITHUB_TOKEN": TOKEN,
        "ACTIONS_RUNTIME_TOKEN": TOKEN,
        "PATH": f"{Path(sys.executable).parent}:{env['PATH']}",
    }
    for step in ACTION["runs"]["steps"]:
        if "run" not in step or not evaluated(step.get("if", "'yes'"), context):
            continue
        output.write_text("")
        variables = {name: evaluated(value[3:-2].strip(), context) for name, value in step.get("env", {}).items()}
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=project.path, env=env | variables)
        if done.returncode:
            return done.returncode, summary.read_text()
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            context[f"steps.{step['id']}.outputs.{name}"] = value
    return 0, summary.read_text()


@pytest.mark.slow
def test_one_comment_follows_the_pull_request_and_no_contender_sees_the_token(comments):
    listed, api = comments
    project = training(**{"train.py": SPY})
    project.commit({"model.py": model(load_s=0.004)})
    status, summary = run_action(project, api)
    assert status == 1 and "Fail: head is" in summary
    assert len(listed) == 121 and "mostly in data" in listed[-1]["body"].partition("<details>")[0]
    project.commit({"notes.md": "harmless"})
    assert run_action(project, api)[0] == 0
    assert len(listed) == 121 and "Pass: head does the same work" in listed[-1]["body"]


def test_a_fork_gets_only_the_summary_and_a_privileged_event_nothing(comments):
    listed, api = comments
    project = training()
    project.commit({"model.py": model(rate=0.2)})
    status, summary = run_action(project, api, source="stranger/b")
    assert status == 1 and "changes the results" in summary
    assert run_action(project, api, event="pull_request_target") == (2, "")
    assert len(listed) == 120


def test_bad_input_reaches_the_summary_and_undecided_may_be_allowed(comments):
    project = training()
    status, summary = run_action(project, comments[1], base="$(touch pwned)")
    assert status == 2 and "has no commit, branch or tag" in summary and not (project.path / "pwned").exists()
    undecided = {"base": "HEAD", "arguments": "--rounds 1 --threshold 90%", "allow-undecided": "true"}
    status, summary = run_action(project, comments[1], **undecided)
    assert status == 0 and "Undecided" in summary


def test_the_checkout_keeps_no_token():
    (checkout,) = (step for step in ACTION["runs"]["steps"] if step.get("uses", "").startswith("actions/checkout"))
    assert checkout["with"]["persist-credentials"] is False


@pytest.mark.slow
def test_it_installs_itself(comments):
    project = training()
    project.commit({"model.py": model(rate=0.2)})
    assert run_action(project, comments[1], installs=True)[0] == 1


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint, which conda-forge has")
def test_actionlint_takes_the_manuals_workflow_and_the_actions_steps():
    """It reads only an action's inputs, so the steps are also given to it as those of a workflow."""
    (workflow,) = (block for block in blocks_of("docs/guides/gate-a-change.md", "yaml") if "jobs:" in block)
    steps = {"on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}}}
    steps["jobs"] = {"steps": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}}
    files = {"shown.yml": re.sub(r"uses: \S+/evenbench@\S+", "uses: ./", workflow), "steps.yml": json.dumps(steps)}
    project = training(**{f".github/workflows/{name}": text for name, text in files.items()})
    shutil.copy(ROOT / "action.yml", project.path)
    subprocess.run(["actionlint"], cwd=project.path, check=True)
