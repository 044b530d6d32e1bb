import os
from contextlib import ExitStack

import fsspec
import pytest
from chat_server import mock_server
from services.images import podman
from services.s3 import s3_server
from services.sshd import sshd
from support import Cli

#: `make test-gpu` runs those, with settings of their own.
collect_ignore = ["gpu"]


@pytest.fixture(autouse=True, scope="session")
def no_outside_servers(tmp_path_factory):
    """MNIST then comes from the package index, like the frameworks, and prices from the shipped table."""
    empty = tmp_path_factory.mktemp("empty-mirror").as_uri()
    os.environ.update(EVENBENCH_MNIST_URL=empty, EVENBENCH_TEXT8_URL=empty, EVENBENCH_CATALOG_URL=empty)
    os.environ.update(EVENBENCH_CIFAR10_URL=empty, EVENBENCH_FASHION_MNIST_URL=empty)
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", SKYPILOT_DISABLE_USAGE_COLLECTION="1", ORT_DISABLE_TELEMETRY="1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
    (config := tmp_path_factory.mktemp("config") / "config.yaml").write_text("# No sites yet.")
    os.environ.update(EVENBENCH_CONFIG=str(config))
    os.environ.update(EVENBENCH_TURNS="all")  # Tests run side by side, and would wait for each other to be calm.
    exempt = f"127.0.0.1,localhost,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}"
    os.environ.update(no_proxy=exempt, NO_PROXY=exempt)
    for name in ("EVENBENCH_API_KEY", "OPENAI_API_KEY"):
        os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "1000")  # So that no sentence that a test looks for is broken.


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty cache. Tests without it share the user's, so that frameworks are installed once."""
    monkeypatch.setenv("EVENBENCH_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def server():
    """Starts mock servers."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(mock_server(**settings))


@pytest.fixture
def cli():
    runner = Cli()
    yield runner
    for process in runner.started:
        process.kill()
        process.communicate()


@pytest.fixture(scope="session")
def box():
    with sshd() as started:
        yield started


@pytest.fixture(scope="session")
def podman_variables():
    with podman() as variables:
        yield variables


@pytest.fixture(scope="session")
def s3_variables():
    with s3_server() as variables:
        yield variables


@pytest.fixture
def s3(s3_variables, monkeypatch):
    for name, value in s3_variables.items():
        monkeypatch.setenv(name, value)
    return fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False)
