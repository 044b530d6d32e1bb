"""`check-plugin` reports each planted fault that needs no trial. tests/e2e/test_plugin.py has those that do."""

from throwaway_plugins import install_plugin

WORKLOADS = """
import os
from pathlib import Path
from pydantic import Field
from evenbench.workloads import Job, Settings, Workload

class Sound(Workload):
    def resolve(self, settings, folder):
        return settings.model_dump()

    def prepare(self, params, progress):
        print("noise")
        return {}

    def content(self, seed):
        return str(seed).encode()

    def job(self, params, seed, folder):
        (folder / "x").write_bytes(self.content(seed))
        return Job({"where": str(folder)}, {"x": folder / "x"})

class Unseeded(Sound):
    def content(self, seed):
        return os.urandom(8)

class Constant(Sound):
    def content(self, seed):
        return b"same"

class NoFiles(Sound):
    def job(self, params, seed, folder):
        return Job({}, {})

class Crashing(Sound):
    def content(self, seed):
        return 1 / 0

class NotJson(Sound):
    def resolve(self, settings, folder):
        return {"folder": folder}

class BadDefault(Settings):
    steps: int = Field(0, ge=1)

class Required(Settings):
    width: int

def make(kind, name, settings=Settings, contenders=(), **more):
    return kind(name, "", "toy", settings, contenders=contenders, **more)

WORKLOADS = [
    make(Sound, "sound", BadDefault, defaults={"steps": [1, 2]}),
    make(Sound, "mnist-mlp"),
    make(Sound, "Upper"),
    make(Sound, "orphan", contenders=("torch",)),
    make(Sound, "bad-default", BadDefault),
    make(Sound, "unknown-default", defaults={"stepz": 1}),
    make(Sound, "required", Required),
    make(NotJson, "not-json"),
    make(Crashing, "crashing"),
    make(Unseeded, "unseeded"),
    make(Constant, "constant"),
    make(NoFiles, "no-files"),
]
"""
DATASETS = """
from evenbench.datasets import Dataset
from evenbench.errors import UnavailableError

def write(folder, local, progress):
    (folder / "text").write_text("words")
    return {"source": "here"}

def offline(folder, local, progress):
    raise UnavailableError("its server can't be reached")

DATASETS = [
    Dataset("sound", "", "", write),
    Dataset("empty", "", "", lambda *_: {}),
    Dataset("undescribed", "", "", lambda *_: None),
    Dataset("offline", "", "", offline),
]
"""
CONTENDERS = """
[keys]
summary = ""
lock = "whole"
devices = ["gpu"]
families.net = { adapter = "there" }
log_notes."(" = "note"

[files]
summary = ""
lock = "unlocked"
devices = ["cpu"]
families.nets = { adapter = "gone", lock = "absent" }
"""
EXPECTED = [
    ("fail", "workload 'mnist-mlp'", "evenbench already has one"),
    ("fail", "data set empty", "it wrote no file"),
    ("fail", "data set undescribed", "gave a NoneType, not a dict"),
    ("skip", "data set offline", "can't be reached"),
    ("fail", "workload Upper", "lower case"),
    ("fail", "workload orphan", "no contender 'torch' with an adapter for the family 'toy'"),
    ("fail", "workload bad-default", "greater than or equal to 1"),
    ("fail", "workload unknown-default", "unknown key 'stepz'"),
    ("skip", "workload required", "width has no default"),
    ("fail", "workload not-json", "PosixPath is not JSON serializable"),
    ("fail", "workload crashing", "faulty/work.py, line"),
    ("fail", "workload unseeded", "two jobs with one seed differ in the input 'x'"),
    ("fail", "workload constant", "two seeds give the same files"),
    ("skip", "workload no-files", "writes no file"),
    ("fail", "contender keys", "unknown device 'gpu'"),
    ("fail", "contender keys", "no installed workload has the family 'net'"),
    ("fail", "contender keys", "no regular expression"),
    ("fail", "contender files", "gone.py does not exist"),
    ("fail", "contender files", "unlocked.txt does not exist"),
    ("fail", "contender files", "absent.in does not exist"),
    ("skip", "files on net", "it failed a check above"),
]


def install_faulty():
    files = {"faulty/work.py": WORKLOADS, "faulty/data.py": DATASETS, "faulty/mine/contenders.toml": CONTENDERS}
    for name in ("there.py", "locks/whole.in", "locks/whole.txt", "locks/unlocked.in"):
        files[f"faulty/mine/{name}"] = ""
    groups = {"workloads": "faulty.work", "runners": "faulty.mine", "datasets": "faulty.data"}
    return install_plugin("faulty", groups, files)


def test_each_planted_fault_is_reported_with_a_next_step_and_nothing_else_is(cli):
    document = cli.json("check-plugin", env=install_faulty(), status=1)
    reported = [check for check in document["checks"] if check["status"] != "pass"]
    assert not document["ok"]
    assert [(check["status"], check["subject"]) for check in reported] == [expected[:2] for expected in EXPECTED]
    for check, (status, _, cause) in zip(reported, EXPECTED, strict=True):
        assert cause in check["cause"]
        assert check["next_step"] or status == "skip"


def test_set_gives_a_setting_that_has_no_default(cli):
    variables = install_faulty()
    printed = cli("check-plugin", "--set", "width=3", env=variables, status=1).stdout
    assert "pass  workload required: another seed gives other inputs" in printed and "noise" not in printed
    assert "Did you mean 'width'?" in cli("check-plugin", "--set", "widht=3", env=variables, status=2).stderr


def test_only_the_named_packages_are_checked(cli):
    assert "no plug-in is installed" in cli("check-plugin", status=2).stderr
    install_plugin("broken", {"datasets": "broken"}, {"broken.py": "import not_installed"})
    variables = install_plugin("sound", {"datasets": "sound"}, {"sound.py": DATASETS + "del DATASETS[1:]"})
    assert cli("check-plugin", "sound", env=variables).stdout.endswith("2 passed, 0 failed, 0 skipped.\n")
    assert "No module named 'not_installed'" in cli("check-plugin", env=variables, status=1).stdout
    assert "Did you mean 'sound'?" in cli("check-plugin", "suond", env=variables, status=2).stderr
