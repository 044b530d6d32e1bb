"""What is measured of a command is all its work, on the device that it asked for. Sleeps give lower bounds."""

import sys
from pathlib import Path

import pytest
from support import PYTHON, by_name, run_study, script, values_of

from evenbench.engine import background
from evenbench.system import machine

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets the watchdog adopt processes")


def row_of(command, **keys):
    return run_study({"command": command}, **keys).results[0]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(background, "SERVED_IDLE_S", 0.2)
    monkeypatch.setattr(background, "WORK_IDLE_S", 0.4)


@pytest.mark.parametrize(
    "command",
    [
        "sleep 0.2 &> /dev/null",
        "(sleep 0.1; sleep 0.1 &) &",
        "sleep 0.2 & sleep 0.15",
        pytest.param("setsid sleep 0.2 &", marks=linux_only),
    ],
)
def test_work_in_the_background_is_timed(command):
    assert values_of(row_of(command))["wall_s"] >= 0.2


@linux_only
def test_a_failure_in_the_background_fails_the_row():
    assert "status 3 (in the background)" in row_of("(sleep 0.05; exit 3) &")["reason"]


def test_a_job_that_the_command_kills_has_not_failed():
    assert row_of("sleep 500 & kill $!")["status"] == "ok"


def test_a_loop_in_the_background_is_stepped():
    contender = script("a", steps=10)
    contender["command"] += " &"
    assert run_study(contender, rounds=0).results[0]["primary_metric"] == "step_s"


def test_a_librarys_helper_is_not_waited_for():
    Path("compile_worker.py").write_text("import time; time.sleep(500)")
    Path("job.py").write_text(
        "import subprocess, sys\n"
        "from multiprocessing import resource_tracker\n"
        "resource_tracker.ensure_running()\n"
        "subprocess.Popen([sys.executable, 'compile_worker.py'])\n"
    )
    row = row_of(f"{PYTHON} job.py")
    assert (row["status"], row["notes"]) == ("ok", [])


def test_an_idle_server_that_ran_beside_the_command_is_ended(impatient):
    Path("serve.py").write_text(
        "import socket\nserver = socket.create_server(('127.0.0.1', 0))\nopen('up', 'w')\nserver.accept()\n"
    )
    row = row_of(f"rm -f up; {PYTHON} -S serve.py & until test -e up; do sleep 0.1; done; sleep 0.3")
    (note,) = row["notes"]
    assert note.endswith("idle in the background, which is not in its time")


def test_work_that_waits_beside_the_command_is_timed_to_its_end(monkeypatch):
    monkeypatch.setattr(background, "SERVED_IDLE_S", 0.1)
    assert values_of(row_of("(sleep 1; touch done) & sleep 0.2"))["wall_s"] >= 1
    assert Path("done").exists()


def test_work_that_was_handed_over_and_never_ends_gets_no_time(impatient):
    row = row_of("sleep 500 &")
    assert row["metrics"] == {} and "left `sleep` in the background" in row["reason"]


@linux_only
def test_a_short_commands_memory_is_its_own():
    commands = ["true", "dd if=/dev/zero of=/dev/null bs=8M count=1"]
    small, large = (values_of(row_of(command))["peak_memory_bytes"] for command in commands)
    assert 0.5e6 < small < 4e6 and 8 * 2**20 < large < 13e6


def test_a_command_leads_its_process_group_and_has_only_its_three_files():
    check = "import os, signal; assert signal.getsignal(2) is signal.default_int_handler and os.dup(0) == 3"
    assert row_of(f"kill -0 -$$ && {PYTHON} -Sc '{check}'")["status"] == "ok"


def test_a_device_that_the_machine_lacks_fails_any_contender_before_it_runs(monkeypatch):
    monkeypatch.setattr(machine, "devices", lambda: ["cpu"])
    monkeypatch.setattr(machine, "has_unlisted_gpu", lambda: False)
    contenders = [
        {"name": "bare", "device": "cuda"},
        {"name": "own-python", "device": "cuda", "python": sys.executable},
        {"name": "image", "device": "cuda", "image": "localhost/never-pulled:1"},
        {"name": "apple", "device": "mps"},
    ]
    rows = run_study(*(contender | {"command": "touch ran"} for contender in contenders)).results
    assert all(row["status"] == "failed" and "this machine has none" in row["reason"] for row in rows)
    assert not Path("ran").exists()


def test_a_gpu_that_is_hidden_or_not_used_fails_the_row(monkeypatch):
    monkeypatch.setattr(machine, "has_unlisted_gpu", lambda: True)
    hidden = {"name": "hidden", "command": "true", "env": {"CUDA_VISIBLE_DEVICES": ""}}
    unused = {"name": "unused", "command": f"{PYTHON} -c 'from evenbench import trial; trial.describe(device=\"cpu\")'"}
    rows = by_name(run_study(hidden, unused, device="cuda").results)
    assert "hides every GPU" in rows["hidden"]["reason"] and "fell back to cpu" in rows["unused"]["reason"]


def test_a_loop_outside_the_tree_gets_no_memory_or_cpu_time():
    Path("loop.py").write_text(
        "import os\nfrom evenbench import trial\nos.getpid = lambda: 1\nfor _ in trial.steps(range(9)): pass\n"
    )
    row = row_of(f"{PYTHON} loop.py", rounds=0)
    assert "step_s" in row["metrics"] and not {"cpu_s", "peak_memory_bytes"} & set(row["metrics"])
    assert "memory and CPU time are unknown" in row["warnings"][0]


@pytest.mark.slow
def test_queued_work_is_waited_for_without_sync_or_weights():
    Path("loop.py").write_text(
        "import jax, jax.numpy as jnp\n"
        "from evenbench import trial\n"
        "step = jax.jit(lambda x: x @ x / 600)\n"
        "x = jnp.ones((600, 600))\n"
        "for _ in trial.steps(range(20)):\n"
        "    x = step(x)\n"
        "assert x.is_ready()\n"
    )
    row = run_study({"use": "jax", "command": "python loop.py"}, rounds=0).results[0]
    assert row["status"] == "ok" and not any("asynchronously" in warning for warning in row["warnings"])
