"""`evenbench diff`: its exit statuses, and what it leaves of the user's checkout."""

import json
import os
import sys
from pathlib import Path

import pytest
from repositories import TRAIN, WIDE, Repository, gates_of, model, training
from support import by_name, everything_in, stored_trials, wait_until

import evenbench

COMMAND = ("--", "python", "train.py")


@pytest.fixture(autouse=True)
def own_cache(home, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))


def diff(cli, project, *arguments, status=0, command=COMMAND):
    return json.loads(cli("diff", *arguments, "--json", *command, status=status, cwd=project.path).stdout)


def test_a_slower_working_tree_fails_with_its_cause_and_the_checkout_stays_as_it_was(cli):
    project = training()
    project.write({"model.py": model(rate=0.3)})
    project.git("stash", "-q")
    project.write({"model.py": model(load_s=0.004), "notes.md": "staged"})
    project.git("add", "notes.md")
    before = project.state()
    found = diff(cli, project, "main", status=1)
    assert project.state() == before
    base, head = found["results"]
    assert (base["contender"], head["contender"], head["verdict"]) == ("base", "head", "slower")
    assert head["check"]["status"] == "same" and found["diff"]["gates"][0]["outcome"] == "regressed"
    assert head["why"]["phases"][0]["name"] == "data"
    assert head["why"]["lines"][0]["name"] == "model.py:7 in load_batch"
    shown = " ".join(cli("report", found["runs"][0]).stdout.split())
    assert "mostly in data" in shown and "Fail: head is" in shown and "Each imported its own code" in shown
    assert "Why head is slower" in Path(found["runs"][0], "report.html").read_text()


@pytest.mark.slow
def test_an_unchanged_commit_and_a_faster_one_pass(monkeypatch):
    project = training(**{"model.py": model(load_s=0.004)})
    monkeypatch.chdir(project.path)
    same = evenbench.diff("HEAD", command="python train.py", threshold="40%")
    assert (same.exit_status, same.diff.outcome, same.ok) == (0, "pass", True)
    assert same.results[1]["why"] is None
    project.commit({"model.py": model()})
    faster = evenbench.diff("HEAD~1", "HEAD", ["python", "train.py"], threshold=0.4)
    assert (faster.exit_status, faster.diff.gates[0].outcome) == (0, "improved")
    (phase, *_) = faster.results[1]["why"]["phases"]
    assert phase["name"] == "data" and phase["extra_s"] < 0


def test_other_results_fail_unless_they_are_accepted(cli):
    project = training()
    project.write({"model.py": model(rate=0.2)})
    assert gates_of(diff(cli, project, "main", status=1)) == {"check": "regressed"}
    shown = cli("diff", "main", "--accept-changes", *WIDE, *COMMAND, cwd=project.path).stdout
    assert "Its changes were accepted, so it was judged on time and memory" in shown


@pytest.mark.parametrize(
    ("change", "gate"), [({"megabytes": 60}, "peak_memory_bytes"), ({"after_s": 1}, "outside_steps_s")]
)
@pytest.mark.slow
def test_what_no_step_shows_fails_too(cli, change, gate):
    project = training()
    project.write({"model.py": model(**change)})
    found = diff(cli, project, "main", *WIDE, status=1)
    assert [name for name, outcome in gates_of(found).items() if outcome == "regressed"] == [gate]


def test_a_head_that_fails_is_a_regression_and_a_base_that_fails_is_bad_input(cli):
    project = training()
    project.commit({"model.py": "raise RuntimeError('broken')"})
    assert "broken" in diff(cli, project, "HEAD~1", status=1)["diff"]["gates"][0]["note"]
    assert diff(cli, project, "HEAD", "HEAD~1", status=2)["diff"]["outcome"] == "unusable"


def test_too_little_evidence_is_undecided_and_more_budget_decides_it(cli):
    project = training()
    project.write({"model.py": model() + "# It is kept with a mark: https://example.com/forum?id=rJl-b3RcF7"})
    found = diff(cli, project, "main", "--rounds", 1, *WIDE, status=3)
    assert cli.json("resume", found["runs"][0], "--budget", "1m")["diff"]["outcome"] == "pass"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["mian", *COMMAND], "Did you mean 'main'"),
        (["main", "python", "train.py"], "put -- between"),
        (["main"], "either a command"),
        (["main", "--threshold", "5", *COMMAND], "--threshold"),
        (["main", "--python", "nowhere/bin/python", *COMMAND], "no interpreter"),
        (["main", "--", "python", "-c", "import json"], "imported nothing of"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, words):
    assert words in cli("diff", *arguments, status=2, cwd=training().path).stderr


