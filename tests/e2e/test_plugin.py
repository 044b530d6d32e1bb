"""A separate package adds a framework and a workload through the entry points."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, by_name, save_bars, write_study
from throwaway_plugins import install_plugin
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


def test_it_passes_the_conformance_check(cli, installed):
    lines = cli("check-plugin", "Evenbench_NumPy", env=installed).stdout.splitlines()
    assert "  pass  numpy on net: it does the same work as jax" in lines
    assert "  pass  numpy on least-squares: it repeats its work" in lines
    assert lines[-1] == "13 passed, 0 failed, 0 skipped."


@pytest.mark.parametrize(
    ("net_fault", "net_cause", "regression_fault", "regression_check", "regression_cause"),
    [
        (
            ("    slope /= len(labels)\n", ""),
            "summed",
            ('trial.steps(steps, weights=lambda: {"slopes": slopes})', "range(10)"),
            "it runs and speaks the protocol",
            "exited before its first step",
        ),
        (
            ("weights=lambda: weights, ", ""),
            "it shows no weights",
            ('-= spec["lr"]', '-= np.random.rand() * spec["lr"]'),
            "it repeats its work",
            "as far",
        ),
    ],
)
def test_the_check_finds_faulty_adapters(
    cli, installed, tmp_path, net_fault, net_cause, regression_fault, regression_check, regression_cause
):
    copy = shutil.copytree(installed["PYTHONPATH"], tmp_path / "copy")
    for name, (right, wrong) in (("nets.py", net_fault), ("regression.py", regression_fault)):
        adapter = copy / "evenbench_numpy/plain_numpy" / name
        assert right in adapter.read_text()
        adapter.write_text(adapter.read_text().replace(right, wrong))
    done = cli("check-plugin", "--json", env=installed | {"PYTHONPATH": str(copy)}, status=1)
    net, regression = [check for check in json.loads(done.stdout)["checks"] if check["status"] == "fail"]
    assert net["check"] == "it does the same work as jax" and net_cause in net["cause"]
    assert regression["check"] == regression_check and regression_cause in regression["cause"]
    for failure in (net, regression):
        kept = re.search(r"/\S*evenbench-check-plugin-\w+", failure["next_step"])[0]
        assert list(Path(kept, "run/logs").iterdir())
        shutil.rmtree(kept)


def test_a_runner_of_whole_jobs_is_checked_on_text_that_can_be_learnt(cli):
    gensim = ROOT / "src/evenbench/runners/gensim"
    files = {f"twin/copy/{path.relative_to(gensim)}": path.read_bytes() for path in gensim.rglob("*.*")}
    files["twin/copy/contenders.toml"] = (gensim / "contenders.toml").read_text().replace("[gensim]", "[twin]")
    lines = cli("check-plugin", env=install_plugin("twin", {"runners": "twin.copy"}, files)).stdout.splitlines()
    for workload in ("word2vec", "doc2vec"):
        assert f"  pass  twin on {workload}: it does the same work as gensim" in lines


def test_its_lock_can_be_made_anew(cli, installed):
    """Last, since the newest versions may be others."""
    lock = Path(installed["PYTHONPATH"], "evenbench_numpy/plain_numpy/locks/numpy.txt")
    lock.unlink()
    cli("env", "lock", "numpy", "--update", env=installed)
    assert lock.read_text().startswith("numpy==") and "--hash=sha256:" in lock.read_text()
