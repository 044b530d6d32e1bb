"""Scripts whose loop is their own, Keras's or the Trainer's, with the real frameworks."""

import os
import subprocess

import pytest
from support import ROOT, SCRIPTS, by_name, run_study, trials_of

import evenbench
from evenbench.engine.preparation import prepare_environment
from evenbench.envs.staging import stage
from evenbench.records.plan import Contender
from evenbench.util.progress import Progress

pytestmark = pytest.mark.readme

OUTSIDE = ROOT / "examples/outside"
STEPS = {"plain_torch": 320, "keras_fit": 320, "hf_trainer": 96}


#: The library of its callback, and the text that gains it.
CALLBACKS = {
    "keras_fit": ("keras", "callbacks=callbacks", "callbacks=[*callbacks, TrialCallback()]"),
    "hf_trainer": ("transformers", "Trainer(", "Trainer(callbacks=[TrialCallback()],"),
}


def joined(name):
    library, old, new = CALLBACKS[name]
    source = (OUTSIDE / f"{name}.py").read_text()
    assert old in source and "evenbench" not in source
    return f"from evenbench.callbacks.{library} import TrialCallback\n{source.replace(old, new)}"


@pytest.mark.slow
@pytest.mark.parametrize("name", STEPS)
def test_a_copy_is_the_same_work_and_another_rate_is_not(name):
    run = evenbench.run(OUTSIDE / f"{name}.yaml", rounds=1)
    rows = by_name(run.results)
    assert [row["status"] for row in rows.values()] == ["ok"] * 3
    assert (rows["copy"]["check"]["status"], rows["copy"]["check"]["by"]) == ("same", "updates")
    assert rows["copy"]["mode"] == "turns" and rows["copy"]["speedup"]
    assert (rows["other-rate"]["check"]["status"], rows["other-rate"]["check"]["cause"]) == (
        "different",
        "learning-rate",
    )
    assert {trial["loop"]["steps"] for trial in trials_of(run.path) if trial["kind"] == "full"} == {STEPS[name]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "use", "weights"),
    [("keras_fit", "keras-jax", "model.get_weights()"), ("hf_trainer", "transformers", "trainer.model.parameters()")],
)
def test_without_the_harness_a_callback_changes_nothing(name, use, weights):
    python = prepare_environment(Contender(name=use, use=use), None, Progress()).python
    env = os.environ | {"PYTHONPATH": str(stage([], Progress())), "KERAS_BACKEND": "jax"}
    ending = f"print([one.tolist() for one in {weights}])"
    printed = [
        subprocess.check_output([python, "-c", source + ending, "--epochs", "1"], env=env).splitlines()[-1]
        for source in (joined(name), (OUTSIDE / f"{name}.py").read_text())
    ]
    assert printed[0] == printed[1] and len(printed[0]) > 10_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "use", "steps", "batches"),
    [
        *(("keras_chores", use, 30, 30) for use in ("keras-jax", "keras-torch", "keras-tensorflow", "keras2")),
        ("trainer_chores", "transformers", 24, 48),
    ],
)
def test_evaluating_logging_and_saving_are_not_step_time(script, use, steps, batches):
    run = run_study({"name": "chores", "use": use, "command": f"python '{SCRIPTS / script}.py'"}, rounds=0)
    (row,) = run.results
    assert row["status"] == "ok", row["reason"]
    assert [trial["loop"]["steps"] for trial in trials_of(run.path) if trial["kind"] == "full"] == [steps]
    assert row["metrics"]["train_s"]["value"] == pytest.approx(batches * 0.001)
