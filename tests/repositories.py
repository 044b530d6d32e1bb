"""Small git repositories whose commits train at known speeds."""

import hashlib
import os
import subprocess
from pathlib import Path

TRAIN = """\
import time
from evenbench import trial
import model

weights = {"w": [0.0]}
held = b"x" * model.MEGABYTES * 10**6
for step in trial.steps(range(60), weights=lambda: weights):
    model.load_batch()
    weights["w"][0] += model.RATE
    model.forward()
time.sleep(model.AFTER_S)
"""
MODEL = """\
import time

RATE, MEGABYTES, AFTER_S = {rate}, {megabytes}, {after_s}


def load_batch():
    time.sleep({load_s})


def forward():
    time.sleep(0.002)
"""
PYPROJECT = """\
[project]
name = "mylib"
version = "0.1"
dependencies = {dependencies}
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
#: Wide enough that no test depends on how well a busy machine sleeps.
WIDE = ("--threshold", "40%")


def model(load_s=0, rate=0.1, megabytes=0, after_s=0):
    return MODEL.format(load_s=load_s, rate=rate, megabytes=megabytes, after_s=after_s)


class Repository:
    def __init__(self, path, files=None):
        self.path = Path(path).absolute()
        if files is not None:
            self.path.mkdir(parents=True)
            self.git("init", "-q", "-b", "main")
            self.commit(files)

    def git(self, *arguments):
        settings = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
        done = subprocess.run(["git", *settings, *map(str, arguments)], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)

    def commit(self, files, title="A change"):
        self.write(files)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", title)
        return self.git("rev-parse", "HEAD")

    def state(self):
        """Every file and folder, those of `.git` too."""
        paths = [Path(folder, name) for folder, inner, names in os.walk(self.path) for name in inner + names]
        return {path: path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def training(path="project", **files):
    return Repository(path, {"train.py": TRAIN, "model.py": model(), **files})


def library(path="project", dependencies=()):
    """A project in the `src` layout, whose script finds its package only if that is installed."""
    files = {"train.py": TRAIN.replace("import model", "import mylib as model"), "src/mylib/__init__.py": model()}
    return Repository(path, files | {"pyproject.toml": PYPROJECT.format(dependencies=list(dependencies))})


def gates_of(document):
    return {gate["metric"]: gate["outcome"] for gate in document["diff"]["gates"]}
