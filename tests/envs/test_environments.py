"""Real uv builds, of a small package, in an empty cache."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, run_study, wait_until, write_study

from evenbench.envs.catalog import RUNNERS

PINNED = {"name": "old", "packages": ["six==1.16.0"], "command": "python -c 'import six; print(six.__version__)'"}


def test_pinned_packages_are_locked_into_the_run_and_used(home):
    run = run_study(PINNED)
    assert next((run.path / "logs").iterdir()).read_text() == "1.16.0\n"
    assert next((run.path / "locks").iterdir()).read_text().startswith("six==1.16.0 \\\n    --hash=sha256:")
    assert json.loads(next((run.path / "environments").iterdir()).read_text())["packages"] == {"six": "1.16.0"}


def test_builds_at_the_same_time_make_one_environment(home, cli):
    builds = [cli.start("env", "build", study) for study in [write_study(PINNED)] * 3]
    said = [build.communicate()[1] for build in builds]
    assert [build.returncode for build in builds] == [0, 0, 0]
    assert sum("Built" in text for text in said) == 1


@pytest.mark.slow
def test_a_killed_build_is_not_taken_for_an_environment(home, cli):
    build = cli.start("env", "build", write_study(PINNED))
    wait_until(lambda: list(home.glob("envs/*/pyvenv.cfg")))
    build.kill()
    build.wait()
    assert [environment["ready"] for environment in cli.json("env", "list")["environments"]] == [False]
    cli("run", "study.yaml", "--rounds", 1)
    (built,) = cli.json("env", "list")["environments"]
    assert built["ready"]
    cli("env", "remove", built["name"])
    assert cli.json("env", "list")["environments"] == []


def test_an_existing_interpreter_installs_nothing_and_is_recorded(home):
    run = run_study({"name": "here", "python": sys.executable, "command": "python -c 'import pytest'"})
    assert run.ok
    assert (
        json.loads(next((run.path / "environments").iterdir()).read_text())["packages"]["pytest"] == pytest.__version__
    )
    assert not (home / "envs").exists()


def test_a_contender_sees_trial_and_nothing_else_of_the_harness(home, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    commands = [f"python -c 'from evenbench import {module}'" for module in ("trial", "engine")]
    rows = run_study(*({"python": "bare", "command": command} for command in commands)).results
    assert [row["status"] for row in rows] == ["ok", "failed"]


@pytest.mark.parametrize("source", sorted(RUNNERS.glob("*/locks/*.in")), ids=lambda path: path.stem)
def test_every_lock_pins_by_hash_and_names_no_address(source):
    if source.stem == "tensorrt-llm":
        pytest.skip("its packages are on NVIDIA's own index, so it is locked on first use")
    if source.stem in ("llama-cpp-mps", "ollama-mps", "ollama-cuda"):
        pytest.skip("it is locked on first use, on a machine that has the device")
    lock = source.with_suffix(".txt").read_text()
    packages = [line for line in lock.replace("\\\n", "").splitlines() if not line.startswith(("python:", "build:"))]
    assert packages
    assert all(
        ("==" in line or line.startswith(("maven:", "conda:"))) and "--hash=sha256:" in line for line in packages
    )
    assert "://" not in lock


@pytest.mark.slow
def test_a_wheel_runs_the_same_job_from_another_folder(tmp_path):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "build", "--wheel", "--out-dir", "dist", ROOT], check=True)
    subprocess.run([*uv, "venv", "--python", sys.executable, "fresh"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", "fresh", *Path("dist").glob("*.whl")], check=True)
    installed = tmp_path / "fresh/bin/evenbench"
    subprocess.run([installed, "init"], check=True)
    job = [installed, "run", "study.yaml", "-c", "jax", "--set", "steps=60", "--rounds", "1", "--json"]
    (row,) = json.loads(subprocess.run(job, check=True, capture_output=True).stdout)["results"]
    assert row["metrics"]["accuracy"]["value"] > 0.7


@pytest.mark.slow
def test_the_effort_of_setting_up_is_measured(home, monkeypatch):
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)
    Path("job.py").write_text('"""Words."""\n\n# More words.\nimport helper\n')
    Path("helper.py").write_text("import six\n\nprint(six)\n")
    contenders = [PINNED | {"command": "python job.py"}, PINNED | {"name": "twice", "packages": ["six==1.16.0", "six"]}]
    run = run_study(*contenders)
    cold, cached = (row["setup"] for row in run.results)
    assert (cold["downloads"], cold["reused"], cold["packages"], cold["code_lines"]) == ("cold", False, 1, 3)
    assert cached["downloads"] == "cached"
    assert 30_000 < cold["disk_bytes"] < 1_000_000
    assert run.analysis.sites[0].launch_s > cold["install_s"] > 0
    assert run_study(PINNED).results[0]["setup"]["reused"] is True
