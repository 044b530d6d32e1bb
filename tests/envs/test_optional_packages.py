"""The features whose packages a plain install lacks set themselves up. The tests' own environment has them all."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ROOT, write_study
from uv import find_uv_bin

from evenbench.envs import optional

EXTRAS = (optional.CONDA, optional.IMAGES, optional.WIKIPEDIA)
DUMP = "<mediawiki><page><ns>0</ns><revision><text>'''Bold''' [[link|words]]</text></revision></page></mediawiki>"
READ_DUMP = (
    "import pathlib; from evenbench.workloads.words import sources; print(*sources.pieces(pathlib.Path('dump')))"
)
OFFLINE = {"UV_OFFLINE": "1", "UV_NO_CACHE": "1"}


@pytest.fixture(scope="module")
def plain_install(tmp_path_factory):
    """An environment with only the packages that a site gets."""
    folder = tmp_path_factory.mktemp("plain")
    subprocess.run([find_uv_bin(), "venv", "--quiet", "--python", sys.executable, folder], check=True)
    lock = ROOT / "src/evenbench/remote/sites/harness.txt"
    subprocess.run([find_uv_bin(), "pip", "sync", "--quiet", "--python", folder, lock], check=True)
    (next(folder.glob("lib/*/site-packages")) / "evenbench.pth").write_text(str(ROOT / "src"))
    return folder


@pytest.fixture
def python(plain_install, home):
    def run(*arguments, status=0, **variables):
        command = [plain_install / "bin/python", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


def net_on_images():
    for number in range(10):
        Path(f"pictures/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((4, 4), number, np.uint8)).save(f"pictures/{number % 2}/{number}.png")
    return {"name": "net", "data": "pictures", "layers": [{"dense": 2}], "batch_size": 2}


def study_of_images():
    return ["-m", "evenbench", "run", write_study("jax", workloads=[net_on_images()]), "--dry-run"]


def test_each_lock_is_the_extra_at_the_version_that_is_tested():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for extra in EXTRAS:
        assert declared[extra.name] == [str(extra.requirement)]
        assert extra.lock.read_text() in (ROOT / "requirements-dev.txt").read_text()


def test_a_copy_that_is_installed_is_used(cli, home):
    assert "Installing" not in cli(*study_of_images()[2:]).stderr
    assert not (home / "envs").exists()


def test_images_are_read_after_one_install_into_the_cache(python):
    command = study_of_images()
    refused = python(*command, status=1, **OFFLINE).stderr
    assert "Traceback" not in refused
    assert "Check the network, or install evenbench with its extra `images`" in " ".join(refused.split())
    assert "Installing pillow" in python(*command).stderr
    assert "Installing" not in python(*command, **OFFLINE).stderr
    (listed,) = json.loads(python("-m", "evenbench", "env", "list", "--json").stdout)["environments"]
    assert list(listed["packages"]) == ["pillow"]
    assert "No module named 'PIL'" in python("-c", "import PIL", status=1).stderr


def test_a_dump_is_read_though_a_version_that_is_too_old_is_installed(python):
    Path("dump").write_text(DUMP)
    Path("old/mwparserfromhell-0.1.dist-info").mkdir(parents=True)
    Path("old/mwparserfromhell-0.1.dist-info/METADATA").write_text("Name: mwparserfromhell\nVersion: 0.1\n")
    Path("old/mwparserfromhell.py").touch()
    assert python("-c", READ_DUMP, PYTHONPATH="old").stdout.split() == ["Bold", "words"]


@pytest.mark.slow
def test_conda_forge_is_used_from_a_plain_install(python):
    study = write_study({"name": "packer", "packages": ["conda:zstd=1.5"], "command": "zstd --version"}, rounds=1)
    done = python("-m", "evenbench", "run", study, "--json")
    assert "Installing py-rattler" in done.stderr
    assert [row["status"] for row in json.loads(done.stdout)["results"]] == ["ok"]


@pytest.mark.slow
@pytest.mark.services
def test_a_site_installs_what_it_needs_to_read_images(cli, box, tmp_path):
    net = net_on_images()
    site = box.site(home=str(tmp_path / "site"))
    study = write_study({"name": "idle", "command": "true"}, workloads=[net], sites=[site], rounds=1)
    assert [row["status"] for row in cli.json("run", study)["results"]] == ["ok"]
    assert list(tmp_path.glob("site/envs/pillow-*/PIL"))
