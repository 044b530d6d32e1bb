"""Checking, ranking and reporting a batch workload, with vectors whose quality is planted."""

import shutil
from pathlib import Path

import pytest
from support import by_name, run_study, save_kinship, script, trials_of, write_study

import evenbench
from evenbench.engine import running_trial
from evenbench.records.plan import Comparison
from evenbench.records.trials import Grade, Trial
from evenbench.shapes.whole_jobs.time_to_target import time_to_target


def planted(name, **params):
    return script(name, "planted_vectors.py", **params)


@pytest.fixture
def kin():
    return save_kinship(tokens=12_000)


def test_a_run_grades_by_the_questions_that_it_began_with(kin):
    contender = planted("a")
    contender["command"] += " && echo > kin-questions.txt"
    assert run_study(contender, workloads=[kin]).results[0]["metrics"]["accuracy"]["value"] == 1


def test_times_to_two_targets_are_not_gated_against_each_other(kin, cli):
    for name, target in (("old", 0.5), ("new", 0.9)):
        run_study(planted("a"), workloads=[kin | {"target": target}], out=name)
    assert "the work differs in target" in cli("compare", "old", "new", status=2).stderr


def test_time_to_the_target_comes_from_shorter_jobs_and_decides(kin, cli):
    study = write_study(planted("slow"), planted("quick", stems_per_epoch=4), workloads=[kin | {"target": 0.5}])
    slow, quick = cli.json("run", study, "--rounds", 2, "--price", 3600, "--out", "run")["results"]
    kinds = [(trial["contender"], trial["kind"]) for trial in trials_of("run") if trial["round"] == 0]
    assert kinds == [("quick", "full"), ("quick", "short"), ("quick", "short"), ("slow", "full"), ("slow", "short")]
    assert (quick["primary_metric"], quick["check"]["status"], quick["check"]["by"]) == (
        "time_to_quality_s",
        "same",
        "quality",
    )
    time = quick["metrics"]["time_to_quality_s"]
    assert (time["n"], time["source"]) == (2, "derived")
    assert quick["speedup"]["value"] == pytest.approx(slow["metrics"]["time_to_quality_s"]["value"] / time["value"])
    assert quick["metrics"]["cost_to_quality_usd"]["value"] == pytest.approx(time["value"])
    page = Path("run/report.html").read_text()
    assert all(text in page for text in ("Accuracy against dollars", "kin-pairs ρ", "interpolated", "work done"))
    assert "cost_to_quality_usd" in cli("report", "run", "--rank-by", "cost", "--json").stdout

    # As if the run had been killed before the last shorter job.
    max(Path("run/trials").glob("*quick.short-1*"), key=lambda path: path.stat().st_mtime_ns).unlink()
    Path("run/results.json").unlink()
    assert evenbench.open_run("run").results[1]["rounds"] == 1
    assert evenbench.resume("run").results[1]["rounds"] == 2
    assert len(trials_of("run")) == 10


def test_the_interpolation_is_in_log_time_and_never_past_what_ran():
    comparison = Comparison(
        id="", workload=None, use=None, family=None, site="", params={}, contenders=[], quality_target=0.2
    )

    def time_from(*points):
        names = {"id": "", "comparison": "", "contender": "", "kind": "short", "round": 0, "seed": 0, "started": ""}
        runs = [Trial(**names, grades=[Grade(step=0, train_s=time, quality=quality)]) for time, quality in points]
        return time_to_target(comparison, runs)

    assert time_from((16, 0.5), (8, 0.3), (2, 0.1)) == pytest.approx(4)
    assert time_from((16, 0.5), (8, 0.3)) is None
    assert time_from((16, 0.1)) is None


def test_a_target_that_even_the_shortest_job_reaches_gives_no_time(kin):
    row = run_study(planted("a"), planted("b", stems_per_epoch=8), workloads=[kin | {"target": 0.5}]).results[1]
    assert (row["reached_target"], row["primary_metric"]) == (True, "wall_s")
    assert "time_to_quality_s" not in row["metrics"]
    assert "Raise `target`" in " ".join(row["warnings"])


def test_other_quality_other_counts_and_bad_output_are_not_ranked(kin):
    faults = [planted(fault, fault=fault) for fault in ("fewer", "nan", "silent")]
    declared = planted("declared", fault="fewer") | {"check": "quality"}
    run = run_study(planted("base"), planted("worse", stems_per_epoch=1), declared, *faults, workloads=[kin])
    rows = by_name(run.results)
    assert (rows["worse"]["check"]["cause"], rows["worse"]["verdict"]) == ("quality", None)
    assert (rows["fewer"]["check"]["cause"], rows["fewer"]["verdict"]) == ("vocabulary", None)
    assert rows["declared"]["check"]["status"] == "same"
    assert rows["declared"]["notes"] == ["ran with vocabulary=158 (asked: 163)"]
    assert "line 4" in rows["nan"]["reason"] and "NaN" in rows["nan"]["reason"]
    assert "wrote no vectors" in rows["silent"]["reason"]


def test_a_baseline_near_chance_checks_nothing_and_a_missed_target_is_no_number(kin):
    guessing = [planted(name, stems_per_epoch=0) for name in "ab"]
    row = run_study(*guessing, workloads=[kin | {"target": 0.5}]).results[1]
    assert (row["check"]["status"], row["check"]["cause"]) == ("unchecked", "near-chance")
    assert (row["reached_target"], row["primary_metric"]) == (False, "wall_s")
    assert "time_to_quality_s" not in row["metrics"]


def test_a_moved_corpus_is_reproduced_by_its_hash_and_reported_beside_the_first(kin):
    run_study(planted("a"), workloads=[kin], out="first")
    shutil.move("kin.txt", "moved.txt")
    assert evenbench.reproduce("first", "second", yes=True, data="moved.txt").run.ok
    assert evenbench.compare("first", "second").gates[0].outcome != "not comparable"


def test_a_busy_job_outlasts_the_default_timeout_but_not_the_users(kin, monkeypatch):
    monkeypatch.setattr(running_trial, "DEFAULT_TIMEOUT_S", 1.0)
    write = planted("")["command"]
    busy = {"name": "busy", "command": f"timeout 3 sh -c 'while :; do :; done'; {write}"}
    rows = run_study(busy, {"name": "idle", "command": "sleep 60"}, workloads=[kin]).results
    assert [row["status"] for row in rows] == ["ok", "failed"]
    assert "timed out" in run_study(busy, workloads=[kin], timeout=1).results[0]["reason"]


def test_what_a_runner_cannot_do_is_skipped_before_any_install(kin, home):
    contenders = ["spark", "jax", {"use": "gensim", "precision": "bf16"}]
    reasons = [
        row["reason"]
        for row in run_study(
            *contenders, workloads=[kin | {"architecture": "CBOW", "analogies": "kin-questions.txt"}]
        ).results
    ]
    assert reasons == [
        'spark runs word2vec only with architecture="skipgram"',
        "jax has no runner for word2vec workloads",
        'gensim runs word2vec only with precision="fp32"',
    ]
    assert not (home / "envs").exists()
