"""Attaching to PyTorch scripts that have never heard of evenbench."""

import shlex
from pathlib import Path

import pytest
from support import SCRIPTS, by_name, run_study, trials_of

SCRIPT = shlex.quote(str(SCRIPTS / "unedited/with_torch.py"))
#: Each with its cause and its first step. An epoch has 16 steps.
MISTAKES = {
    "late-rate": ("learning-rate", 33),
    "late-labels": ("loss", 33),
    "stays-in-eval": ("mode", 17),
    "more-dropout": ("dropout", 1),
    "scaled-loss": ("gradient-scale", 1),
    "narrow": ("weights", 1),
    "same-masks": ("randomness", 2),
    "state-lost": ("optimiser", 33),
    "no-step": ("no-update", 1),
}
HONEST = {"two-optimisers": "exact", "accumulate": "rounding", "other-draws": "exact", "bf16": "precision"}
COMPILED = ["compile-model", "compile-loss"]
BY_HAND = """
import sys, torch
model = torch.nn.Linear(8, 8)
for number, batch in enumerate(torch.randn(24, 4, 8), 1):
    model(batch).square().mean().backward()
    if number % 2 == 0:
        for weight in model.parameters():
            weight.data -= float(sys.argv[1]) * weight.grad
        model.zero_grad()
"""
INFERENCE = """
import sys, torch
from torch import nn
model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Dropout(0.2), nn.Linear(64, 8)).train("dropout" in sys.argv)
inputs = torch.randn(256, 16)[: 128 if "half" in sys.argv else None]
with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled="bf16" in sys.argv):
    for batch in inputs.flip(0).split(8) if "rebatched" in sys.argv else inputs.split(64):
        model(batch)
"""


def changed(*changes, **keys):
    name = " ".join(changes) or "base"
    return {"name": name, "use": "torch", "command": f"python {SCRIPT} {' '.join(changes)}", **keys}


def check_all(*contenders, **keys):
    return run_study(*contenders, **{"rounds": 0, "threads": 1, "quality_margin": 0.9} | keys)


def log_of(run, name):
    trial = next(trial for trial in trials_of(run.path) if (trial["contender"], trial["kind"]) == (name, "full"))
    return (run.path / trial["log"]).read_text()


def test_a_script_is_checked_over_its_whole_run_through_a_wrapper_with_its_own_path():
    Path("lib").mkdir()
    Path("lib/sitecustomize.py").write_text("print('its own sitecustomize')")
    Path("train.sh").write_text(
        f"export PYTHONPATH=lib:{SCRIPT.replace('/with_torch.py', '')}\npython -m with_torch fused\n"
    )
    run = check_all(changed(), changed("wrapped") | {"command": "sh train.sh"}, changed("late-rate"))
    _, wrapped, late = (row["check"] for row in run.results)
    assert (wrapped["status"], wrapped["by"], wrapped["agreement"]) == ("same", "updates", "rounding")
    assert wrapped["covered"].endswith("over all 48 steps")
    assert "its own sitecustomize" in log_of(run, "wrapped")
    assert (late["status"], late["cause"], late["step"]) == ("different", "learning-rate", 33)
    assert "its learning rate is 0.005, and base's 0.01" in late["hint"]
    assert not run.ok


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    contenders = map(changed, [*MISTAKES, *HONEST, *COMPILED])
    return check_all(changed(), *contenders, out=tmp_path_factory.mktemp("run"))


@pytest.mark.slow
@pytest.mark.readme
@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_with_its_step(run, name):
    check = by_name(run.results)[name]["check"]
    assert (check["status"], check["cause"], check["step"]) == ("different", *MISTAKES[name])


@pytest.mark.slow
@pytest.mark.readme
@pytest.mark.parametrize("name", HONEST)
def test_a_rewrite_is_the_same_and_says_how_closely(run, name):
    row = by_name(run.results)[name]
    assert (row["check"]["status"], row["check"]["agreement"]) == ("same", HONEST[name])
    assert ("randomness off" in row["check"]["covered"]) == (name == "other-draws")
    assert row["metrics"]["samples_per_s"]["value"] == pytest.approx(32 / row["metrics"]["step_s"]["value"])


