"""`make test-gpu`: finds the device and the frameworks, keeps to the time limit, and has the report written."""

import os
import time
from pathlib import Path

import pytest
from gpu.frameworks import Frameworks, find_frameworks, reason_without_gpu
from gpu.report import Report

import evenbench
from evenbench.errors import EvenbenchError

#: The most telling come first, since the time may run out.
ORDER = ("test_runners.py", "test_check.py", "test_measuring.py", "test_large_models.py")
#: Of the time limit, this is kept for starting, for ending a test that is cut short, and for the report.
RESERVE_S = 30
FRAMEWORKS = pytest.StashKey[Frameworks]()
DEADLINE = pytest.StashKey[float]()
REPORT = pytest.StashKey[Report]()


def pytest_addoption(parser):
    parser.addoption("--device", choices=("cuda", "cpu"), default="cuda")
    parser.addoption("--frameworks", default="", metavar="PYTHON", help="an interpreter that has PyTorch and JAX")
    parser.addoption("--minutes", type=float, default=10, help="the time limit")
    parser.addoption("--report", type=Path, default=Path("gpu-report.md"))


def pytest_sessionstart(session):
    config = session.config
    options = config.option
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", NO_GCE_CHECK="true", TPU_SKIP_MDS_QUERY="1")
    try:
        if options.device == "cuda" and (reason := reason_without_gpu(options.frameworks)):
            pytest.exit(f"skipped, since {reason}. To try the tests on the CPU: make test-gpu DEVICE=cpu", 0)
        config.stash[FRAMEWORKS] = find_frameworks(options.frameworks, options.device)
    except EvenbenchError as error:
        pytest.exit(str(error), 2)
    config.stash[DEADLINE] = time.monotonic() + 60 * options.minutes - RESERVE_S
    config.stash[REPORT] = Report(options.report.absolute(), options.device, config.stash[FRAMEWORKS])
    config.pluginmanager.register(config.stash[REPORT])


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: ORDER.index(item.path.name))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    left_s = item.config.stash[DEADLINE] - time.monotonic()
    item.add_marker(pytest.mark.timeout(left_s) if left_s > 1 else pytest.mark.skip("the time ran out. Raise MINUTES"))
    return (yield)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    """The user's own sites and settings play no part."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.yaml").write_text("# No sites.")
    monkeypatch.setenv("EVENBENCH_CONFIG", str(tmp_path / "config.yaml"))


@pytest.fixture
def device(request):
    return request.config.option.device


@pytest.fixture
def python_with(request):
    """Returns the interpreter that has these packages, and skips the test if none does."""

    def find(*packages):
        python = request.config.stash[FRAMEWORKS].python_with(packages)
        if not python:
            pytest.skip(f"it needs {' and '.join(packages)} in FRAMEWORKS")
        return python

    return find


@pytest.fixture
def reported(request):
    """Puts a run's rows into the report, and returns them by name."""

    def add(run):
        request.config.stash[REPORT].add_run(request.node.nodeid, run)
        return {row["contender"]: row for row in run.results}

    return add


@pytest.fixture
def compare(reported, device):
    """Runs a study, by default only its check round, in which all but the oracle must run on the device."""

    def run(*contenders, **keys):
        study = {"rounds": 0, "why": False, "device": device, "contenders": list(contenders)} | keys
        if device == "cpu":  # On a busy machine, several threads mostly wait for each other.
            study["threads"] = 1
        rows = reported(evenbench.run(study, out="run"))
        for name, row in rows.items():
            assert row["status"] == "ok", f"{name}: {row['reason']}"
            assert name == "oracle" or row["facts"]["device"] == device
        return rows

    return run
