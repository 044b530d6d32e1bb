"""Who takes turns, which turns are left out, and more budget for a finished run."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from simulated_verdicts import plan_for
from support import PYTHON, by_name, run_study, script, stored_trials, trials_of, write_study

import evenbench
from evenbench.records.index import TrialIndex
from evenbench.records.trials import Leg, Loop, Trial
from evenbench.shapes.steps.round_size import Noise
from evenbench.shapes.steps.step_times import StepTimes, has_enough_left
from evenbench.shapes.steps.warnings import turn_bias

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the accounts that this needs")
SPINNING = "from evenbench import trial\nfor _ in trial.steps(range(400)):\n    sum(range(100_000))\n"
COUNTING = "sum(range(40_000_000))\n"


@contextmanager
def busy_cores():
    with ExitStack() as stack:
        for core in 2 * list(os.sched_getaffinity(0)):
            hog = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(hog.kill)
            os.sched_setaffinity(hog.pid, {core})  # Or they may gather on one core, and leave another free.
        yield


def twice(source, **keys):
    Path("job.py").write_text(source)
    return [{"name": name, "command": f"{PYTHON} job.py", **keys} for name in "ab"]


def skip_if_crowded(run):
    """A job whose core other programs took can't be told from one that idles."""
    alone = [trial for trial in trials_of(run.path) if trial["round"] == 0]
    for name in "ab":
        if all(trial["usage"]["cpu_s"] < 0.9 * trial["wall_s"] for trial in alone if trial["contender"] == name):
            pytest.skip("other programs took the cores")


def loop_of(*legs):
    turns = [Leg(steps=10, end_step=10 * number, **fields) for number, fields in enumerate(legs, 1)]
    return Loop(startup_s=1, steps=10 * len(legs), turns=turns, is_whole=True)


def test_turns_are_left_out_by_their_disturbance_and_not_by_their_time():
    quick = {"seconds": 0.05, "lost_s": 0.02, "is_disturbed": True}
    times = StepTimes.of(loop_of({"seconds": 0.1}, quick, {"seconds": 0.1}, {"seconds": 0.25}))
    assert times.steady_s() == times.mean_s() == pytest.approx(0.015)


def test_a_stall_counts_in_an_untimed_step_and_in_a_disturbed_turn_unless_the_neighbour_explains_it():
    usual = [{"seconds": 0.1}] * 4
    untimed = {"seconds": 0.1, "skipped": 2, "skipped_s": 1.02}
    stalled = {"seconds": 2.1, "lost_s": 0.01, "is_disturbed": True}
    crowded = {"seconds": 2.1, "lost_s": 1.0, "is_disturbed": True}
    times = StepTimes.of(loop_of(*usual, untimed, stalled, crowded, *usual))
    assert times.stalls == [(50, pytest.approx(1.0)), (60, pytest.approx(2.0, rel=0.02))]
    assert times.steady_s() == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("lost_s", "bias"), [(0.0, None), (0.03, "job 0's steps took 17% less time in turns than alone")]
)
def test_turns_are_held_against_stretches_with_the_slow_cores_that_those_meet_too(lost_s, bias):
    (comparison,) = plan_for(2).comparisons
    loop = loop_of(*[{"seconds": 0.1}, {"seconds": 0.14, "lost_s": lost_s, "is_disturbed": True}] * 4)
    loop.stretches = [Leg(steps=10, seconds=0.12, end_step=0)]
    names = {"id": "", "comparison": comparison.id, "contender": "job 0", "started": "", "seed": 0}
    trials = [Trial(**names, kind="timing", mode="turns", round=number, loop=loop) for number in range(3)]
    assert turn_bias(TrialIndex(comparison, trials), comparison.contenders[0]) == bias


