"""The check by final quality: which figures count, and where their margins come from."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import by_name, run_study, script, trials_of, write_study

import evenbench
from evenbench.check.quality_figures import FinalQuality
from evenbench.check.quality_margins import Figure
from evenbench.errors import InputError
from evenbench.records.checks import Check
from evenbench.records.metrics import spec_of
from evenbench.records.plan import Comparison
from evenbench.records.trials import Loop, Trial
from evenbench.shapes.steps.final_figures import shared_figures
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for

COMMANDS = Comparison(id="1", workload=None, use=None, family=None, site="local", params={}, contenders=[])
MATCHED = Check(status="same", by="updates", covered="all steps")


def classifier(name, check="quality", **params):
    return script(name, "noisy_classifier.py", **params) | {"check": check}


def checks_of(run):
    return {name: row["check"] for name, row in by_name(run.results).items()}


def seed_trials(run):
    return [trial for trial in trials_of(run.path) if trial["kind"] == "seed"]


def judged(*figures, by_steps=None, can_vary_seeds=True, **comparison):
    return FinalQuality(COMMANDS.model_copy(update=comparison), "base", list(figures), can_vary_seeds, by_steps)


def figure(name, expected, found, *other_seeds, untrained=None):
    return Figure(spec_of(name), expected, found, [expected, *other_seeds], untrained)


def finished(losses=(), better=None, **reported):
    loop = Loop(startup_s=1, losses=list(losses))
    names = {"id": "t", "comparison": "1", "contender": "a", "started": ""}
    return Trial(**names, kind="full", round=0, seed=0, wall_s=1, loop=loop, reported=reported, better=better or {})


def test_other_seeds_pass_and_a_worse_training_does_not_even_in_percent(cli):
    seeds = [classifier(f"seed{seed}", seed=seed) for seed in (1, 2, 3)]
    run = run_study(classifier("base", "auto"), *seeds, classifier("bad", lr=0.002), params={"percent": True}, rounds=0)
    checks = checks_of(run)
    assert [checks[f"seed{seed}"]["status"] for seed in (1, 2, 3)] == ["same"] * 3
    assert (checks["bad"]["status"], checks["bad"]["cause"]) == ("different", "quality")
    assert "base's scatter over" in checks["bad"]["hint"] and "val_loss" in checks["bad"]["hint"]
    # The script seeds itself, and its seeds were varied all the same.
    losses = [trial["reported"]["val_loss"] for trial in seed_trials(run)]
    assert 2 <= len(losses) == len(set(losses)) <= 9
    assert by_name(run.results)["base"]["metrics"]["val_loss"]["n"] == 1
    lines = cli("report", run.path, "--format", "md").stdout.splitlines()
    assert any("| verdict |" in line and "| accuracy |" in line and "| val_loss |" in line for line in lines)


def test_equal_updates_do_not_excuse_a_worse_result():
    contenders = classifier("base", "auto"), classifier("twin", "auto"), classifier("spoilt", "auto", spoil=2)
    checks = checks_of(run_study(*contenders, params={"key": "val_acc"}, rounds=0))
    assert (checks["twin"]["status"], checks["twin"]["by"]) == ("same", "updates")
    assert (checks["spoilt"]["status"], checks["spoilt"]["cause"]) == ("different", "quality")


def test_no_seeds_are_run_for_a_contender_that_is_no_worse():
    run = run_study(classifier("base", lr=0.05), classifier("better"), rounds=0)
    assert checks_of(run)["better"]["status"] == "same"
    assert not seed_trials(run)


@pytest.mark.slow
def test_a_margin_that_the_user_gives_wins(cli):
    study = write_study(classifier("base"), classifier("slow", lr=0.05), rounds=0)
    for margin, status, exit_status in (("50%", "same", 0), ("0.001", "different", 1)):
        printed = cli.json("run", study, "--set", f"quality_margin={margin}", "--out", status, status=exit_status)
        check = printed["results"][1]["check"]
        assert check["status"] == status and "the study's quality_margin" in check["covered"] + str(check["hint"])
        assert "seed" not in {trial["kind"] for trial in trials_of(status)}


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        pytest.param({"attach": False}, "without attaching", marks=pytest.mark.slow),
        pytest.param({"budget": "0.01s"}, "for want of budget", marks=pytest.mark.slow),
        ({"params": {"fragile": True}}, "trials that finished"),
    ],
)
def test_without_a_scatter_the_row_says_that_quality_margin_decided(keys, reason):
    run = run_study(classifier("base"), classifier("bad", lr=0.002), rounds=0, **keys)
    base, bad = run.results
    assert (base["status"], bad["check"]["cause"]) == ("ok", "quality")
    assert "quality_margin of 0.01" in bad["check"]["hint"] and reason in bad["check"]["hint"]
    assert len(seed_trials(run)) <= 1


def test_a_scatter_of_zero_is_never_a_margin():
    close = judged(figure("accuracy", 0.9, 0.895, 0.9, 0.9))
    assert (close.check().status, close.wants_seeds) == ("same", False)
    assert "quality_margin of 0.01" in close.check().covered
    assert judged(figure("accuracy", 0.9, 0.88, 0.9, 0.9)).check().status == "different"


@pytest.mark.parametrize(
    ("name", "expected", "passes", "fails"),
    [
        ("accuracy", 0.9, 0.892, 0.888),
        ("accuracy", 90, 89.2, 88.8),
        ("mse", 2e-4, 2.01e-4, 2.03e-4),
        ("nll", -50, -60, -49),
    ],
)
def test_quality_margin_is_on_the_figures_own_scale(name, expected, passes, fails):
    checks = [judged(figure(name, expected, found), can_vary_seeds=False).check() for found in (passes, fails)]
    assert [check.status for check in checks] == ["same", "different"]


def test_a_loss_may_grow_as_much_as_the_errors_of_the_score_beside_it():
    def status(loss):
        figures = figure("accuracy", 0.9, 0.86), figure("val_loss", 0.3, loss)
        return judged(*figures, quality_margin=0.05, has_given_margin=True).check().status

    assert (status(0.44), status(0.46)) == ("same", "different")


def test_matched_updates_need_no_seeds_for_a_gap_within_the_usual_margin():
    small = figure("accuracy", 0.9, 0.895)
    assert judged(small).wants_seeds and not judged(small, by_steps=MATCHED).wants_seeds
    assert judged(small, by_steps=MATCHED).check() == MATCHED
    assert judged(figure("accuracy", 0.9, 0.8), by_steps=MATCHED).wants_seeds


@pytest.mark.parametrize(("cause", "if_equal"), [("no-limit", "same"), ("other-start", "unchecked")])
def test_equal_quality_settles_only_what_updates_could_not(cause, if_equal):
    unchecked = Check(status="unchecked", cause=cause)
    assert judged(figure("accuracy", 0.9, 0.9), by_steps=unchecked).check().status == if_equal
    assert judged(figure("accuracy", 0.9, 0.5, 0.901, 0.899), by_steps=unchecked).check().cause == "quality"


def test_different_work_keeps_its_cause_and_gains_what_it_costs():
    smaller = Check(status="different", by="updates", cause="weights", hint="it has fewer weights.")
    quality = judged(figure("accuracy", 0.93, 0.76), by_steps=smaller)
    assert (quality.check().cause, quality.wants_seeds) == ("weights", False)
    assert "76.00% against 93.00%" in quality.check().hint


def test_a_baseline_that_has_hardly_learnt_proves_nothing():
    assert judged(figure("accuracy", 11, 10)).check().cause == "near-chance"
    assert judged(figure("train_loss", 2.25, 2.25, untrained=2.3)).check().cause == "near-chance"
    assert judged(figure("train_loss", 0.5, 0.5, untrained=2.3)).check().status == "same"


def test_training_losses_are_compared_at_their_ends_and_only_on_one_scale():
    curve = [(1, 2.0), (80, 1.0), (95, 0.5), (100, 0.1)]
    (loss,) = shared_figures(COMMANDS, [finished(curve)], [finished([(1, 2.1), (100, 0.7)])], [])
    assert (loss.spec.name, loss.expected, loss.found) == ("train_loss", pytest.approx(0.4), pytest.approx(0.7))
    summed = [(step, 32 * value) for step, value in curve]
    assert not shared_figures(COMMANDS, [finished(curve)], [finished(summed)], [])


def test_figures_count_if_both_have_them_and_they_are_of_quality():
    better = {"reward": "higher", "throughput": "higher"}
    shared = {"reward": 3, "throughput": 9, "samples_per_s": 9, "lr": 0.1}
    baseline = finished(better=better, accuracy=0.9, val_loss=1, **shared)
    figures = shared_figures(COMMANDS, [baseline], [finished(accuracy=54, **shared)], [])
    assert {each.spec.name: each.found for each in figures} == {"accuracy": 0.54, "reward": 3}


def simulated(random, names, worse_by_sd):
    """Run seeds for as long as the check wants them. Return whether it flags the contender, and how many it took."""

    def draw(shift=0):
        luck = (random.normal() + random.normal(size=len(names))) / np.sqrt(2) + shift
        return [
            0.5 * np.exp(0.06 * z) if "loss" in name else 0.8 - 0.01 * z for name, z in zip(names, luck, strict=True)
        ]

    found, seeds = draw(worse_by_sd), [draw()]
    while True:
        columns = zip(names, found, zip(*seeds, strict=True), strict=True)
        quality = judged(*(figure(name, values[0], value, *values[1:]) for name, value, values in columns))
        if not quality.wants_seeds:
            return quality.check().status == "different", len(seeds) - 1
        seeds.append(draw())


@pytest.mark.parametrize("names", [["accuracy"], ["accuracy", "val_loss", "train_loss", "f1"]])
def test_another_seed_is_hardly_ever_flagged_and_a_clear_loss_nearly_always(names):
    random = np.random.default_rng(0)
    flagged, trials = np.mean([simulated(random, names, 0) for _ in range(1500)], axis=0)
    assert flagged < 0.006 and trials < 2.5
    caught, trials = np.mean([simulated(random, names, 8) for _ in range(150)], axis=0)
    assert caught > 0.97 and trials < 5


def test_only_commands_that_may_work_in_steps_are_attached():
    def attached(flags=None, **study):
        plan = make_plan(document_for(Request(study, flags=flags or {})))
        return [contender.attach for contender in plan.contenders]

    commands = [{"command": "a"}, {"command": "b", "attach": False}, {"command": "c", "attach": True}]
    assert attached(contenders=commands) == [True, False, True]
    assert attached(contenders=commands, attach=False) == [False, False, True]
    assert attached({"attach": False}, contenders=commands) == [False] * 3
    assert attached(workloads=["mnist-mlp"], contenders=["torch", commands[0]]) == [False, True]
    assert attached(workloads=["word2vec"], contenders=["gensim", commands[0]]) == [False, False]


def test_a_margin_among_a_scripts_settings_is_refused():
    with pytest.raises(InputError, match="key of the study itself"):
        run_study({"command": "true"}, params={"quality_margin": 0.05})


def test_a_run_from_before_attaching_stays_unattached():
    run = run_study({"command": "true"}, rounds=0)
    manifest = json.loads(Path(run.path, "run.json").read_text())
    assert manifest["plan"]["comparisons"][0]["contenders"][0].pop("attach")
    Path(run.path, "run.json").write_text(json.dumps(manifest))
    assert not evenbench.open_run(run.path).manifest.plan.contenders[0].attach
