"""`trial.py`, as scripts use it."""

import ast
import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import PYTHON, run_study, trials_of

from evenbench import trial

PURE_PYTHON = """
import trial
weights = trial.start({"w": [[0.5, -0.25]], "b": [0.125]})
for x in trial.steps([[i / 50, 1.0] for i in trial.order(50)], weights=lambda: weights):
    error = sum(w * value for w, value in zip(weights["w"][0], x)) + weights["b"][0] - 3 * x[0]
    weights["w"][0] = [w - trial.params["lr"] * error * value for w, value in zip(weights["w"][0], x)]
    weights["b"][0] -= trial.params["lr"] * error
"""


def full_loop(source):
    Path("train.py").write_text(f"import time\nfrom evenbench import trial\n{source}")
    run = run_study({"command": f"{PYTHON} train.py"})
    assert run.ok, run.results[0]["reason"]
    loop = next(one["loop"] for one in trials_of(run.path) if one["kind"] == "full")
    return loop, {name: metric["value"] for name, metric in run.results[0]["metrics"].items()}


def test_without_the_harness_the_calls_change_nothing():
    weights = {"w": [1.0]}
    assert list(trial.steps("abc", weights=pytest.fail, sync=pytest.fail)) == ["a", "b", "c"]
    assert trial.start(weights) is weights
    assert sorted(trial.order(9)) == list(range(9)) != trial.order(9) == trial.order(9) != trial.order(9, epoch=1)
    trial.begin(weights=pytest.fail), trial.step_done(), trial.end(), trial.report(accuracy=1)
    assert (trial.params, trial.checking, os.listdir()) == ({}, False, [])


def test_importing_evenbench_loads_only_the_standard_library():
    probe = "import sys; old = set(sys.modules); from evenbench import trial; print(*set(sys.modules) - old)"
    loaded = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"evenbench"}


def test_the_count_carries_on_and_time_between_loops_is_not_step_time():
    loop, metrics = full_loop("for _ in range(3):\n    list(trial.steps(range(10)))\n    time.sleep(0.3)\n")
    assert loop["steps"] == 30
    assert metrics["wall_s"] - metrics["train_s"] > 0.9


def test_callbacks_count_steps_and_sync_is_timed():
    loop, metrics = full_loop(
        "queue = []\n"
        "def sync():\n"
        "    while queue: time.sleep(queue.pop())\n"
        "trial.begin(sync=sync)\n"
        "for _ in range(20):\n"
        "    queue.append(0.01)\n"
        "    trial.step_done()\n"
        "trial.end()\n"
    )
    assert loop["steps"] == 20
    assert metrics["step_s"] >= 0.01


def test_a_loop_left_by_break_ends_cleanly():
    loop, _ = full_loop("for step in trial.steps(range(100)):\n    if step == 19: break\n")
    assert (loop["steps"], loop["breaks"]) == (20, 1)


def test_an_asynchronous_framework_with_nothing_to_wait_on_is_warned_of():
    Path("jax.py").write_text("# A version with no way to wait for all its work.")
    Path("train.py").write_text("import jax\nfrom evenbench import trial\nlist(trial.steps(range(20)))\n")
    warnings = run_study({"command": f"{PYTHON} train.py"}, rounds=0).results[0]["warnings"]
    assert any("neither `sync` nor `weights`" in warning for warning in warnings)


def oldest_python():
    ast.parse(Path(trial.__file__).read_text(), feature_version=(3, 7))
    found = glob.glob(os.path.expanduser("~/.pyenv/versions/3.7*/bin/python")) or [shutil.which("python3.7")]
    return found[0] or pytest.skip("no Python 3.7 here")


@pytest.mark.parametrize("python", [lambda: sys.executable, oldest_python], ids=["this Python", "Python 3.7"])
def test_a_copy_of_trial_py_checks_a_script_without_numpy(cli, python):
    cli("init", "--trial")
    Path("train.py").write_text(PURE_PYTHON)
    rates = {"base": 0.1, "twin": 0.1, "hot": 0.3}
    common = {"python": python(), "command": "python train.py"}
    rows = run_study(*(common | {"name": name, "params": {"lr": lr}} for name, lr in rates.items())).results
    assert [row["check"]["status"] for row in rows] == ["same", "same", "different"]
