"""Unedited Keras scripts, on each backend of Keras 3 and with Keras 2."""

import pytest
from support import SCRIPTS, checks_and_steps, finding

pytestmark = pytest.mark.slow

SCRIPT = SCRIPTS / "unedited/with_keras.py"
STEPS = 18


def checks_of(**given):
    """Take each contender's environment and arguments."""
    contenders = [
        {"name": name, "use": use, "command": f"python '{SCRIPT}' {arguments}"}
        for name, (use, _, arguments) in ((name, text.partition(" ")) for name, text in given.items())
    ]
    return checks_and_steps(*contenders)


def statuses(checks):
    return {name: check["status"] for name, check in checks.items()}


def test_a_step_is_an_update_however_many_a_call_or_a_batch_makes():
    checks, steps = checks_of(
        base="keras-jax",
        accumulated="keras-jax --accumulate 2",
        fused="keras-jax --per-call 4",
        on_batch="keras-jax --style on-batch",
        bf16="keras-jax --policy mixed_bfloat16",
    )
    assert steps == dict.fromkeys(["base", *checks], STEPS)
    assert statuses(checks) == dict.fromkeys(checks, "same")
    assert checks["bf16"]["agreement"] == "precision"


def test_a_mistake_is_named_with_its_step():
    checks, _ = checks_of(
        base="keras-jax --shuffle --dropout 0.2",
        copy="keras-jax --shuffle --dropout 0.2",
        rate="keras-jax --shuffle --dropout 0.2 --rate 0.2",
        late="keras-jax --shuffle --dropout 0.2 --drop-rate-at 2",
        dropout="keras-jax --shuffle --dropout 0.3",
    )
    assert (checks["copy"]["status"], checks["copy"]["agreement"]) == ("same", "exact")
    assert finding(checks["rate"]) == ("different", "learning-rate", 1)
    assert finding(checks["late"]) == ("different", "learning-rate", 13)
    assert finding(checks["dropout"]) == ("different", "dropout", 1)


def test_one_script_is_compared_across_backends_and_with_keras_2():
    arguments = "--shuffle --dropout 0.2 --noise 0.1 --unbuilt"
    uses = {"jax": "keras-jax", "torch": "keras-torch", "tensorflow": "keras-tensorflow", "keras2": "keras2"}
    checks, steps = checks_of(**{name: f"{use} {arguments}" for name, use in uses.items()})
    assert steps == dict.fromkeys(uses, STEPS)
    # On TensorFlow, Keras 3.16 shuffles arrays once and keeps that order in every epoch.
    assert finding(checks.pop("tensorflow")) == ("different", "batches", 7)
    assert statuses(checks) == dict.fromkeys(checks, "same")
    assert all("randomness off" in check["covered"] for check in checks.values())


def test_tensorflow_does_the_work_of_jax_where_nothing_is_shuffled():
    checks, _ = checks_of(
        jax="keras-jax --noise 0.1", tensorflow="keras-tensorflow --noise 0.1", noisier="keras-jax --noise 0.12"
    )
    assert checks["tensorflow"]["status"] == "same"
    assert finding(checks["noisier"]) == ("different", "randomness", 1)


@pytest.mark.parametrize(
    ("use", "styles"),
    [
        ("keras-tensorflow", ["tape", "function --unbuilt"]),
        ("keras2 --package tf_keras", ["function"]),
        ("keras-torch", ["torch"]),
    ],
)
def test_a_loop_of_the_scripts_own_is_the_work_of_fit(use, styles):
    loops = {style.split()[0]: f"{use} --style {style}" for style in styles}
    checks, steps = checks_of(fit=use, **loops, rate=f"{use} --style {styles[-1]} --rate 0.2")
    assert set(steps.values()) == {STEPS}
    assert finding(checks.pop("rate")) == ("different", "learning-rate", 1)
    assert statuses(checks) == dict.fromkeys(loops, "same")


@pytest.mark.parametrize("use", ["keras-jax", "keras-torch"])
def test_inference_is_checked_by_its_outputs(use):
    checks, _ = checks_of(
        base=f"{use} --style predict", call=f"{use} --style call", other=f"{use} --style predict --activation relu"
    )
    assert (checks["call"]["status"], checks["call"]["by"]) == ("same", "outputs")
    assert checks["other"]["status"] == "different"