@pytest.mark.parametrize(
    ("busy_alone", "device", "is_biased"), [(1.6, "cpu", False), (1.35, "cpu", True), (1.6, "cuda", True)]
)
def test_quicker_turns_are_a_bias_only_where_the_stops_may_hide_a_wait(busy_alone, device, is_biased):
    (comparison,) = plan_for(2).comparisons
    loop = loop_of(*[{"seconds": 0.1, "busy_cores": 1.6}] * 4)
    loop.stretches = [Leg(steps=10, seconds=0.12, end_step=0, busy_cores=busy_alone)]
    names = {"id": "", "comparison": comparison.id, "contender": "job 0", "started": "", "seed": 0}
    trials = [
        Trial(**names, kind="timing", mode="turns", round=number, loop=loop, facts={"device": device})
        for number in range(3)
    ]
    assert bool(turn_bias(TrialIndex(comparison, trials), comparison.contenders[0])) == is_biased


def test_a_round_with_few_turns_left_does_not_count():
    disturbed = [{"seconds": 0.1, "is_disturbed": True}] * 7
    assert not has_enough_left(loop_of(*disturbed, *[{"seconds": 0.1}] * 2))
    assert has_enough_left(loop_of(*disturbed, *[{"seconds": 0.1}] * 3))


@on_linux
@pytest.mark.slow
def test_on_a_machine_that_is_never_calm_there_is_no_ratio_unless_all_turns_are_to_count():
    with busy_cores():
        run = run_study(*twice(SPINNING), rounds=None, turns="auto")
        counted = run_study(*twice(SPINNING), rounds=2, turns="all").results[1]
    row = run.results[1]
    assert (row["verdict"], row["speedup"], row["rounds"]) == ("unknown", None, 0)
    assert row["disturbed_turns"] > row["turns"] / 2
    assert any("--turns all" in warning for warning in run.analysis.results.comparisons[0].warnings)
    assert (counted["disturbed_turns"], counted["rounds"]) == (0, 2)


@on_linux
def test_threads_that_queue_behind_each_other_are_not_disturbed(monkeypatch):
    from evenbench.engine import disturbance

    class Tree:
        cpu_s = 0.0

        def total_cpu_s(self):
            return self.cpu_s

    def use(ran_s):
        """A second of two cores that were never idle, in which four threads waited for two seconds."""
        tree = Tree()
        threads = iter([dict.fromkeys(range(4), (0, 0)), dict.fromkeys(range(4), (ran_s / 4, 0.5))])
        monkeypatch.setattr(disturbance, "_thread_times", lambda _: next(threads))
        monkeypatch.setattr(disturbance, "_core_times", lambda _: {0: (0, 0), 1: (0, 0)})
        before = disturbance.CoreReading(tree, [0, 1])
        before._at -= 1
        tree.cpu_s = ran_s
        return before.use_since()

    assert not use(ran_s=2.0).is_disturbed
    assert use(ran_s=1.4).is_disturbed
    assert use(ran_s=1.4).lost_s == pytest.approx(0.6, abs=0.03)


def test_one_contender_that_cannot_take_turns_does_not_take_them_from_the_others(cli):
    ranks = script("ranks", steps=60)
    line = ranks["command"]
    ranks["command"] = f"RANK=0 WORLD_SIZE=2 {line} & RANK=1 WORLD_SIZE=2 {line}; wait"
    study = write_study(script("a", steps=60), script("b", steps=60), ranks, rounds=2)
    printed = " ".join(cli("run", study, "--out", "run").stdout.split())
    rows = by_name(cli.json("report", "run")["results"])
    assert {name: row["mode"] for name, row in rows.items()} == {"a": "turns", "b": "turns", "ranks": "sequential"}
    assert "in turns but for ranks (ranks has several ranks" in printed