@pytest.mark.slow
@pytest.mark.readme
@pytest.mark.parametrize("name", COMPILED)
def test_a_compiled_graph_stays_whole_and_is_compiled_once(run, name):
    assert by_name(run.results)[name]["check"]["status"] == "same"
    assert "graphs 1" in log_of(run, name)


@pytest.mark.slow
def test_without_attaching_it_is_timed_as_a_whole(cli):
    python = {"use": "torch", "command": f"python {SCRIPT}"}
    Path("study.yaml").write_text(str({"contenders": [python | {"name": "a"}, python | {"name": "b"}]}))
    row = cli.json("run", "study.yaml", "--no-attach", "--rounds", 0)["results"][1]
    assert (row["primary_metric"], row["check"]["status"]) == ("wall_s", "unchecked")


@pytest.mark.slow
def test_what_cannot_be_attached_still_runs_and_says_why():
    run = check_all(changed(), changed("twice") | {"command": f"python {SCRIPT} && python {SCRIPT}"})
    row = run.results[1]
    assert run.ok
    assert (row["status"], row["primary_metric"], row["check"]["cause"]) == ("ok", "wall_s", "not-attached")
    assert "several loops" in row["check"]["hint"]


@pytest.mark.slow
def test_updates_by_hand_are_steps_too():
    Path("by_hand.py").write_text(BY_HAND)
    rates = {"base": 0.1, "copy": 0.1, "hot": 0.2}
    run = check_all(*(changed(name) | {"command": f"python by_hand.py {rate}"} for name, rate in rates.items()))
    _, copy, hot = (row["check"] for row in run.results)
    assert copy["covered"] == "2 trained tensors (72 values), over all 12 steps"
    assert (hot["cause"], hot["step"]) == ("learning-rate", 1)


@pytest.mark.slow
def test_a_model_that_is_built_later_is_checked_by_the_journal():
    _, copy, narrow = (
        row["check"] for row in check_all(*(changed("warm-up", each) for each in ("a", "b", "narrow"))).results
    )
    assert copy["covered"].endswith("over steps 1 to 5 of 53, and by the record of each step to 53")
    assert (narrow["cause"], narrow["step"]) == ("weights", 6)


@pytest.mark.slow
def test_inference_is_checked_by_its_outputs():
    Path("infer.py").write_text(INFERENCE)
    names = ("base", "rebatched", "bf16", "dropout", "half")
    rows = check_all(*(changed(name) | {"command": f"python infer.py {name}"} for name in names)).results[1:]
    assert [(row["check"]["status"], row["check"]["by"], row["check"]["cause"]) for row in rows] == [
        ("same", "outputs", None),
        ("same", "outputs", None),
        ("different", "outputs", "outputs"),
        ("different", "outputs", "steps"),
    ]
    assert rows[1]["check"]["agreement"] == "precision"
    assert {row["primary_metric"] for row in rows} == {"wall_s"}


def test_a_scripts_own_loop_that_does_not_train_keeps_no_hook_on_every_module():
    Path("infer.py").write_text(
        "import torch\n"
        "from evenbench import trial\n"
        "model = torch.nn.Linear(4, 4)\n"
        "unused = torch.optim.SGD(model.parameters(), lr=0.1)\n"
        "for _ in trial.steps(range(8)):\n"
        "    with torch.no_grad():\n"
        "        model(torch.ones(4))\n"
        "trial.report(hooks=len(torch.nn.modules.module._global_forward_pre_hooks))\n"
    )
    (row,) = run_study({"name": "infer", "use": "torch", "command": "python infer.py"}, rounds=0).results
    assert row["metrics"]["hooks"]["value"] == 0
