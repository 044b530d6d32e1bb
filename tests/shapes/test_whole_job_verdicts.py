"""The verdict is about all of a job's steps. The scripts' clock is made up, so every time is exact."""

from pathlib import Path

import pytest
from support import by_name, run_study, script, trials_of, write_study

from evenbench.shapes.steps.step_times import LOSS_FACTOR


def costs(name, step_s, **params):
    return script(name, "scheduled_costs.py", step_s=step_s, **params)


def figures(row):
    return {name: metric["value"] for name, metric in row["metrics"].items()}


def test_a_job_that_pays_later_is_not_the_fastest(cli):
    pausing = costs("pausing", 0.001, steps=1000, every=480, pause_s=0.6)
    study = write_study(costs("steady", 0.0015, steps=1000), pausing, rounds=2)
    printed = " ".join(cli("run", study, "--out", "run").stdout.split())
    row = by_name(cli.json("report", "run")["results"])["pausing"]
    assert (row["verdict"], row["primary_metric"], row["saw_end"]) == ("slower", "mean_step_s", True)
    assert figures(row)["step_s"] == pytest.approx(0.001)
    # The time that other programs really took from a pause's turn is not counted as the pause's.
    timed = [trial["loop"] for trial in trials_of(Path("run")) if trial["kind"] == "timing"]
    paused = [leg for loop in timed for leg in loop["turns"] if leg["seconds"] + leg["skipped_s"] > 0.6]
    explained_s = LOSS_FACTOR * sum(leg["lost_s"] for leg in paused) / len(paused) * 2 / 1000
    assert figures(row)["mean_step_s"] == pytest.approx(0.0022 - explained_s, rel=0.01)
    assert row["speedup"]["value"] == pytest.approx(0.0015 / (0.0022 - explained_s), rel=0.01)
    assert "steady is the fastest" in printed
    assert "A steady step takes steady 1.50 ms and pausing 1.00 ms" in printed


def test_steps_that_slow_down_late_count():
    tiring = costs("tiring", 0.001, slow_from=1200, slowdown=1.5)
    row = run_study(costs("steady", 0.001), tiring, rounds=None).results[1]
    assert (row["verdict"], row["primary_metric"]) == ("slower", "mean_step_s")
    assert figures(row)["step_s"] == pytest.approx(0.001)
    assert row["speedup"]["value"] == pytest.approx(1 / 1.1, rel=0.015)


def test_a_cost_at_every_few_steps_is_neither_always_timed_nor_always_skipped():
    bumpy = costs("bumpy", 0.02, steps=120, every=3, pause_s=0.015)
    row = run_study(costs("steady", 0.025, steps=120), bumpy).results[1]
    assert row["speedup"]["value"] == pytest.approx(1, abs=0.08)


def test_even_jobs_are_ranked_on_steady_steps_after_one_round_to_their_end():
    row = run_study(costs("a", 0.001), costs("b", 0.001), rounds=None).results[1]
    assert (row["verdict"], row["primary_metric"], row["last_timed_step"]) == ("tie", "step_s", 1500)
    assert "mean_step_s" not in row["metrics"]


def test_full_trials_stop_a_verdict_that_the_budget_has_no_whole_round_for():
    pausing = costs("pausing", 0.001, steps=2000, every=1999, pause_s=2.0)
    run = run_study(costs("steady", 0.0015, steps=2000), pausing, rounds=None, budget="15s")
    row = run.results[1]
    assert (row["verdict"], row["primary_metric"]) == ("unknown", "mean_step_s")
    assert row["speedup"]["value"] == pytest.approx(0.75, rel=0.02)
    assert run.analysis.results.comparisons[0].fastest is None


def test_a_row_says_that_the_end_was_not_seen():
    endless = [costs(name, 0.002, steps=10**6, total=10**6) for name in "ab"]
    row = run_study(*endless, budget="7s").results[1]
    assert row["saw_end"] is False
    assert any("end was not seen" in warning for warning in row["warnings"])


def test_a_slow_start_is_kept_apart_with_the_steps_that_make_up_for_it(cli):
    contenders = costs("eager", 0.002, steps=300), costs("compiled", 0.001, steps=300, startup_s=0.7)
    printed = cli("run", write_study(*contenders, rounds=2), "--out", "run").stdout
    document = cli.json("report", "run")
    (summary,) = document["comparisons"]
    eager, compiled = (figures(row)["startup_s"] for row in document["results"])
    assert (summary["fastest"], summary["break_even"]["contender"]) == ("compiled", "eager")
    assert summary["break_even"]["steps"] == pytest.approx((compiled - eager) / 0.001, abs=2)
    assert "steps sooner; this one has 300" in " ".join(printed.split())


def test_a_contender_with_a_shorter_job_does_not_hide_the_others_late_costs():
    pausing = costs("pausing", 0.001, steps=900, every=880, pause_s=1.5)
    rows = run_study(costs("steady", 0.0015, steps=900), pausing, costs("short", 0.002, steps=200), rounds=2).results
    assert (rows[1]["primary_metric"], rows[1]["speedup"]["value"] < 1) == ("mean_step_s", True)


def test_an_early_stall_that_does_not_recur_is_charged_to_a_long_job_once():
    recompiling = costs("recompiling", 0.001, steps=10**6, total=10**6, once_at=70, pause_s=0.4)
    row = run_study(costs("plain", 0.002, steps=10**6, total=10**6), recompiling, budget="12s").results[1]
    assert row["speedup"]["value"] == pytest.approx(2, rel=0.01)
    assert figures(row)["train_s"] == pytest.approx(1000, rel=0.01)
