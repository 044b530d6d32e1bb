"""Real uv, on an index of empty wheels that are named and linked as PyTorch's are."""

import hashlib
import json
import zipfile
from pathlib import Path

import pytest
from support import run_study

from evenbench.envs.catalog import RUNNERS
from evenbench.envs.cpu_builds import without_needless_cuda
from evenbench.envs.locks import lock_for
from evenbench.system import machine
from evenbench.util.progress import Progress

SCRIPT = {"name": "mine", "packages": ["torch==2.16.0"], "command": "true"}


def publish(name, version, *requires):
    folder = Path("index", name)
    folder.mkdir(parents=True, exist_ok=True)
    stem = f"{name.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        wheel.writestr(
            f"{stem}.dist-info/METADATA", "\n".join(fields + [f"Requires-Dist: {each}" for each in requires])
        )
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    with (folder / "index.html").open("a") as page:
        page.write(f'<a href="{path.name}#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}">{path.name}</a>')


@pytest.fixture(autouse=True)
def index(home, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", Path("index").absolute().as_uri())
    monkeypatch.setattr(machine, "devices", lambda: ["cpu"])
    monkeypatch.setattr(machine, "has_unlisted_gpu", lambda: False)
    publish("nvidia-cuda-runtime", "13.0.96")
    publish("torch", "2.16.0", "nvidia-cuda-runtime")
    lock_for(None, SCRIPT["packages"], Progress())  # As a committed lock, it knows only the default build.


def installed():
    run = run_study(SCRIPT)
    assert run.ok
    assert "+cpu" not in next((run.path / "locks").iterdir()).read_text(), "any machine must be able to repeat it"
    return json.loads(next((run.path / "environments").iterdir()).read_text())["packages"]


def keeps_cuda():
    lock = lock_for(None, SCRIPT["packages"], Progress())
    return "nvidia-cuda-runtime==" in without_needless_cuda(lock, "mine", None, SCRIPT["packages"], Progress())


def test_a_machine_with_no_gpu_gets_the_same_version_without_cuda():
    publish("torch", "2.16.0+cpu")
    publish("torch", "2.17.0+cpu")
    assert installed() == {"torch": "2.16.0+cpu"}


def test_a_machine_with_a_gpu_keeps_cuda(monkeypatch):
    publish("torch", "2.16.0+cpu")
    monkeypatch.setattr(machine, "devices", lambda: ["cuda", "cpu"])
    assert keeps_cuda()


def test_a_login_node_keeps_cuda_for_nodes_that_it_cannot_see(monkeypatch):
    publish("torch", "2.16.0+cpu")
    monkeypatch.setattr(machine, "_assumed", set())
    machine.assume_device("cpu", is_sure=False)
    assert keeps_cuda()


def test_an_index_without_that_build_gives_the_default_one_which_then_stays():
    assert installed() == {"nvidia-cuda-runtime": "13.0.96", "torch": "2.16.0"}
    publish("torch", "2.16.0+cpu")
    assert installed() == {"nvidia-cuda-runtime": "13.0.96", "torch": "2.16.0"}


@pytest.mark.slow
def test_conda_forge_has_a_build_without_cuda_for_the_torch_runner(monkeypatch):
    packages = ["python:conda", "conda:pytorch-cpu", "conda:numpy"]
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    lock = lock_for(RUNNERS / "torch/locks/torch.txt", packages, Progress())
    assert "/pytorch-cpu-" in lock and "cuda" not in lock and "torch==" not in lock
