"""A separate package adds a framework and a workload through the entry points."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, by_name, save_bars, write_study
from uv import find_uv_bin

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables of a Python that has the package's wheel installed too."""
    target = tmp_path_factory.mktemp("site-packages")
    install = ["pip", "install", "--python", sys.executable, "--target", target, "--no-deps", "--reinstall"]
    subprocess.run([find_uv_bin(), *install, ROOT / "examples/plugin"], check=True)
    return os.environ | {"PYTHONPATH": str(target)}


def test_they_are_listed_only_where_the_package_is_installed(cli, installed):
    with_it, without = cli("list", env=installed).stdout, cli("list").stdout
    assert all(text in with_it and text not in without for text in ("least-squares", "NumPy, with"))


def test_its_framework_does_a_built_in_workload_as_jax_does(cli, installed):
    net = {"name": "net", "data": save_bars("bars.npz"), "layers": [{"dense": 16}, "relu", {"dense": 3}], "epochs": 3}
    study = write_study("jax", "numpy", workloads=[net | {"weight_decay": 0.01}], rounds=0)
    row = by_name(cli.json("run", study, "--out", "run", env=installed)["results"])["numpy"]
    assert (row["check"]["status"], row["check"]["by"]) == ("same", "updates")
    assert row["metrics"]["accuracy"]["value"] > 0.9
    lock = ROOT / "examples/plugin/evenbench_numpy/plain_numpy/locks/numpy.txt"
    assert lock.read_text() in [kept.read_text() for kept in Path("run/locks").iterdir()]


def test_its_workload_is_checked_timed_and_readable_without_it(cli, installed):
    others = {"name": "copy", "use": "numpy"}, {"name": "hasty", "use": "numpy", "params": {"lr": 0.2}}
    study = write_study("numpy", *others, "jax", workloads=["least-squares"], rounds=1)
    results = cli.json("run", study, "--out", "run", env=installed, status=1)["results"]
    rows = by_name(results)
    assert rows["copy"]["check"]["status"] == "same" and rows["copy"]["speedup"]
    assert rows["hasty"]["check"]["cause"] == "learning-rate"
    assert rows["jax"]["status"] == "skipped"
    assert cli.json("report", "run")["results"] == results


def test_its_lock_can_be_made_anew(cli, installed):
    """Last, since the newest versions may be others."""
    (lock := Path(installed["PYTHONPATH"], "evenbench_numpy/plain_numpy/locks/numpy.txt")).unlink()
    cli("env", "lock", "numpy", "--update", env=installed)
    assert lock.read_text().startswith("numpy==") and "--hash=sha256:" in lock.read_text()
