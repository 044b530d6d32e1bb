"""`llm-pretrain`: layouts, checkpoints and failures under real torchrun, and the arithmetic of goodput."""

import random
from pathlib import Path

import pytest
from support import by_name, run_study, trials_of, values_of

import evenbench
from evenbench.errors import InputError
from evenbench.records.timelines import LOSSES, Mark
from evenbench.shapes.restartable.goodput import GoodputModel
from evenbench.shapes.restartable.recovery import check_recovery
from evenbench.shapes.restartable.timelines import timeline_of, unplanned_restarts


def pretrain(*contenders, out=None, **settings):
    return run_study(*contenders, workloads=[{"name": "llm-pretrain", "steps": 12} | settings], device="cpu", out=out)


def marks(text):
    """Each is a name, a time and a step."""
    return [Mark(name=name, at_s=at, step=step) for name, at, step in (one.split() for one in text.split(","))]


def test_lost_time_is_split_by_its_cause():
    timeline = timeline_of(
        marks(
            "started 1 0, ready 5 0, restored 6 0, step 9 1, step 10 2, saving 10 2, stalled 12 2, step 13 3, "
            "saved 13.5 2, fault 13.75 0, started 20 0, ready 24 0, restored 27 2, step 30 3, step 31 4"
        )
    )
    assert [timeline.seconds(phase) for phase in LOSSES] == [6.25, 4 + 2, 3, 1.75, 2]
    assert (timeline.seconds("startup"), timeline.seconds("steps"), timeline.goodput) == (8, 4, 4 / 23)
    assert (timeline.steps, timeline.redone_steps, timeline.saves[0].write_s) == (4, 1, 3.5)


def test_a_fault_that_is_heard_before_the_last_step_loses_no_step():
    told = marks("started 0 0, restored 1 0, fault 1.9 0, step 2 1, started 3 0, restored 4 1, step 5 2")
    assert (timeline_of(told).steps, timeline_of(told).restored, unplanned_restarts(told)) == (2, [1], 0)
    assert unplanned_restarts([mark for mark in told if mark.name != "fault"]) == 1


def test_a_run_with_no_failure_has_a_goodput():
    timeline = timeline_of(marks("restored 1 0, step 2 1, step 3 2, saving 3 2, saved 4 2, stalled 4 2, step 5 3"))
    assert timeline.goodput == 0.75


def test_other_weights_after_a_restart_are_different_work():
    calm = timeline_of(marks("step 1 1")).model_copy(update={"weights": "a", "moves": [1.0, 2.0]})
    near, far = (calm.model_copy(update={"weights": "b", "moves": [1.0, last]}) for last in (2.001, 2.1))
    assert [check_recovery([one], calm).status for one in (calm, near, far)] == ["same", "same", "different"]


@pytest.mark.parametrize("lag_s", [0, 30])
def test_the_projection_matches_a_simulated_job(lag_s):
    recovery, dice = GoodputModel(step_s=1, interval_steps=100, stall_s=5, lag_s=lag_s, down_s=60), random.Random(0)
    lives = [dice.expovariate(1 / 400) for _ in range(100_000)]
    kept = sum(100 * max(0, (life - lag_s) // 105) for life in lives)
    assert recovery.goodput(400) == pytest.approx(kept / (sum(lives) + 60 * len(lives)), rel=0.01)
    assert recovery.at_best_interval(1e6).interval_steps == pytest.approx((2 * 5 * 1e6) ** 0.5, rel=0.03)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"devices": 3}, "devices=3 does not divide the 8 sequences of a batch. The nearest that do: 2 or 4"),
        ({"devices": 4, "shard_devices": 3}, "does not divide the 4 devices"),
        ({"layers_per_unit": 3}, "does not divide the 2 layers"),
        ({"micro_batch_size": 3}, "does not divide the 4 sequences"),
        ({"faults": [{"kil": 3}]}, "Did you mean 'kill'"),
        ({"faults": [{"kill": 99}]}, "from 2 to 12"),
        ({"faults": [{"kill": 3, "rank": 2}]}, "ranks are 0 to 1"),
        ({"faults": [{"kill_in_save": 3}], "checkpoint_every": 2}, "nothing is saved"),
        ({"checkpoint_to": "ftp://x", "checkpoint_every": 2}, "s3://"),
        ({"model": "gpt3-175b"}, "Llama or a Mixtral"),
    ],
)
def test_what_can_not_work_is_refused_before_launch(home, settings, words):
    with pytest.raises(InputError, match=words):
        pretrain("torch-fsdp", **settings)
    assert not home.exists()


