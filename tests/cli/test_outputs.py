"""A command that writes to a named path replaces no run's records and no input, and leaves nothing half written."""

import errno
import gc
import os
import shutil
from pathlib import Path

import pytest
from support import ROOT, write_study
from typer.testing import CliRunner

from evenbench.cli import app


def call(line):
    done = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    gc.enable()
    return done


def all_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture(autouse=True)
def runs():
    for name in ("one", "other", "other/sites/box", "post-charts"):
        shutil.copytree(ROOT / "tests/fixtures/format-1", name)
        Path(name, "report.html").write_text("the first page")
    Path("one/files").mkdir(exist_ok=True)
    Path("one/files/report.py").write_text("a script")
    shutil.make_archive("zipped", "zip", ".", "other")
    Path("cut.zip").write_bytes(b"PK")
    Path("link.json").symlink_to("other/run.json")
    Path("linked").symlink_to("other/trials")
    Path("blog-charts").symlink_to("other/trials")
    write_study({"command": "true"})


TARGETS = ["other/run.json", "other/results.json", "other/report.html", "other/sites/box/run.json", "other/checks"]
TARGETS += ["one/trials/new.json", "one/files/report.py", "zipped.zip", "link.json", "linked/new.json"]
TARGETS += ["linked/../run.json", "post.md", "blog.md"]


@pytest.mark.parametrize(
    "line",
    [
        *(f"report one -o {target}" for target in TARGETS),
        "report one cut.zip -o cut.zip",
        "init other/run.json --force",
        "init zipped.zip --force",
        "init other/trials",
        "pack one -o other/trials/new.json",
        "pack one -o linked/new",
        "export study.yaml --out other/scratch",
        "recipe render tiny-pretrain -o other/trials/new.json",
        "recipe render tiny-pretrain --format helm -o linked/chart",
        "run study.yaml --out other/scratch",
        "reproduce one --yes --out one/sites/again",
    ],
)
def test_nothing_is_lost(line):
    before = all_files()
    done = call(line)
    assert done.exit_code == 2, done.output
    assert any(cause in done.output for cause in ("the run", "a run", "an input", "is a folder")), done.output
    assert all_files() == before


def test_a_runs_own_report_and_any_other_file_may_be_written_again():
    Path("mine").mkdir()
    Path("mine/run.json").write_text('{"of": "another program"}')
    for target in ("one/report.html", "one/report.md", "one/report.md", "one/new.csv", "mine/a.csv", "mine/a.csv"):
        assert call(f"report one -o {target}").exit_code == 0
    assert "<html" in Path("one/report.html").read_text()


@pytest.mark.parametrize(
    "line",
    ["report one -o study.yaml", "export study.yaml --out new", "recipe render tiny-pretrain --format helm -o new"],
)
def test_a_full_disk_leaves_nothing_half_written(line, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = all_files()
    monkeypatch.setattr(os, "fsync", full)
    monkeypatch.setattr(shutil, "copyfile", lambda *_: None)
    assert call(line).exit_code == 1
    assert all_files() == before
