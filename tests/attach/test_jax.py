"""Unedited JAX scripts, with Optax and Flax or without."""

import pytest
from support import SCRIPTS, checks_and_steps, finding

UNEDITED = SCRIPTS / "unedited"


def checks_of(script, packages=(), **arguments):
    """Run the script once for each contender."""
    shared = {"use": "jax", "packages": list(packages)}
    commands = {name: f"python '{UNEDITED / script}' {given}" for name, given in arguments.items()}
    contenders = [{"name": name, "command": command, **shared} for name, command in commands.items()]
    return checks_and_steps(*contenders)


def test_a_compiled_step_is_found_and_a_late_mistake_is_named():
    checks, steps = checks_of("with_optax.py", base="", donated="--style donate", stuck="--stuck-from 12")
    assert steps == {"base": 24, "donated": 24, "stuck": 24}
    assert (checks["donated"]["status"], checks["donated"]["agreement"]) == ("same", "exact")
    assert finding(checks["stuck"]) == ("different", "batches", 14)


@pytest.mark.slow
def test_the_ways_to_write_a_step_are_the_same_work():
    styles = ["accumulate", "scan", "pmap", "by-hand", "split", "eager", "ahead", "warm-up"]
    checks, steps = checks_of("with_optax.py", base="", **{style: f"--style {style}" for style in styles})
    assert {name: check["status"] for name, check in checks.items()} == dict.fromkeys(styles, "same")
    assert steps == dict.fromkeys(["base", *styles], 24)


@pytest.mark.slow
def test_lower_precision_is_the_same_work_and_another_rate_is_not():
    checks, _ = checks_of(
        "with_optax.py", base="", bf16="--dtype bfloat16", rate="--rate 0.2", by_hand="--style by-hand --rate 0.2"
    )
    assert (checks["bf16"]["status"], checks["bf16"]["agreement"]) == ("same", "precision")
    assert finding(checks["rate"]) == finding(checks["by_hand"]) == ("different", "learning-rate", 1)


@pytest.mark.slow
def test_an_update_in_plain_python_is_seen_in_a_tree_map_and_otherwise_explained():
    checks, _ = checks_of("with_optax.py", base="--momentum 0", mapped="--style tree-map", unseen="--style unseen")
    assert checks["mapped"]["status"] == "same"
    assert (checks["unseen"]["status"], checks["unseen"]["cause"]) == ("unchecked", "not-attached")
    assert "no update of the weights was found" in checks["unseen"]["hint"]


@pytest.mark.slow
@pytest.mark.parametrize("api", ["linen", "nnx"])
def test_flax_is_checked_whatever_its_dropout_draws(api):
    checks, steps = checks_of(
        "with_flax.py",
        ["flax==0.12.8"],
        base=api,
        other_masks=f"{api} --dropout-seed 2",
        more_dropout=f"{api} --dropout 0.3",
        left_off=f"{api} --eval-from 9",
    )
    assert set(steps.values()) == {20}
    assert checks["other_masks"]["status"] == "same" and "randomness off" in checks["other_masks"]["covered"]
    assert finding(checks["more_dropout"]) == ("different", "dropout", 1)
    assert finding(checks["left_off"]) == ("different", "dropout", 10)


@pytest.mark.slow
def test_inference_is_checked_by_its_outputs():
    checks, _ = checks_of("jax_inference.py", base="", halves="--batch 16", other="--activation relu")
    assert (checks["halves"]["status"], checks["halves"]["by"]) == ("same", "outputs")
    assert checks["other"]["status"] == "different"


@pytest.mark.slow
def test_a_compiled_function_keeps_its_interface():
    _, steps = checks_of("jax_interface.py", only="")
    assert steps == {"only": 6}
