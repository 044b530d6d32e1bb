"""A setting defines the work unless its field says that it does not."""

import json
import re
from pathlib import Path

import pytest
from support import PYTHON, ROOT, run_study
from synthetic import write_run
from throwaway_plugins import install_plugin

import evenbench
from evenbench.errors import InputError
from evenbench.records.migrations import not_work_of
from evenbench.records.settings import NOT_WORK, marked
from evenbench.workloads import workloads

PLUGIN = """
from typing import Annotated
from evenbench.workloads import NOT_WORK, Settings, SteppedJob, Workload

class Knobs(Settings):
    warmup: int = 0
    workers: Annotated[int, NOT_WORK] = 1

class Counting(Workload):
    def resolve(self, settings, folder): return settings.model_dump()
    def prepare(self, params, progress): return {"inputs": "none"}
    def job(self, params, seed, folder): return SteppedJob({}, {}, 10, None)

WORKLOADS = [Counting("counting", "Counts", "counting", Knobs)]
"""
LOOP = f"{PYTHON} -c 'from evenbench import trial; list(trial.steps(range(10)))'"


@pytest.fixture
def run_counting(cli):
    env = install_plugin("knobs", {"workloads": "knobs"}, {"knobs.py": PLUGIN})

    def run(out, shared, *params, status=0):
        contenders = [{"name": f"c{n}", "command": LOOP, "params": each} for n, each in enumerate(params)]
        study = {"workloads": [{"name": "counting", **shared}], "contenders": contenders, "rounds": 1}
        Path("study.yaml").write_text(json.dumps(study))
        return cli.json("run", "study.yaml", "--out", out, env=env, status=status)["results"]

    return run


def test_contenders_may_differ_only_in_marked_settings_and_a_scripts_own(run_counting):
    rows = run_counting("run", {}, {}, {"warmup": 5}, {"workers": 4}, {"colour": "red"}, status=1)
    assert [row["check"]["status"] for row in rows[1:]] == ["different", "unchecked", "unchecked"]
    assert rows[1]["check"]["cause"] == "settings" and rows[1]["verdict"] is None


def test_runs_are_merged_and_gated_by_the_marks_even_without_the_plugin(run_counting, cli):
    for name, shared in (("base", {}), ("warm", {"warmup": 5}), ("busy", {"workers": 4})):
        run_counting(name, shared, {})
    assert len(cli.json("report", "base", "busy")["comparisons"]) == 1
    assert len(cli.json("report", "base", "warm")["comparisons"]) == 2
    assert "c0: workers" in [change.name for change in evenbench.compare("base", "busy").changes]
    with pytest.raises(InputError, match="the work differs in warmup"):
        evenbench.compare("base", "warm")


def test_a_script_with_other_settings_is_ranked_when_the_study_says_so():
    contenders = [{"name": "a", "command": LOOP}, {"name": "b", "command": LOOP, "params": {"side": 32}}]
    assert run_study(*contenders, workloads=["matmul"]).results[1]["check"]["cause"] == "settings"
    contenders[1]["check"] = "none"
    assert run_study(*contenders, workloads=["matmul"]).results[1]["check"]["cause"] == "declared"


def test_settings_count_in_any_precision():
    bf16 = {"name": "b", "command": LOOP, "precision": "bf16", "params": {"batch_size": 10}}
    workload = {"name": "mnist-mlp", "synthetic": True}
    row = run_study({"name": "a", "command": LOOP}, bf16, workloads=[workload]).results[1]
    assert (row["check"]["cause"], row["verdict"]) == ("settings", None)


def test_a_logs_stated_facts_and_its_model_count_but_not_the_range_that_is_read():
    line = " iteration %8d/ 12 | elapsed time per iteration (ms): 100.0 | lm loss: 2.0 |"
    Path("job.log").write_text("".join(line % step + "\n" for step in range(1, 13)))
    changes = {
        "a": {"batch_size": 64},
        "smaller-batch": {"batch_size": 8},
        "smaller-model": {"batch_size": 64, "model": "llama-3-8b"},
        "range": {"batch_size": 64, "steps": "6:12"},
        "unstated": {},
    }
    contenders = [{"name": name, "command": "cat job.log", "params": params} for name, params in changes.items()]
    rows = run_study(*contenders, workloads=[{"name": "logged-training", "model": "llama-3-70b"}]).results
    assert [row["contender"] for row in rows if row["check"]["cause"] == "settings"] == [
        "smaller-batch",
        "smaller-model",
    ]


def test_another_target_does_not_stop_the_gate_on_step_time():
    for name, target in (("old", 0.8), ("new", 0.9)):
        write_run(name, {"net": 0.01}, workloads=[{"name": "mnist-mlp", "target": target}])
    assert {gate.outcome for gate in evenbench.compare("old", "new").gates} == {"unchanged"}


@pytest.mark.parametrize(
    "workload",
    [workload for workload in workloads().values() if workload.name != "infer"],  # All its runs store the marks.
    ids=lambda workload: workload.name,
)
def test_runs_from_before_the_marks_were_stored_merge_with_todays(workload):
    assumed = set(not_work_of(workload.name, workload.family)) & set(workload.settings.model_fields)
    assert assumed == set(marked(workload.settings, NOT_WORK))


def test_the_manual_lists_the_marked_settings():
    table = (ROOT / "docs/same-work.md").read_text().partition("| workloads | not work |")[2].partition("\n\n")[0]
    listed = {name for line in table.splitlines() for name in re.findall(r"`(\w+)`", line.rpartition(" | ")[2])}
    assert listed == {name for workload in workloads().values() for name in marked(workload.settings, NOT_WORK)}
