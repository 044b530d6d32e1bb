"""Contenders in images, and studies as images, under real Podman."""

import json
import shutil
from pathlib import Path

import psutil
import pytest
from support import AWKWARD, SCRIPTS, by_name, run_study, save_bars, script, text_of, wait_until, write_study

import evenbench
from services import sh
from services.images import BASE, OWN_PACKAGES

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def with_podman(podman_variables, monkeypatch):
    for name, value in podman_variables.items():
        monkeypatch.setenv(name, value)
    folder = Path('a, "folder"')
    folder.mkdir()
    monkeypatch.chdir(folder)


def containers():
    return sh("podman", "ps", "--all", "--quiet").split()


def test_a_script_in_an_image_is_checked_against_one_outside():
    for name in ("numpy", "numpy.libs"):
        shutil.copytree(Path(OWN_PACKAGES, name), name)
    shutil.copy(SCRIPTS / "numpy_net.py", ".")
    command = 'test ! -e /usr/bin/env && echo "$NOTE|$MY_API_KEY" && python3 numpy_net.py'
    inside = {
        "name": "inside",
        "image": BASE,
        "command": command,
        "env": {"NOTE": AWKWARD, "MY_API_KEY": "typed-secret-1"},
    }
    absent = {"name": "absent", "image": "127.0.0.1:1/absent:1", "command": "true"}
    run = run_study(script("outside"), inside, absent)
    rows = by_name(run.results)
    assert (rows["inside"]["check"]["status"], rows["inside"]["mode"]) == ("same", "sequential")
    assert f"{AWKWARD}|<secret:MY_API_KEY>" in text_of(run.path)
    assert run.analysis.runs[0].environments["inside"].packages["image"] in sh("podman", "images", "--no-trunc")
    assert "connection refused" in rows["absent"]["reason"]
    assert not containers()


def test_a_folder_elsewhere_is_seen_only_if_mounted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    blind = {"name": "blind", "image": BASE, "command": f"echo >{folder}/written"}
    run = run_study(blind | {"name": "mounted", "mounts": [str(folder)]}, blind)
    assert [row["status"] for row in run.results] == ["ok", "failed"]
    assert (folder / "written").exists()


def test_a_script_that_trains_in_an_image_leaves_the_users_files_alone():
    Path("out").mkdir()
    Path("out/best").write_text("mine")
    loop = "from evenbench import trial\nfor _ in trial.steps(range(9)): pass\n"
    Path("train.py").write_text(f"open('out/last', 'x')\nopen('/tmp/last', 'x')\n{loop}")
    (row,) = run_study({"image": BASE, "command": "rm -r out; mkdir out; python3 train.py > log"}, rounds=0).results
    assert "step_s" in row["metrics"], row["reason"]
    assert [path.read_text() for path in Path("out").iterdir()] == ["mine"] and not Path("log").exists()


def test_background_work_and_a_pipelines_failure_count_in_an_image():
    commands = ["sleep 2 &", "false | cat", "yes | head -1", "exit 3"]
    rows = run_study(*({"name": f"c{n}", "image": BASE, "command": text} for n, text in enumerate(commands))).results
    assert [row["status"] for row in rows] == ["ok", "failed", "ok", "failed"]
    assert rows[0]["metrics"]["wall_s"]["value"] >= 2


def test_a_containers_memory_counts():
    hog = "python3 -c \"import time; held = b'x' * 400_000_000; time.sleep(0.5)\""
    (row,) = run_study({"image": BASE, "command": hog}).results
    assert 4e8 < row["metrics"]["peak_memory_bytes"]["value"] < 5.5e8


def test_no_container_outlives_a_killed_harness(cli):
    contender = {"image": BASE, "command": "touch begun; sleep 600", "env": {"MY_API_KEY": "typed-secret-1"}}
    process = cli.start("run", write_study(contender))
    wait_until(Path("begun").exists)
    tree = psutil.Process(process.pid).children(recursive=True)
    assert not any("typed-secret-1" in " ".join(child.cmdline()) for child in tree)
    process.kill()
    wait_until(lambda: not containers())


def test_an_exported_study_runs_with_no_network(cli):
    Path("look.py").write_text("import os, six\nfrom evenbench import trial\nprint(os.environ['MY_API_KEY'])\n")
    with Path("look.py").open("a") as file:
        file.write("assert os.path.exists(trial.job['inputs']['x_train'])\n")
    net = {"name": "own", "data": save_bars("bars.npz"), "layers": [{"dense": 3}]}
    contender = {"command": "python look.py", "packages": ["six"], "env": {"MY_API_KEY": "typed-secret-1"}}
    cli("export", write_study(contender, workloads=[net], rounds=2), "--base", BASE, "--out", "image")
    assert "typed-secret-1" not in text_of("image")
    sh("podman", "build", "--network=host", "--tag=study", "image")
    shutil.rmtree("image")
    out = Path("../out").resolve()
    out.mkdir()
    flags = ["--rm", "--network=none", f"--volume={out}:/out", "--env=MY_API_KEY=given-secret-2"]
    printed = json.loads(sh("podman", "run", *flags, "study", "--out", "run", "--json"))
    assert [(row["status"], row["rounds"]) for row in printed["results"]] == [("ok", 2)]
    assert evenbench.open_run(out / "run").ok
    assert "given-secret-2" not in text_of(out)