@pytest.mark.slow
def test_a_large_fields_first_round_is_short(monkeypatch):
    monkeypatch.setattr(Noise, "best_turns", lambda *_: 20)
    Path("job.py").write_text("import time, evenbench.trial as t\nfor _ in t.steps(range(1000)): time.sleep(0.002)\n")
    field = [{"name": name, "command": f"{PYTHON} job.py"} for name in "abcde"]
    run = run_study(*field, rounds=None, budget=25, turns="all")  # Too little for a round to the job's end.
    first_round = [trial for trial in trials_of(run.path) if (trial["kind"], trial["round"]) == ("timing", 0)]
    assert len(first_round) == 5
    assert all(3 <= len(trial["loop"]["turns"]) <= 6 for trial in first_round)


@on_linux
def test_commands_that_only_compute_take_turns_and_are_not_charged_for_their_stops():
    run = run_study(*twice(COUNTING), rounds=2)
    skip_if_crowded(run)
    sliced = [trial for trial in trials_of(run.path) if trial["mode"] == "turns"]
    assert [(trial["kind"], trial["round"]) for trial in sliced] == [("full", 1)] * 2
    assert sum(trial["wall_s"] for trial in sliced) < sum(trial["spent_s"] for trial in sliced)
    assert all(trial["wall_s"] > 0.9 * trial["usage"]["cpu_s"] for trial in sliced)


@on_linux
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import time; time.sleep(0.5)", "does not only compute"),
        (COUNTING + "open('result', 'w').write('the same file for both')", "writes to files"),
        ("import time\nend = time.time() + 0.8\nwhile time.time() < end: pass", "did not run in slices as it does"),
    ],
)
def test_other_commands_run_one_after_another(source, reason):
    run = run_study(*twice(source), rounds=2)
    assert [(row["status"], row["mode"], row["rounds"]) for row in run.results] == [("ok", "sequential", 2)] * 2
    if "sleep" not in source:
        skip_if_crowded(run)
    assert reason in run.analysis.results.comparisons[0].mode_reason


def test_a_run_can_go_on_with_disturbed_turns_counted(cli):
    run = run_study(script("a"), script("b"), turns="auto")
    assert "--budget" in cli("resume", run.path, "--turns", "all", status=2).stderr
    before = {trial["id"] for trial in trials_of(run.path)}
    cli("resume", run.path, "--turns", "all", "--budget", "3s")
    added = [trial for trial in trials_of(run.path) if trial["id"] not in before]
    assert added and not any(turn.get("is_disturbed") for trial in added for turn in trial["loop"]["turns"])
    assert evenbench.open_run(run.path).analysis.runs[0].manifest.plan.turns == "all"


def test_an_open_verdict_says_what_it_needs_and_resume_adds_that(cli):
    printed = cli("run", "--cmd", "sleep 0.05", "--cmd", "sleep 0.4", "--budget", "0.5s", "--out", "run").stdout
    assert re.search(r"evenbench resume \S*run\S* --budget", printed)
    (summary,) = cli.json("report", "run")["comparisons"]
    assert (summary["lead_verdict"], summary["needs_s"] > 0.8) == ("unknown", True)
    before = stored_trials("run")
    assert cli.json("resume", "run")["results"][1]["verdict"] == "unknown"
    document = cli.json("resume", "run", "--budget", "1m")
    assert (document["results"][1]["verdict"], document["comparisons"][0]["needs_s"]) == ("slower", None)
    assert before.items() < stored_trials("run").items()
    assert evenbench.open_run("run").results[1]["verdict"] == "slower"


def test_a_budget_that_is_no_time_is_refused_and_changes_nothing(cli):
    cli("run", "--cmd", "true", "--rounds", 1, "--out", "run")
    assert "no length of time" in cli("resume", "run", "--budget", "soon", status=2).stderr
    assert Path("run/results.json").exists()


def test_a_script_that_resumes_at_its_end_fails_also_without_turns():
    source = (
        "import os\nfrom evenbench import trial\nfor _ in trial.steps(range(50 if os.path.exists('done') else 0, 50)):"
    )
    (contender, _) = twice(source + "\n    pass\nopen('done', 'w').close()\n", attach=False)
    (row,) = run_study(contender).results
    assert (row["status"], "far fewer steps" in row["reason"]) == ("failed", True)
