"""Timing trials that are forked after a script's imports."""

import json
import sys
from pathlib import Path

import pytest
from support import PYTHON, run_study, trials_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows whether a fork is safe")

TRAINING = """
def train():
    facts = {"parent": os.getppid(), "pid": os.getpid(), "dice": random.random(), "imported_by": heavy.PID}
    facts["places"] = [id(bytes(size)) for size in (600, 3000, 20_000)]
    trial.describe(**facts)
    for _ in trial.steps(range(60)):
        time.sleep(0.001)

train()
"""


def timing_trials(before_fork="", after_fork="", rounds=5):
    """Run a script with a slow import against itself, and return the run and the first contender's timing trials."""
    Path("heavy.py").write_text(f"import os, time\nPID = os.getpid()\ntime.sleep(1.05)\n{before_fork}\n")
    imports = "import os, random, time\nfrom evenbench import trial\nimport heavy\n"
    Path("train.py").write_text(f"{imports}{after_fork}\n{TRAINING}")
    contenders = [{"name": name, "command": f"{PYTHON} train.py"} for name in "ab"]
    # The budget is too tight to start each round afresh.
    run = run_study(*contenders, rounds=rounds, budget="45s")
    assert [(row["status"], row["rounds"]) for row in run.results] == [("ok", rounds)] * 2
    trials = [trial for trial in trials_of(run.path) if trial["contender"] == "a" and trial["kind"] == "timing"]
    return run, sorted(trials, key=lambda trial: trial["round"])


def test_children_skip_the_imports_and_draw_their_own_heap_but_the_same_numbers():
    run, trials = timing_trials()
    facts = [trial["facts"] for trial in trials]
    assert len({each["pid"] for each in facts}) == 5
    assert len({each["imported_by"] for each in facts}) == len({trial["parent"] for trial in trials}) in (2, 3, 4)
    assert len({json.dumps(each["places"]) for each in facts}) == 5
    assert {each["dice"] for each in facts[:2]} == {facts[0]["dice"]}
    assert all(Path(run.path, trial["log"]).exists() for trial in trials)
    # Start-up comes only from the processes that did the imports.
    startup = run.results[0]["metrics"]["startup_s"]
    assert (startup["n"], startup["value"] > 1) == (len({trial["parent"] for trial in trials}), True)


def test_a_child_does_not_find_what_the_one_before_it_wrote():
    _, trials = timing_trials(after_fork="os.mkdir('out')\nopen('out/checkpoint', 'x').close()", rounds=3)
    assert all(trial["parent"] for trial in trials)
    assert not Path("out").exists()


def test_a_child_that_changes_a_real_file_is_its_parents_last():
    Path("count").write_text("x")
    _, trials = timing_trials(after_fork="assert open('count').read() == 'x'\nopen('count', 'a').write('x')", rounds=3)
    assert len({trial["parent"] for trial in trials}) == 3


@pytest.mark.parametrize(
    "before_fork",
    ["import threading; threading.Thread(target=time.sleep, args=[99], daemon=True).start()", "data = open(__file__)"],
)
def test_no_process_is_forked_that_has_a_thread_or_an_open_file(before_fork):
    _, trials = timing_trials(before_fork, rounds=2)
    assert [(trial["parent"], trial["facts"]["imported_by"]) for trial in trials] == [
        (None, trial["facts"]["pid"]) for trial in trials
    ]


def test_a_script_that_fails_only_when_forked_gets_fresh_processes():
    run, trials = timing_trials(after_fork="assert heavy.PID == os.getpid()", rounds=2)
    assert not any(trial["parent"] for trial in trials)
    assert any(trial["kind"] == "discarded" for trial in trials_of(run.path))