@pytest.mark.slow
def test_layouts_match_one_process_and_a_mistake_does_not():
    other = {"name": "shorter", "use": "torch", "params": {"sequence_length": 32}}
    accumulating = {"name": "ddp", "use": "torch-ddp", "params": {"micro_batch_size": 2}}
    rows = by_name(pretrain("torch", accumulating, "torch-fsdp", other, model="mixtral-tiny").results)
    checks = [(row["check"]["status"], row["check"]["by"]) for row in list(rows.values())[1:]]
    assert checks == [("same", "updates"), ("same", "updates"), ("different", "updates")]
    one, sharded = values_of(rows["torch"]), values_of(rows["torch-fsdp"])
    assert sharded["scaling_efficiency"] == pytest.approx(sharded["tokens_per_s"] / 2 / one["tokens_per_s"])
    assert sharded["loss"] == pytest.approx(one["loss"], rel=1e-3)
    assert (sharded["goodput_fraction"], "mfu" in sharded) == (1, False)


@pytest.mark.slow
def test_a_hang_and_a_kill_during_a_save_end_with_the_undisturbed_weights(cli):
    faults = {"faults": [{"kill_in_save": 8}, {"hang": 10, "rank": 0}], "hang_timeout": "4s"}
    run = pretrain("torch-ddp", checkpoint_every=4, checkpoint_to="saves", out="run", **faults)
    (row,), (trial,) = run.results, (trial for trial in trials_of("run") if trial["kind"] == "full")
    assert row["notes"] == ["ended with the undisturbed run's weights, bit for bit"]
    assert trial["timeline"]["restored"] == [4, 8], "the save that was cut is not taken for whole"
    values = values_of(row)
    assert (values["restarts"], values["redone_steps"]) == (2, 5)
    assert values["lost_detection_s"] >= 4
    lost = sum(values[f"lost_{phase}_s"] for phase in LOSSES)
    assert values["goodput_fraction"] == pytest.approx(1 - lost / values["train_s"])
    assert not list(Path("saves").iterdir())
    assert "Timeline" in Path("run/report.html").read_text()
    few, many = (cli.json("project", "run", "--nodes", n, "--mtbf", "90d")["projections"][0] for n in (4, 4096))
    assert many["best_interval_s"] < few["best_interval_s"]
    assert many["goodput_fraction"] <= many["best_goodput_fraction"] < few["best_goodput_fraction"] < 1


@pytest.mark.slow
def test_a_worker_is_lost_and_restored_from_a_bucket(s3):
    settings = {"checkpoint_every": 3, "checkpoint_mode": "async", "checkpoint_to": "s3://runs/saves"}
    run = pretrain("torch-fsdp", faults=[{"kill": 8}], **settings)
    (row,), values = run.results, values_of(run.results[0])
    assert row["notes"] == ["ended with the undisturbed run's weights, bit for bit"], row
    assert values["restore_s"] > 0
    assert 0 < values["goodput_fraction"] < 1
    assert values["checkpoint_bytes_per_s"] == pytest.approx(values["checkpoint_bytes"] / values["checkpoint_write_s"])
    assert not s3.du("runs/saves"), "the checkpoints are removed"
    assert evenbench.open_run(run.path).ok
