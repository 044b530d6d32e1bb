"""The limits and the losses of a model's answers, on answers that are written here."""

import json

import numpy as np
import pytest

from evenbench.check.answers import AnswerKey, Answers
from evenbench.check.quantised import Loss
from evenbench.runners.inference_job import write_answers
from evenbench.shapes.calls.latencies import calls_needed, latency_at

CASES = [f"usual-{number}" for number in range(4)]


def saved(path, outputs):
    arrays = {f"{case}/0/values": values for case, values in zip(CASES, outputs, strict=True)}
    arrays |= {f"{case}/0/shape": [len(outputs[0])] for case in CASES}
    np.savez(path, notes=json.dumps({"refused": {}, "altered": {}}), **arrays)
    return Answers.read(path)


def off(outputs, share, seed=1):
    return outputs * (1 + share * np.random.default_rng(seed).standard_normal(outputs.shape))


def judged(folder, expected, twin_error, error, precision):
    for name, outputs in {
        "expected": expected,
        "again": expected,
        f"twin-{precision}": off(expected, twin_error, 2),
    }.items():
        saved(folder / f"{name}.npz", outputs)
    key = AnswerKey(folder, {"cases": CASES, "other_shapes": [], "output_names": ["logits"]})
    return key.judge(saved(folder / "found.npz", off(expected, error)), CASES, precision)


@pytest.mark.parametrize(
    ("twin_error", "error", "precision", "status"),
    [
        (1e-6, 1e-3, "fp32", "different"),
        (1e-3, 1e-3, "fp32", "same"),
        (1e-2, 2e-2, "bf16", "same"),
        (1e-2, 0.1, "bf16", "different"),
    ],
)
def test_the_limit_is_the_models_own(tmp_path, twin_error, error, precision, status):
    expected = np.random.default_rng(0).standard_normal((4, 500))
    assert judged(tmp_path, expected, twin_error, error, precision).status == status


@pytest.mark.parametrize("spread", [0, 1e-2])
def test_answers_that_hardly_depend_on_the_input_prove_nothing(tmp_path, spread):
    check = judged(tmp_path, off(np.ones((4, 500)), spread, 3), 1e-2, 1e-2, "bf16")
    assert (check.status, check.cause) == ("unchecked", "no-limit")


def test_a_masked_logit_may_be_infinite(tmp_path):
    expected = np.random.default_rng(0).standard_normal((4, 500))
    expected[:, 0] = -np.inf
    assert judged(tmp_path, expected, 1e-6, 1e-6, "fp32").status == "same"


@pytest.mark.parametrize(
    ("loss", "has_own_data", "finding"),
    [
        (Loss(400, 0.99, 0.995), True, ("same", None)),
        (Loss(400, 0.99, 0.97), True, ("different", "quality")),
        (Loss(40, 0.99, 1.0), True, ("unchecked", "few-rows")),
        (Loss(400, 0.99, 1.0), False, ("unchecked", "made-up")),
        (Loss(32, 0.1, 1.0), False, ("different", "quality")),
        (Loss(400, 0.9, 0.97, 0.905, 0.91), True, ("same", None)),
        (Loss(400, 0.9, 0.97, 0.88, 0.91), True, ("different", "quality")),
        (Loss(400, 0.5, 1.0, others_explained=0.5), True, ("different", "quality")),
        # Labels that the model itself only guesses excuse nothing.
        (Loss(400, 0.2, 0.6, 0.5, 0.5), True, ("different", "quality")),
    ],
)
def test_a_quantised_model_is_the_same_only_on_enough_real_rows(loss, has_own_data, finding):
    check = loss.judge(0.01, has_own_data, chance=0.5)
    assert (check.status, check.cause) == finding


def answers_of(call, folder):
    for number, case in enumerate(CASES):
        np.savez(folder / case, x=np.random.default_rng(number).standard_normal((50, 1)))
    write_answers(call, folder, CASES, folder / "answers.npz")
    return Answers.read(folder / "answers.npz")


def test_a_single_logit_is_no_choice_of_a_class(tmp_path):
    expected, negated = (answers_of(lambda inputs, sign=sign: [sign * inputs["x"]], tmp_path) for sign in (1, -1))
    assert Loss.of(expected, negated, {"cases": CASES, "rows": 200, "labels": None}, has_classes=True).agreement == 0


def test_a_large_output_is_sampled_in_every_column(tmp_path):
    columns = np.tile(np.arange(85.0), (25200, 1))
    assert len(set(answers_of(lambda _: [columns], tmp_path).values(CASES[0], 0))) == 85


def test_a_percentile_needs_enough_calls():
    assert [calls_needed(percentile) for percentile in (50, 90, 99)] == [6, 36, 368]
    assert latency_at(99, [[1.0] * 367]) is None
    assert latency_at(99, [[1.0] * 360, [5.0] * 8]).value == 5


def test_a_medians_interval_allows_for_the_luck_of_processes():
    dice = np.random.default_rng(0)
    studies = [[list(dice.normal(1 + 0.03 * dice.normal(), 0.05, 100)) for _ in range(5)] for _ in range(200)]
    intervals = [found for by_trial in studies if (found := latency_at(50, by_trial)).low]
    assert len(intervals) > 150 and np.mean([found.low <= 1 <= found.high for found in intervals]) > 0.9
