import os

import pytest
from support import Cli


@pytest.fixture(autouse=True, scope="session")
def no_outside_servers(tmp_path_factory):
    """MNIST then comes from the package index, like the frameworks, and prices from the shipped table."""
    empty = tmp_path_factory.mktemp("empty-mirror").as_uri()
    os.environ.update(EVENBENCH_MNIST_URL=empty, EVENBENCH_TEXT8_URL=empty, EVENBENCH_CATALOG_URL=empty)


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
