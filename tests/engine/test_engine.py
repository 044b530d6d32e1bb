"""How trials are scheduled and what they measure. Sleeps give known lower bounds, never a speed to reach."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import PYTHON, ROOT, by_name, run_study, save_bars, script, trials_of

import evenbench
from evenbench.system import machine


def test_contenders_take_turns_with_the_waiting_trees_stopped():
    Path("loop.py").write_text(
        "import os, threading, time\n"
        "from evenbench import trial\n"
        "out = os.open('ticks', os.O_WRONLY | os.O_APPEND | os.O_CREAT)\n"
        "def tick():\n"
        "    while trial.job['kind'] == 'timing':\n"
        "        os.write(out, trial.params['mark'].encode())\n"
        "        time.sleep(0.002)\n"
        "threading.Thread(target=tick, daemon=True).start()\n"
        "for _ in trial.steps(range(200)):\n"
        "    time.sleep(0.005)\n"
    )
    contenders = [{"name": mark, "command": f"{PYTHON} loop.py", "params": {"mark": mark}} for mark in "ab"]
    # Attached trials would each write to a file of their own.
    run = run_study(*contenders, attach=False)
    loops = [trial["loop"] for trial in trials_of(run.path) if trial["kind"] == "timing"]
    first, second = ([(leg["steps"], leg["end_step"]) for leg in loop["turns"]] for loop in loops)
    assert first == second
    # Background threads that ran on would interleave tick by tick.
    changes = len(list(itertools.groupby(Path("ticks").read_text())))
    assert len(first) <= changes <= 2 * len(first) + 4
    assert all(row["metrics"]["step_s"]["value"] >= 0.005 for row in run.results)


def test_a_clear_difference_stops_at_a_look_with_a_verdict():
    run = run_study(script("slow", sleep=0.02, steps=30), script("quick", sleep=0.002, steps=30), rounds=None)
    quick = run.results[1]
    assert (quick["verdict"], quick["speedup"]["confidence"]) == ("faster", 0.99)
    assert quick["rounds"] in (3, 5, 8, 12)
    assert run.analysis.results.comparisons[0].fastest == "quick"


def test_turns_can_be_switched_off():
    run = run_study(script("a"), script("b"), turns="off")
    assert [row["mode"] for row in run.results] == ["sequential"] * 2
    assert run.analysis.results.comparisons[0].mode_reason == "turns are switched off"


@pytest.mark.slow
def test_work_that_goes_on_while_stopped_makes_the_harness_give_up_turns():
    Path("loop.py").write_text(
        "import time\n"
        "from evenbench import trial\n"
        "start = time.monotonic()\n"
        "for step in trial.steps(range(100)):\n"
        "    # Batches arrive by the clock, as from a server with an endless queue.\n"
        "    due = start + 0.01 * step if trial.params['queued'] else time.monotonic() + 0.01\n"
        "    time.sleep(max(0.003, due - time.monotonic()))\n"
    )
    command = f"{PYTHON} loop.py"
    plain, queued = ({"name": str(flag), "command": command, "params": {"queued": flag}} for flag in (False, True))
    run = run_study(plain, queued | {"name": "queued"}, rounds=5)
    assert [(row["mode"], row["rounds"]) for row in run.results] == [("sequential", 5)] * 2
    assert "queued's steps took" in run.analysis.results.comparisons[0].mode_reason


def test_a_job_too_long_for_the_budget_is_projected_and_labelled():
    row = run_study(script("long", sleep=0.01, steps=10**6, total=10**6), budget="5s").results[0]
    assert row["metrics"]["train_s"]["source"] == row["metrics"]["wall_s"]["source"] == "projected"
    assert row["metrics"]["train_s"]["value"] > 10_000
    assert row["metrics"]["peak_memory_bytes"]["source"] == "measured"
    assert "accuracy" not in row["metrics"]


def test_a_spent_budget_ends_in_unknown():
    run = evenbench.run(commands=["sleep 0.3", "sleep 0.30"], budget="1s")
    assert (run.results[1]["verdict"], run.results[1]["rounds"]) == ("unknown", 1)
    assert run.results[1]["speedup"]["low"] is None


def test_bare_commands_are_ranked_on_wall_time_in_shuffled_rounds_and_marked_unchecked():
    rows = evenbench.run(commands=["printf a >> order; sleep 0.05", "printf b >> order"], rounds=12).results
    assert [(row["primary_metric"], row["check"]["status"]) for row in rows] == [("wall_s", "unchecked")] * 2
    assert rows[0]["metrics"]["wall_s"]["value"] >= 0.05
    order = Path("order").read_text()
    assert {order[index : index + 2] for index in range(2, 26, 2)} == {"ab", "ba"}


def test_shared_pages_count_once_and_each_childs_own_count_too():
    commands = [f"{PYTHON} -S {ROOT / 'benchmarks/programs/forking.py'} {sizes}" for sizes in ("0 0", "300 100")]
    empty, loaded = (
        row["metrics"]["peak_memory_bytes"]["value"] for row in evenbench.run(commands=commands, rounds=1).results
    )
    assert loaded - empty == pytest.approx(600e6, rel=0.05)


def test_a_brief_spike_and_an_orphans_cpu_time_are_counted():
    burn = "import time; b'x' * 200_000_000\nwhile time.process_time() < 0.5: pass\nopen('done', 'w')"
    Path("burn.py").write_text(burn)
    command = f"rm -f done; ({PYTHON} burn.py &); until test -e done; do sleep 0.05; done"
    metrics = evenbench.run(commands=[command], rounds=1).results[0]["metrics"]
    assert metrics["peak_memory_bytes"]["value"] > 200e6
    assert metrics["cpu_s"]["value"] >= 0.5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins cores")
def test_conditions_are_set_and_recorded_and_compile_caches_start_empty():
    Path("look.py").write_text(
        "import os\n"
        "from evenbench import trial\n"
        "os.mkdir(os.environ['TORCHINDUCTOR_CACHE_DIR'])\n"
        "trial.report(cores=len(os.sched_getaffinity(0)), threads=os.environ['OMP_NUM_THREADS'], wall_s=1e-9)\n"
    )
    row = run_study({"command": f"{PYTHON} look.py", "threads": 1}, rounds=2).results[0]
    assert (row["metrics"]["cores"]["value"], row["metrics"]["threads"]["value"]) == (1, 1)
    assert row["facts"]["env"]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    # A script can't pass its own figure off as the harness's.
    assert (row["metrics"]["wall_s"]["source"], row["metrics"]["reported_wall_s"]["source"]) == ("measured", "reported")


def test_a_sweep_makes_one_comparison_per_value():
    rows = run_study(script("a"), script("b"), params={"batch": [8, 32]}).results
    assert [(row["params"]["batch"], row["verdict"]) for row in rows[::2]] == [(8, "baseline"), (32, "baseline")]
    for row in rows:
        per_step = row["metrics"]["samples_per_s"]["value"] * row["metrics"]["step_s"]["value"]
        assert per_step == pytest.approx(row["params"]["batch"])


def test_a_busy_machine_is_warned_of(cli):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            done = cli("run", "--cmd", "sleep 0.5", "--rounds", 2)
        finally:
            neighbour.kill()
    assert "The machine was busy" in done.stdout


@pytest.mark.parametrize(("quota", "cores"), [("250000 100000", 2), ("50000 100000", 1), ("max 100000", 8)])
@pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")
def test_a_cgroup_quota_limits_the_cores(monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    files = {"/proc/self/cgroup": "0::/jobs/mine", "/sys/fs/cgroup/jobs/cpu.max": quota}
    monkeypatch.setattr(machine, "_read", lambda path: files.get(str(path), ""))
    assert len(machine.usable_cores()) == cores


def test_a_runner_on_a_device_that_it_cannot_use_is_skipped_or_fails_before_any_install(home):
    workload = {"layers": [{"dense": 3}], "data": save_bars("bars.npz")}
    absent = "cuda" if "cuda" not in machine.devices() else "mps"
    contenders = [{"name": "jax", "device": "mps"}, {"name": "torch", "device": absent}]
    rows = by_name(run_study(*contenders, workloads=[workload]).results)
    assert (rows["jax"]["status"], rows["jax"]["reason"]) == ("skipped", "jax does not run on mps")
    assert rows["torch"]["status"] == "failed"
    assert not (home / "envs").exists()
