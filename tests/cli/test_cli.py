import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support import EVENBENCH, script, write_study

import evenbench


def test_run_report_resume_and_python_give_the_same_json_in_the_agreed_shape(cli):
    printed = cli.json("run", write_study(script("a"), script("b")), "--rounds", 2, "--out", "run")
    assert printed == cli.json("report", "run") == cli.json("resume", "run")
    assert printed["results"] == evenbench.open_run("run").results
    row = printed["results"][1]
    assert printed["format"] == 1
    assert {"workload", "contender", "site", "params", "status", "reason", "rounds", "mode", "verdict"} <= row.keys()
    assert {"status", "by", "error", "hint"} <= row["check"].keys()
    assert {"value", "low", "high", "paired"} <= row["speedup"].keys()
    assert row["metrics"]["step_s"].keys() == {"value", "low", "high", "n", "sd", "source"}
    assert row["baseline"] == {"contender": "a", "site": "local"}
    assert row["primary_metric"] in ("step_s", "mean_step_s"), "which one depends on whether the machine stalled"
    cli("report", "run", "-o", "out/results.json")
    assert json.loads(Path("out/results.json").read_text()) == printed


def test_init_writes_a_study_whose_dry_run_installs_nothing(cli, home):
    cli("init")
    assert "--force" in cli("init", status=2).stderr
    assert "trials: 0 check, 2 full, 6 to 340 timing" in cli("run", "study.yaml", "--dry-run").stdout
    assert os.listdir() == ["study.yaml"]


def test_list_and_doctor_describe_this_installation(cli, home):
    listed = cli.json("list")
    assert {"mnist-mlp", "mnist-lenet", "net"} <= {one["name"] for one in listed["workloads"]}
    assert {"torch", "torch-compile", "jax", "tensorflow", "keras-jax"} <= {one["name"] for one in listed["contenders"]}
    assert "keras-tensorflow" in cli("list").stdout
    assert {one["topic"]: one["status"] for one in cli.json("doctor")["findings"]}["uv"] == "ok"
    home.write_text("a file, where the cache should be")
    assert "EVENBENCH_HOME moves the cache" in cli("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "nothing to compare"),
        (["run", "gone.yaml"], "cannot read gone.yaml"),
        (["run", "-c", "torch"], "needs a workload"),
        (["run", "mnist-mlp", "--rounds", "-1"], "--rounds"),
        (["run", "mnist-mlp", "--turns", "sometimes"], "--turns"),
        (["run", "mnist-mlp", "--site", "moon"], "unknown site"),
        (["report", "."], "is not a run"),
        (["resume", "gone"], "is not a run"),
        (["env", "build", "troch"], "Did you mean 'torch'?"),
        (["env", "remove"], "--all"),
        (["data", "fetch", "minst"], "Did you mean 'mnist'?"),
    ],
)
def test_bad_usage_exits_2_with_the_next_step(cli, home, arguments, message):
    assert message in cli(*arguments, status=2).stderr


def test_names_stay_text_and_a_pipe_gets_plain_lines(cli):
    done = cli("run", write_study({"name": "[red]a\x1b[2J :smile:", "command": "true"}, rounds=1))
    assert r"[red]a\x1b[2J :smile:" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert (done.stdout + done.stderr).count("Run folder") == 1


def test_a_terminal_gets_live_progress_and_its_cursor_back():
    ours, theirs = pty.openpty()
    env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | {"TERM": "xterm"}
    with subprocess.Popen([*EVENBENCH, "run", "--cmd", "true", "--rounds", "2"], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        while b"Run folder" not in shown.partition(b"verdict")[2]:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"trial of true" in shown
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")


def test_help_loads_no_heavy_library():
    timed = subprocess.run(
        [sys.executable, "-X", "importtime", *EVENBENCH[1:], "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in timed.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "scipy", "pydantic", "rich"}
