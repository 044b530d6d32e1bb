"""The check and its diagnosis, through real trials of a NumPy script."""

import json
import re
from pathlib import Path

import pytest
from planted_mistakes import is_right, outcomes
from support import PYTHON, by_name, run_study, script, trials_of

MISTAKES = {
    "summed": ({"summed": True}, "summed-loss", "The batch holds 16 examples"),
    "lr": ({"lr": 0.15}, "learning-rate", "3 times as far"),
    "sign": ({"lr": -0.001}, "sign", "opposite direction"),
    "decay": ({"decay": 0.01}, "weight-decay", "more weight decay"),
    "no-momentum": ({"momentum": 0}, "momentum", "first update agrees"),
    "nesterov": ({"nesterov": True}, "nesterov", "Nesterov momentum of 0.9"),
    "frozen": ({"frozen": "w2"}, "frozen", "w2 did not move"),
    "bias-lr": ({"bias_lr": 2}, "tensor-learning-rate", "b1 and b2"),
    "missing": ({"hidden_tensor": "b2"}, "missing", "trains b2"),
    "batch": ({"batch": 32}, "batch-size", "32 examples"),
    "steps": ({"steps": 30}, "steps", "30 steps"),
    "noise": ({"noise": 0.05}, "precision", "small noise"),
    "late-frozen": ({"frozen": "w1", "from_step": 41}, "frozen", "w1 did not move"),
    "augmented": ({"jitter": 0.3}, "randomness", "matches with randomness off"),
    "idle": ({"idle_steps": 100}, "no-update", "no tensor moved"),
}
UNCHECKED = {
    "blind": ({"show_weights": False}, "no-weights", "weights="),
    "own-start": ({"share_start": False, "init_seed": 7, "layout": "other"}, "other-start", "trial.start"),
    "own-order": ({"order_epoch": 3}, "other-batches", "trial.order"),
}
HONEST = {"twin": {}, "other-layout": {"layout": "other"}, "loads-the-start": {"init_seed": 7}}
ACCUMULATING = """
import sys, numpy as np
from evenbench import trial
parts, random = int(sys.argv[1]), np.random.default_rng(0)
weight, inputs, gradient = random.normal(size=(16, 4)), random.normal(size=(50 * parts, 64 // parts, 16)), 0
for number, x in enumerate(trial.steps(inputs, weights=lambda: {"weight": weight}), 1):
    gradient += x.T @ (x @ weight) / 64
    if number % parts == 0:
        weight -= 0.01 * gradient
        gradient = 0
"""
INFERRING = """
import sys, numpy as np
from evenbench import trial
outputs = {}
for step in trial.steps(range(1, 31), predict=lambda: outputs):
    outputs["scores"] = np.arange(8.0) * (-1 if step >= int(sys.argv[1]) else 1)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    cases = {name: case[0] for name, case in (MISTAKES | UNCHECKED).items()} | HONEST
    contenders = (script(name, **params) for name, params in cases.items())
    return run_study(script("base"), *contenders, quality_margin=0.5, out=tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_named_and_not_ranked(run, name):
    row, (_, cause, words) = by_name(run.results)[name], MISTAKES[name]
    assert (row["status"], row["check"]["status"], row["check"]["cause"]) == ("ok", "different", cause)
    assert words in row["check"]["hint"]
    assert row["verdict"] is row["speedup"] is None
    assert not run.ok


@pytest.mark.parametrize("name", UNCHECKED)
def test_what_cannot_be_checked_is_ranked_and_says_how_to_get_a_check(run, name):
    row, (_, cause, words) = by_name(run.results)[name], UNCHECKED[name]
    assert (row["check"]["status"], row["check"]["by"], row["check"]["cause"]) == ("unchecked", None, cause)
    assert words in row["check"]["hint"]
    assert row["speedup"]["value"] > 0


@pytest.mark.parametrize("name", HONEST)
def test_honest_work_is_the_same_and_says_what_that_covered(run, name):
    check = by_name(run.results)[name]["check"]
    assert (check["status"], check["by"]) == ("same", "updates")
    assert check["covered"] == "4 trained tensors (804 values), over all 60 steps"


def test_the_run_keeps_each_tensors_figures(run):
    tensors = json.loads(next((run.path / "checks").iterdir()).read_text())["checks"]["other-layout"]["tensors"]
    assert {(tensor["name"], tensor["paired_with"]) for tensor in tensors} == {
        ("w1", "layer/kernel"),
        ("b1", "layer/bias"),
        ("w2", "head/0"),
        ("b2", "head/1"),
    }


def test_a_late_mistake_is_placed_and_its_distances_are_kept(run):
    assert by_name(run.results)["late-frozen"]["check"]["step"] == 48
    distances = json.loads(next((run.path / "checks").iterdir()).read_text())["checks"]["late-frozen"]["distances"]
    assert [point["step"] for point in distances if point["error"] > point["limit"]] == [48, 56, 60]


def test_other_random_numbers_are_checked_with_randomness_off_and_by_their_strength():
    cases = {"base": (0.3, 0), "other-draws": (0.3, 1), "weaker": (0.03, 1), "none": (0, 0)}
    rows = run_study(*(script(name, jitter=size, jitter_seed=seed) for name, (size, seed) in cases.items()), rounds=0)
    other_draws, *others = (row["check"] for row in rows.results[1:])
    assert other_draws["status"] == "same" and "with randomness off" in other_draws["covered"]
    assert [check["cause"] for check in others] == ["randomness", "randomness"]


def test_other_initial_weights_are_replaced_for_the_check():
    own_start = {"share_start": False, "init_seed": 7}
    rows = run_study(script("base"), script("own", **own_start), script("hot", lr=0.1, **own_start), rounds=0).results
    assert rows[1]["check"]["status"] == "same" and "from base's initial weights" in rows[1]["check"]["covered"]
    assert rows[2]["check"]["cause"] == "learning-rate"


def test_accumulation_is_the_same_work_and_is_timed_by_updates():
    Path("train.py").write_text(ACCUMULATING)
    run = run_study(*({"name": str(parts), "command": f"{PYTHON} train.py {parts}"} for parts in (1, 4)))
    assert run.results[1]["check"]["covered"].endswith("over all 50 steps")
    loops = [trial["loop"] for trial in trials_of(run.path)]
    assert [loop["steps"] for loop in loops] == [50] * 4
    assert {loop["batch_size"] for loop in loops} - {None} == {64}


def test_a_job_that_does_not_fit_the_budget_says_which_part_was_checked():
    long = {"steps": 10_000, "total": 10_000, "sleep": 0.01}
    check = run_study(script("a", **long), script("b", **long), rounds=0, budget="2s").results[1]["check"]
    assert check["status"] == "same"
    assert re.search(r"over steps 1 to \d+ of 10,000, which fit the budget", check["covered"])


def test_inference_is_checked_by_what_predict_returns():
    Path("infer.py").write_text(INFERRING)
    rows = run_study(*({"command": f"{PYTHON} infer.py {first}"} for first in (99, 98, 20)), rounds=0).results
    assert [(row["check"]["status"], row["check"]["by"], row["check"]["step"]) for row in rows[1:]] == [
        ("same", "outputs", None),
        ("different", "outputs", 20),
    ]


def test_the_check_waits_for_steps_that_move_the_weights():
    rows = run_study(*(script(name, idle_steps=7, lr=lr) for name, lr in (("a", 0.1), ("b", 0.1), ("c", 0.3)))).results
    assert rows[1]["check"]["status"] == "same"
    assert (rows[2]["check"]["cause"], rows[2]["check"]["step"]) == ("learning-rate", 8)


def test_weights_that_hardly_move_prove_nothing():
    check = run_study(script("a", lr=1e-9), script("b", lr=3e-9)).results[1]["check"]
    assert (check["status"], check["cause"]) == ("unchecked", "too-little-moved")


def test_a_baseline_that_is_the_odd_one_out_is_pointed_at():
    rows = run_study(script("odd", lr=0.2), script("a"), script("b")).results
    assert "agree with each other, so odd may be the odd one out" in rows[1]["check"]["hint"]


def test_work_that_differs_on_purpose_is_ranked_by_its_declared_check():
    close = script("close", lr=0.0501, steps=400) | {"check": "quality"}
    far = script("far", lr=1e-5, steps=400) | {"check": "quality"}
    rows = run_study(script("base", steps=400), close, far, script("free", lr=0.2) | {"check": "none"}).results
    assert [(row["check"]["status"], row["check"]["by"]) for row in rows[1:]] == [
        ("same", "quality"),
        ("different", "quality"),
        ("unchecked", None),
    ]
    assert [row["verdict"] for row in rows[1:]] == ["unknown", None, "unknown"]


@pytest.mark.slow
@pytest.mark.readme
@pytest.mark.parametrize("adam", [False, True], ids=["sgd against jax", "adam and batch norm"])
def test_mistakes_planted_in_pytorch_get_the_right_hint_and_honest_variants_none(adam):
    assert {name: case for name, case in outcomes(adam).items() if not is_right(*case)} == {}