def test_a_folder_without_git_is_bad_input(cli):
    assert "no git repository" in cli("diff", "main", *COMMAND, status=2).stderr


@pytest.mark.parametrize("containment", ["namespace", "python"])
def test_both_sides_read_ignored_data_and_write_none_and_get_no_build_outputs(cli, home, monkeypatch, containment):
    monkeypatch.setenv("EVENBENCH_CONTAINMENT", containment)
    script = """\
import os, shutil
assert open("data/deep/set.bin").read() == "samples" and open("loose.csv").read() == "rows"
assert open("data/target/set.bin").read() and open("data/coco/notes/val.json").read()
assert open("../beside.txt").read() == "near"
assert not any(map(os.path.exists, [".venv", "build", "fast.so"]))
open("data/deep/set.bin", "w").write("spoilt")
open("data/new.bin", "w").write("made")
shutil.rmtree("out")
"""
    project = Repository("project", {"job.py": script, ".gitignore": "*.bin\nout/\n.venv/\nbuild/\n*.so\n"})
    project.write({"data/deep/set.bin": "samples", "loose.csv": "rows", "out/model.pt": "weights", "fast.so": ""})
    project.write({"data/target/set.bin": "labels", "data/coco/notes/val.json": "{}"})
    project.write({".venv/pyvenv.cfg": "", "build/lib.txt": "", "../beside.txt": "near"})
    before = project.state()
    found = diff(cli, project, "main", "--rounds", 1, status=3, command=("--", "python job.py && echo x > loose.csv"))
    assert [row["status"] for row in found["results"]] == ["ok", "ok"]
    assert project.state() == before
    copies = [path for path in home.glob("checkouts/*/tree/project/data/deep/set.bin") if not path.is_symlink()]
    assert not copies


@pytest.mark.parametrize(("containment", "status"), [("namespace", 3), ("python", 2)])
def test_make_does_not_write_through_the_links_to_data(cli, monkeypatch, containment, status):
    monkeypatch.setenv("EVENBENCH_CONTAINMENT", containment)
    project = training(**{"Makefile": "bench:\n\tpython train.py > out.log\n", ".gitignore": "*.log"})
    project.write({"out.log": "an earlier run"})
    diff(cli, project, "main", "--rounds", 0, status=status, command=("--", "make", "bench"))
    assert (project.path / "out.log").read_text() == "an earlier run"


def test_each_side_builds_pytorchs_extensions_apart(cli):
    script = """\
import os
built = os.environ["TORCH_EXTENSIONS_DIR"]
os.makedirs(built + "/{0}", exist_ok=True)
assert os.listdir(built) == ["{0}"]
"""
    project = Repository("project", {"job.py": script.format("old")})
    project.write({"job.py": script.format("new")})
    found = diff(cli, project, "main", "--rounds", 1, status=3, command=("--", "python job.py"))
    assert [row["status"] for row in found["results"]] == ["ok", "ok"]


def test_data_that_is_gone_is_gone_from_a_shared_checkout(cli):
    project = Repository("project", {"job.py": "open('data/set.bin')", ".gitignore": "data/"})
    project.write({"data/set.bin": "samples"})
    diff(cli, project, "main", "--rounds", 1, status=3, command=("--", "python job.py"))
    (project.path / "data/set.bin").rename(project.path / "data/other.bin")
    diff(cli, project, "main", "--rounds", 1, status=2, command=("--", "python job.py"))


@pytest.mark.slow
def test_a_kill_leaves_the_checkout_as_it_was_and_the_run_goes_on_with_the_changes_that_it_began_with(cli, monkeypatch):
    project = training()
    project.write({"model.py": model(load_s=0.004)})
    before, run = project.state(), Path("run").absolute()
    monkeypatch.chdir(project.path)
    process = cli.start("diff", "main", "--out", run, *COMMAND)
    wait_until(lambda: stored_trials(run))
    process.kill()
    process.wait()
    assert project.state() == before
    project.git("checkout", "-q", ".")
    cli("env", "remove", "--checkouts")
    assert cli.json("resume", run, status=1)["results"][1]["verdict"] == "slower"


