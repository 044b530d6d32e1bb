"""The search on made-up probes, and `evenbench bisect` on real commits and releases."""

import json
import os
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from repositories import TRAIN, WIDE, model, training
from support import stored_trials, wait_until

import evenbench
from evenbench.analysis.bisection import Search
from evenbench.records.bisections import Probe, Version
from evenbench.records.gates import Gate

COMMAND = ("--", "python", "train.py")


def search(times, versions=None, misread=()):
    """`times` has each version's step time, or None if it does not run. Those in `misread` pass once, wrongly."""
    misread = set(misread)

    def ask(question):
        threshold = question.raised[1] if question.raised else 0.03
        names = {"comparison": "", "contender": "head"}
        versions = {"base": question.base, "head": question.head}
        if times[int(question.head)] is None:
            return Probe(**versions, outcome="skipped", gates=[Gate(**names, metric="status", outcome="regressed")])
        change = 0 if question.head in misread else times[int(question.head)] / times[int(question.base)] - 1
        misread.discard(question.head)
        is_bad = change > threshold
        outcome = "regressed" if is_bad else "unchanged"
        gate = Gate(**names, metric="step_s", outcome=outcome, change=change, threshold=threshold)
        return Probe(**versions, outcome="bad" if is_bad else "good", gates=[gate])

    line = [Version(name=str(name), parents=[str(parent)]) for parent, name in pairwise(range(len(times)))]
    return Search("0", versions or line, ask).run()


@pytest.mark.parametrize("culprit", [1, 2, 31, 32, 33, 63, 64])
def test_a_step_is_found_with_its_size_in_few_probes(culprit):
    found = search([1.0] * culprit + [1.1] * (65 - culprit))
    assert (found.first_bad, found.spread, found.exit_status) == (str(culprit), False, 0)
    assert found.step.change == pytest.approx(0.1) and len(found.probes) == 8


def test_a_probe_that_misleads_is_caught_at_the_border():
    assert search([1.0] * 20 + [1.1] * 45, misread=["32"]).first_bad == "20"


@pytest.mark.parametrize(("first", "second"), [(1.05, 1.3), (1.25, 1.35)])
def test_of_two_steps_the_first_is_named_whichever_is_larger(first, second):
    found = search([1.0] * 10 + [first] * 30 + [second] * 25)
    assert (found.first_bad, found.spread) == ("10", True)


def test_a_slope_has_no_first_bad_version():
    found = search([1.004**number for number in range(65)])
    assert (found.outcome, found.first_bad, found.spread) == ("spread", None, True)


def test_nothing_is_found_where_nothing_got_worse():
    found = search([1.0] * 9)
    assert (found.outcome, found.first_bad, len(found.probes)) == ("none", None, 1)


def test_versions_that_do_not_run_are_skipped_unless_the_step_lies_among_them():
    found = search([1.0, 1.0, 1.0, None, None, 1.0, 1.2, 1.2, 1.2])
    assert found.first_bad == "6" and "4" in found.skipped
    found = search([1.0, 1.0, 1.0, None, None, 1.2, 1.2, 1.2, 1.2])
    assert (found.first_bad, found.candidates, found.exit_status) == (None, ["3", "4", "5"], 3)


def test_a_step_on_a_merged_branch_is_found_there():
    parents = {1: [0], 2: [1], 3: [0], 4: [3], 5: [4], 6: [2, 5], 7: [6]}
    versions = [Version(name=str(name), parents=list(map(str, above))) for name, above in parents.items()]
    assert search([1, 1, 1, 1, 1.2, 1.2, 1.2, 1.2], versions).first_bad == "4"


@pytest.fixture
def own_cache(home, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))


@pytest.mark.slow
def test_the_slow_commit_is_found_past_a_broken_one_and_a_kill(cli, own_cache, home, monkeypatch):
    project = training()
    project.git("tag", "v1.0")
    project.commit({"notes.md": "harmless"})
    broken = project.commit({"model.py": "raise SystemExit(1)"})
    project.commit({"model.py": model()})
    culprit = project.commit({"model.py": model(load_s=0.004)}, "Load slowly")
    before = project.state()
    monkeypatch.chdir(project.path)
    arguments = ("bisect", "v1.0", "HEAD", *WIDE, "--json", *COMMAND)
    process = cli.start(*arguments)
    wait_until(lambda: list(home.glob("runs/*/probes/02-*/run.json")))
    process.kill()
    process.wait()
    kept = stored_trials(home / "runs")
    found = json.loads(cli(*arguments).stdout)
    assert (found["first_bad"], found["title"], found["skipped"]) == (culprit, "Load slowly", [broken])
    assert found["step"]["change"] > 0.4 and found["why"]["phases"][0]["name"] == "data"
    assert kept.items() < stored_trials(found["path"]).items()
    assert project.state() == before
    assert f"The first bad version is {culprit} Load slowly" in cli("resume", found["path"]).stdout


def test_the_commit_that_changes_the_results_is_found(own_cache, monkeypatch):
    project = training()
    culprit = project.commit({"model.py": model(rate=0.2)})
    project.commit({"notes.md": "harmless"})
    monkeypatch.chdir(project.path)
    found = evenbench.bisect("HEAD~2", "HEAD", "python train.py")
    assert (found.first_bad, found.step.metric) == (culprit, "check")


def test_versions_in_the_wrong_order_are_bad_input(cli, own_cache):
    project = training()
    project.commit({"notes.md": "harmless"})
    assert "older one first" in cli("bisect", "HEAD", "HEAD~1", *COMMAND, status=2, cwd=project.path).stderr


@pytest.mark.slow
def test_a_dependencys_releases_are_searched(cli, own_cache):
    Path("model.py").write_text(model() + "import six\nRATE = 0.2 if six.__version__ >= '1.15' else 0.1\n")
    Path("train.py").write_text(TRAIN)
    found = json.loads(cli("bisect", "1.13.0", "1.16.0", "--package", "six", *WIDE, "--json", *COMMAND).stdout)
    assert found["first_bad"] == "1.15.0"
