"""Changes in mid-run that the check must see or see past, through real trials of a NumPy script."""

import pytest
from support import PYTHON, SCRIPTS, run_study


def checks_of(base, *others, **keys):
    commands = [f"{PYTHON} '{SCRIPTS / 'three_matrices.py'}' {changes}" for changes in (base, *others)]
    rows = run_study(*({"command": command} for command in commands), rounds=0, **keys).results
    assert [row["status"] for row in rows] == ["ok"] * len(rows)
    return [row["check"] for row in rows[1:]]


def outcomes(*arguments, **keys):
    return [(check["status"], check["cause"]) for check in checks_of(*arguments, **keys)]


def test_one_tensor_that_goes_wrong_is_seen_though_its_weights_cannot_be_set():
    assert outcomes("copies", "copies late-labels") == [("different", "gradient")]


def test_a_dropped_tensor_is_seen_and_a_batch_of_iterators_is_left_unread():
    assert outcomes("", "drops-a-tensor", "iterators") == [("different", "missing"), ("same", None)]


def test_tensors_may_change_their_order_as_in_a_compiled_jax_step():
    assert outcomes("", "reordered") == [("same", None)]


def test_several_updates_in_one_call_are_not_taken_for_accumulation():
    (check,) = checks_of("", "four-at-once")
    assert check["covered"].endswith("over all 64 steps")


def test_random_numbers_may_fall_out_of_step_but_not_stop():
    found = outcomes("dropout", "dropout extra-draws", "dropout dropout-ends")
    assert found == [("same", None), ("different", "randomness")]


def test_another_batch_size_needs_no_weights_to_be_seen():
    assert outcomes("blind", "blind half-batch") == [("different", "batch-size")]


@pytest.mark.slow
def test_a_contender_that_ends_before_the_baseline_was_cut_short_is_other_work():
    (check,) = checks_of("slow endless", "slow", budget="4s")
    assert (check["cause"], check["step"]) == ("steps", 65)
