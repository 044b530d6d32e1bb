"""Each version of a project is installed for itself, and no contender gets away with another's code."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from repositories import PYPROJECT, TRAIN, Repository, gates_of, library, model, training
from support import PYTHON, by_name, write_study
from uv import find_uv_bin

COMMAND = ("--", "python", "train.py")
OTHER_RESULTS = {"check": "regressed"}


@pytest.fixture(autouse=True)
def shared_downloads(tmp_path_factory, home, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "uv"))


def uv(*arguments, **options):
    subprocess.run([find_uv_bin(), *map(str, arguments), "--quiet"], check=True, **options)


def environment_with(folder, *requirement):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder / "bin/python", *requirement)
    return folder


def diff(cli, project, *arguments, status=1):
    return json.loads(cli("diff", "--json", *arguments, status=status, cwd=project.path).stdout)


@pytest.mark.parametrize("described_by", ["pyproject.toml", "requirements.txt", "uv.lock"])
@pytest.mark.slow
def test_each_side_is_installed_from_what_the_project_has_and_they_share_their_dependencies(cli, described_by):
    project = library(dependencies=["six"])
    project.write({"train.py": "import six\n" + (project.path / "train.py").read_text()})
    if described_by == "requirements.txt":
        project.write({"pyproject.toml": PYPROJECT.format(dependencies=[]), "requirements.txt": "six\n-e .\n"})
    if described_by == "uv.lock":
        uv("lock", "--python", sys.executable, "--upgrade-package", "six==1.15.0", cwd=project.path)
    project.commit({})
    project.write({"src/mylib/__init__.py": model(rate=0.2)})
    before = project.state()
    assert gates_of(diff(cli, project, "main", *COMMAND)) == OTHER_RESULTS
    assert project.state() == before
    cached = cli.json("env", "list")
    (environment,) = cached["environments"]
    assert (environment["packages"]["six"] == "1.15.0") == (described_by == "uv.lock")
    assert len(cached["checkouts"]) == 2
    cli("env", "remove", cached["checkouts"][0]["name"])
    assert len(cli.json("env", "list")["checkouts"]) == 1


@pytest.mark.slow
def test_a_side_gets_the_dependencies_that_it_asks_for(cli):
    script = TRAIN.replace("model.RATE", "float(__import__('six').__version__[2:])")
    project = training(**{"train.py": script, "requirements.txt": "six==1.15.0"})
    project.write({"requirements.txt": "six==1.16.0"})
    assert gates_of(diff(cli, project, "main", *COMMAND)) == OTHER_RESULTS


@pytest.mark.parametrize("how", [["-e"], []], ids=["editable", "copied"])
def test_an_environment_that_has_the_users_version_still_runs_each_sides_own(cli, how):
    project = library()
    project.commit({".gitignore": ".venv"})
    project.write({"src/mylib/__init__.py": model(rate=0.2)})
    environment_with(project.path / ".venv", *how, project.path)
    assert gates_of(diff(cli, project, "main", "--python", ".venv", *COMMAND)) == OTHER_RESULTS
    assert gates_of(diff(cli, project, "main", "--", ".venv/bin/python", "train.py")) == OTHER_RESULTS
    assert not cli.json("env", "list")["environments"]


def test_a_side_that_reaches_into_the_users_checkout_is_refused(cli):
    path = Path("project/tools").absolute()
    script = f"import sys\nsys.path.insert(0, {str(path)!r})\n{TRAIN}"
    project = Repository("project", {"train.py": script, "tools/model.py": model()})
    refusal = cli("diff", "main", *COMMAND, status=2, cwd=project.path).stderr
    assert f"base is to run main ({project.git('rev-parse', 'HEAD')[:10]}), but took model from {path}" in refusal


@pytest.mark.parametrize("how", [["-e"], []], ids=["editable", "copied"])
@pytest.mark.parametrize("made_by", ["worktree", "clone"])
def test_any_study_refuses_a_script_that_imports_its_project_from_another_checkout(cli, how, made_by):
    project = library("new")
    project.git(*(["worktree", "add", "-q"] if made_by == "worktree" else ["clone", "-q", "."]), "../old")
    environment_with(Path(".venv"), *how, project.path)
    sides = [{"name": name, "command": f"python {name}/train.py", "python": ".venv"} for name in ("old", "new")]
    refusal = cli("run", write_study(*sides, rounds=0), status=2).stderr
    assert "old runs" in refusal and "imports mylib from another checkout" in refusal


def test_contenders_within_one_checkout_may_share_code(cli):
    training(**{"a/train.py": TRAIN, "b/train.py": TRAIN})
    sides = [{"command": f"{PYTHON} project/{name}/train.py", "env": {"PYTHONPATH": "project"}} for name in "ab"]
    found = cli.json("run", write_study(*sides, rounds=0), "--out", "run")
    assert [row["check"]["status"] for row in found["results"]] == ["same", "same"]
    assert Path("run/files/project/model.py").exists()


@pytest.mark.slow
def test_a_study_takes_refs_of_a_project_and_reproduces_them_after_they_have_moved(cli):
    project = library()
    project.git("tag", "1.10")
    project.commit({"src/mylib/__init__.py": model(load_s=0.004)})
    Path("bench.py").write_text((project.path / "train.py").read_text())
    Path("study.yaml").write_text(
        "why: false\ncontenders:\n  - {command: python bench.py, project: project, ref: [1.10, main]}"
    )
    rows = by_name(cli.json("run", "study.yaml", "--out", "run")["results"])
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "python bench.py[ref=1.10]": "baseline",
        "python bench.py[ref=main]": "slower",
    }
    project.commit({"src/mylib/__init__.py": model()})
    cli("env", "remove", "--checkouts")
    again = cli.json("reproduce", "run")
    assert again["held"] and again["results"][1]["verdict"] == "slower"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"project": "https://example.com/a.git"}, "Clone the repository"),
        ({"project": "nowhere"}, "no folder of a git repository"),
        ({"project": "project", "ref": "--all"}, "has no commit, branch or tag"),
        ({"packages": ["./project"]}, "give it as `project`"),
    ],
)
def test_a_wrong_source_is_refused_before_anything_runs(cli, keys, words):
    training()
    assert words in cli("run", write_study({"command": "true", **keys}), "--dry-run", status=2).stderr


def test_a_folder_of_examples_gets_the_package_around_it_and_not_its_release(cli):
    project = Repository("project", {"src/six/__init__.py": model(), "examples/requirements.txt": "six"})
    pyproject = PYPROJECT.format(dependencies=[]).replace("mylib", "six")
    script = TRAIN.replace("import model", "import six as model")
    project.commit({"pyproject.toml": pyproject, "examples/train.py": script})
    project.write({"src/six/__init__.py": model(rate=0.2)})
    assert gates_of(diff(cli, Repository("project/examples"), "main", *COMMAND)) == OTHER_RESULTS


def test_an_installed_copy_of_a_changed_folder_is_refused_also_in_a_namespace_package(cli):
    pyproject = PYPROJECT.format(dependencies=[]) + '[tool.hatch.build.targets.wheel]\npackages = ["acme"]\n'
    files = {"libs/core/pyproject.toml": pyproject, "libs/core/acme/tool/__init__.py": model()}
    project = Repository("project", files | {"train.py": TRAIN.replace("import model", "import acme.tool as model")})
    python = ("--python", environment_with(Path(".venv").absolute(), project.path / "libs/core"))
    diff(cli, project, "main", *python, "--rounds", 0, *COMMAND, status=3)
    project.write({"libs/core/acme/tool/__init__.py": model(rate=0.2)})
    refusal = cli("diff", "main", *python, *COMMAND, status=2, cwd=project.path).stderr
    assert "took acme from a copy that is installed" in refusal


@pytest.mark.slow
@pytest.mark.parametrize("added", [[], ["--with", "idna"]])
def test_a_member_of_a_workspace_gets_its_default_groups(cli, added):
    pyproject = PYPROJECT.format(dependencies=[]) + '[dependency-groups]\ndev = ["six"]\n'
    script = "import six\n" + TRAIN.replace("import model", "import mylib as model")
    files = {"lib/pyproject.toml": pyproject, "lib/src/mylib/__init__.py": model(), "lib/train.py": script}
    project = Repository("project", files | {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["lib"]\n'})
    uv("lock", "--python", sys.executable, cwd=project.path)
    project.commit({})
    project.write({"lib/src/mylib/__init__.py": model(rate=0.2)})
    assert gates_of(diff(cli, Repository("project/lib"), "main", *added, *COMMAND)) == OTHER_RESULTS
