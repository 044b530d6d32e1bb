import os

import pytest
from support import Cli


@pytest.fixture(autouse=True, scope="session")
def no_outside_servers(tmp_path_factory):
    """MNIST then comes from the package index, like the frameworks."""
    os.environ["EVENBENCH_MNIST_URL"] = tmp_path_factory.mktemp("empty-mirror").as_uri()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty cache. Tests without it share the user's, so that frameworks are installed once."""
    monkeypatch.setenv("EVENBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def cli():
    runner = Cli()
    yield runner
    for process in runner.started:
        process.kill()
        process.communicate()
