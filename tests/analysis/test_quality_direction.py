"""A loss is better when lower, wherever quality is judged."""

import json
import shutil
from pathlib import Path

import pytest
from support import PYTHON, ROOT, run_study
from synthetic import write_run

import evenbench


def pretraining_with_loss_times(factor, name):
    shutil.copytree(ROOT / "studies/runs/pretraining", name)
    for path in Path(name, "trials").glob("*.json"):
        trial = json.loads(path.read_text())
        if "loss" in trial.get("reported", {}):
            trial["reported"]["loss"] *= factor
            path.write_text(json.dumps(trial))
    return name


def outcomes(old, new, metric):
    return {gate.outcome for gate in evenbench.compare(old, new).gates if gate.metric == metric}


@pytest.mark.parametrize(
    ("old", "new", "outcome"),
    [
        (1, 4, "regressed"),
        (4, 1, "improved"),
        (1, 0.5, "improved"),
        (1, 1.1, "regressed"),
        (0.001, 0.002, "regressed"),
        (1, 1.005, "unchanged"),
    ],
)
def test_a_loss_is_gated_by_its_relative_rise(old, new, outcome):
    runs = pretraining_with_loss_times(old, "old"), pretraining_with_loss_times(new, "new")
    assert outcomes(*runs, "loss") == {outcome}


def test_the_command_fails_on_a_diverged_loss(cli):
    runs = pretraining_with_loss_times(1, "old"), pretraining_with_loss_times(4, "new")
    printed = cli("compare", *runs, status=1).stdout
    assert "1.616" in printed and "6.464" in printed and "improved" not in printed


def run_reporting(value, out, better=None):
    declaration = f'trial.define_metric("val_error", better="{better}"); ' if better else ""
    command = f"{PYTHON} -c 'from evenbench import trial; {declaration}trial.report(val_error={value})'"
    return run_study({"name": "job", "command": command}, out=out)


@pytest.mark.parametrize(
    ("old_says", "new_says", "found"),
    [
        ("lower", "lower", {"regressed"}),
        ("higher", "higher", {"improved"}),
        (None, "lower", {"regressed"}),
        ("lower", None, {"regressed"}),
        (None, None, set()),
    ],
)
def test_a_script_says_which_way_its_own_figure_is_better(old_says, new_says, found):
    run_reporting(1.6, "old", old_says)
    run_reporting(6.5, "new", new_says)
    assert outcomes("old", "new", "val_error") == found


def test_a_scripts_loss_and_perplexity_are_gated_from_one_trial_without_a_word():
    worse = {"val_loss": (0.317, 1.908), "eval/perplexity": (20, 25), "loss/test": (2, 3), "val_acc": (91, 85)}
    others = {"loss_scale": (1, 1024), "steps_to_accuracy": (9, 2), "lr": (0.1, 0.5)}
    for side, name in enumerate(("old", "new")):
        Path("figures.json").write_text(json.dumps({key: both[side] for key, both in (worse | others).items()}))
        code = 'import json; from evenbench import trial; trial.report(**json.load(open("figures.json")))'
        run_study({"name": "job", "command": f"{PYTHON} -c '{code}'"}, out=name)
    found = evenbench.compare("old", "new")
    gated = {gate.metric: gate.outcome for gate in found.gates if gate.metric in worse | others}
    assert gated == dict.fromkeys(worse, "regressed") and found.exit_status == 1


@pytest.mark.parametrize(("steps", "found"), [(40, {"regressed"}), (20, set())])
def test_a_logs_loss_is_gated_where_both_end_at_one_step(steps, found):
    for name, last, loss in (("old", 40, 1.6), ("new", steps, 6.5)):
        lines = (
            f" iteration {n:8}/ 40 | elapsed time per iteration (ms): 1000.0 | global batch size: 8 | lm loss: {loss} |"
            for n in range(1, last + 1)
        )
        Path("job.log").write_text("\n".join(lines) + "\n")
        evenbench.analyze("job.log", name, model="llama-3-8b", sequence_length=128)
    assert outcomes("old", "new", "loss") == found


def test_a_direction_that_is_neither_fails_the_script_with_the_choices():
    assert '"lower" or "higher"' in run_reporting(1, "run", "smaller").results[0]["reason"]


def graded_by(name, declared, qualities, target=None, out="run"):
    """A made-up run of a workload whose grader gives this metric. Its grades rise towards each final one."""
    write_run(out, dict.fromkeys(qualities, 0.01), accuracy=qualities, quality_margin=1)
    manifest = json.loads(Path(out, "run.json").read_text())
    manifest["plan"]["comparisons"][0] |= {"quality_metric": name, "metrics": declared, "quality_target": target}
    Path(out, "run.json").write_text(json.dumps(manifest))
    return out


MISFIT = [{"name": "misfit", "title": "misfit", "better": "lower"}]


@pytest.mark.parametrize(("declared", "best"), [(MISFIT, "low"), ([], "high")])
def test_the_most_accurate_follows_the_workloads_direction(declared, best):
    run = evenbench.open_run(graded_by("misfit", declared, {"low": 0.3, "high": 0.6}))
    assert run.analysis.results.comparisons[0].best["most accurate"] == best


def test_a_workloads_loss_reaches_its_target_from_above_and_is_gated_so():
    old = graded_by("misfit", MISFIT, {"net": 0.3}, target=0.2, out="old")
    new = graded_by("misfit", MISFIT, {"net": 0.6}, target=0.2, out="new")
    assert [evenbench.open_run(run).results[0]["reached_target"] for run in (old, new)] == [True, False]
    assert outcomes(old, new, "misfit") == {"regressed"}


def test_a_reported_quality_without_a_direction_is_neither_better_nor_worse():
    for name, value in (("old", 1.6), ("new", 6.5)):
        run_reporting(value, name)
        manifest = json.loads(Path(name, "run.json").read_text())
        manifest["plan"]["comparisons"][0]["quality_metric"] = "val_error"
        Path(name, "run.json").write_text(json.dumps(manifest))
    (gate,) = [gate for gate in evenbench.compare("old", "new").gates if gate.metric == "val_error"]
    assert gate.outcome == "unknown" and "trial.define_metric" in gate.next_step