def test_a_hooks_variables_do_not_lead_git_to_the_users_index(cli, monkeypatch):
    project = training()
    project.commit({"model.py": model(rate=0.2)})
    before = project.state()
    monkeypatch.setenv("GIT_DIR", str(project.path / ".git"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.path / ".git/index"))
    diff(cli, project, "HEAD~1", status=1)
    assert project.state() == before


def test_an_untracked_script_serves_both_sides_and_a_new_module_only_the_working_tree(cli):
    project = Repository(
        "project", {"model.py": "try:\n    from new import *\nexcept ImportError:\n    from old import *"}
    )
    project.commit({"old.py": model()})
    project.write({"train.py": TRAIN, "new.py": model(rate=0.2)})
    absolute = ("--", "python", project.path / "train.py")
    assert gates_of(diff(cli, project, "main", status=1, command=absolute)) == {"check": "regressed"}


def test_a_script_outside_the_repository_imports_each_sides_package(cli):
    project = Repository("project", {"model/__init__.py": model()})
    project.write({"model/__init__.py": model(rate=0.2), "../elsewhere/bench.py": TRAIN})
    found = diff(cli, project, "main", status=1, command=("--", "python", "../elsewhere/bench.py"))
    assert gates_of(found) == {"check": "regressed"}


@pytest.mark.slow
def test_each_side_has_its_own_submodule_also_a_changed_one(cli):
    inner = Repository("inner", {"__init__.py": model()})
    project = Repository("project", {"train.py": TRAIN})
    project.git("submodule", "add", "-q", inner.path, "model")
    project.commit({})
    submodule = Repository(project.path / "model")
    submodule.write({"__init__.py": model(rate=0.2)})
    assert gates_of(diff(cli, project, "main", status=1)) == {"check": "regressed"}
    submodule.commit({})
    assert gates_of(diff(cli, project, "main", status=1)) == {"check": "regressed"}
    project.commit({})
    assert gates_of(diff(cli, project, "HEAD~1", "HEAD", status=1)) == {"check": "regressed"}


def test_a_shallow_clone_works_as_far_as_it_reaches(cli):
    origin = training("origin")
    origin.commit({"model.py": model(rate=0.2)})
    origin.git("clone", "-q", "--depth", 1, origin.path.as_uri(), "../shallow")
    clone = Repository("shallow")
    assert "git fetch --unshallow" in cli("diff", "HEAD~1", *COMMAND, status=2, cwd=clone.path).stderr
    clone.write({"model.py": model()})
    assert gates_of(diff(cli, clone, "HEAD", status=1)) == {"check": "regressed"}


@pytest.mark.slow
def test_a_study_in_a_subfolder_gates_each_of_its_contenders(cli):
    contenders = [{"name": "first", "command": "python train.py"}, {"name": "second", "command": "python ../train.py"}]
    project = training(**{"jobs/train.py": TRAIN, "jobs/model.py": model()})
    project.write({"jobs/model.py": model(rate=0.2), "jobs/study.yaml": json.dumps({"contenders": contenders})})
    found = diff(cli, project, "main", "jobs/study.yaml", *WIDE, status=1, command=())
    checks = {name: row["check"]["status"] for name, row in by_name(found["results"]).items()}
    assert checks == {"first base": "same", "first head": "different", "second base": "same", "second head": "same"}


def test_uncommitted_changes_are_kept_without_secrets_and_packed_only_if_asked(cli):
    project = training()
    secret = "hunter2-Zx81kQ-planted"
    project.write(
        {"model.py": model(rate=0.2) + f"# unpublished idea\napi_key = '{secret}'\nassert len(api_key) == 22\n"}
    )
    project.write({".env": f"TOKEN={secret}", "bench.py": f"{TRAIN}# unpublished idea"})
    found = diff(cli, project, "main", status=1, command=("--", "python", "bench.py"))
    assert gates_of(found) == {"check": "regressed"}
    run = found["runs"][0]
    assert not [name for name, content in everything_in(run) if secret.encode() in content]
    cli("pack", run, "-o", "plain.zip")
    cli("pack", run, "-o", "whole.zip", "--with-changes")
    for words in (b"unpublished idea", bytes(project.path)):
        assert not [name for name, content in everything_in("plain.zip") if words in content]
    assert [name for name, content in everything_in("whole.zip") if b"unpublished idea" in content]
    refusal = cli("reproduce", Path("plain.zip").absolute(), "--yes", status=2, cwd=project.path).stderr
    assert "--with-changes" in refusal
