"""A plug-in can neither take a name that is in use nor break what else is installed."""

import json
from pathlib import Path

import pytest
from support import script, write_study
from throwaway_plugins import install_plugin

WORKLOAD = """
from pathlib import Path
from pydantic import Field
from evenbench.workloads import Settings, Workload

class Idle(Workload):
    resolve = prepare = job = None

def idle(name, summary="added", settings=Settings, **more):
    return Idle(name, summary, "idle", settings, **more)
"""
DATASET = "from evenbench.datasets import Dataset\nDATASETS = [Dataset(name, 'added', 'me', print) for name in {}]"


def contender(name, summary="added"):
    return f'[{name}]\nsummary = "{summary}"\nlock = "base"\ndevices = ["cpu"]\n'


def listed(cli, variables):
    """Return the summaries of the workloads and contenders by name, and the warnings."""
    done = cli("list", "--json", env=variables)
    document = json.loads(done.stdout)
    return {item["name"]: item["summary"] for item in document["workloads"] + document["contenders"]}, done.stderr


def test_a_built_in_keeps_its_name_and_the_rest_of_the_plug_in_is_used(cli):
    files = {
        "greedy/work.py": WORKLOAD + "WORKLOADS = [idle('mnist-mlp'), idle('new-work')]",
        "greedy/data.py": DATASET.format(["mnist", "new-data"]),
        "greedy/mine/contenders.toml": contender("torch") + contender("new-runner"),
    }
    groups = {"workloads": "greedy.work", "runners": "greedy.mine", "datasets": "greedy.data"}
    variables = install_plugin("greedy", groups, files)
    summaries, warnings = listed(cli, variables)
    assert [name for name, summary in summaries.items() if summary == "added"] == ["new-work", "new-runner"]
    for subject in ("workload 'mnist-mlp'", "contender 'torch'"):
        assert warnings.count(f"greedy is used without its {subject}: evenbench already has one") == 1
    data = cli("data", "list", env=variables)
    assert data.stdout.count("added") == 1 and "new-data" in data.stdout
    assert "data set 'mnist': evenbench already has one of that name, which is used. Rename it." in data.stderr


def test_of_two_plug_ins_the_first_by_name_keeps_a_name_or_a_folder(cli):
    for package in ("second", "first"):
        files = {
            f"{package}/work.py": WORKLOAD + f"WORKLOADS = [idle('shared', {package!r})]",
            f"{package}/runner/contenders.toml": contender(f"{package}-runner"),
        }
        variables = install_plugin(package, {"workloads": f"{package}.work", "runners": f"{package}.runner"}, files)
    summaries, warnings = listed(cli, variables)
    assert summaries["shared"] == "first" and "first-runner" in summaries and "second-runner" not in summaries
    assert "second is used without its workload 'shared': first already has one" in warnings
    assert "evenbench.runners.runner, which first already has. Rename the folder." in warnings


BROKEN = [
    ("workloads", "bad", {"bad.py": "import not_installed"}, "No module named 'not_installed'"),
    ("workloads", "bad", {"bad.py": "print('noise'); raise SystemExit('no GPU')"}, "SystemExit: no GPU"),
    ("workloads", "bad", {"bad.py": ""}, "no list named WORKLOADS"),
    ("workloads", "bad", {"bad.py": WORKLOAD + "WORKLOADS = [Idle]"}, "not an instance of Workload"),
    ("workloads", "bad", {"bad.py": WORKLOAD + "WORKLOADS = [idle('x', settings=dict)]"}, "have no JSON schema"),
    ("workloads", "bad", {"bad.py": WORKLOAD + "WORKLOADS = [idle('x', group='mnist-mlp')]"}, "stands for built-in"),
    ("runners", "bad.gone", {"bad/__init__.py": ""}, "not a package with a contenders.toml"),
    ("runners", "bad.mine", {"bad/__init__.py": "1 / 0"}, "ZeroDivisionError"),
    ("runners", "bad", {"bad/contenders.toml": "[x"}, "is not valid TOML"),
    ("runners", "bad", {"bad/contenders.toml": "lock = 'x'"}, "'lock' outside any table"),
    ("runners", "bad", {"bad/contenders.toml": contender("x") + "device = 1"}, "x.device: Extra inputs"),
    ("runners", "bad.torch", {"bad/torch/contenders.toml": contender("x")}, "runners.torch, which evenbench"),
    ("runners", "bad.net_job", {"bad/net_job/contenders.toml": contender("x")}, "runners.net_job, which evenbench"),
]


def test_each_broken_plug_in_is_named_with_its_cause_and_the_others_are_listed(cli):
    for number, (group, module, files, _) in enumerate(BROKEN):
        renamed = {name.replace("bad", f"bad{number}"): content for name, content in files.items()}
        install_plugin(f"broken-{number}", {group: module.replace("bad", f"bad{number}")}, renamed)
    variables = install_plugin("sound", {"workloads": "sound"}, {"sound.py": WORKLOAD + "WORKLOADS = [idle('fine')]"})
    summaries, warnings = listed(cli, variables)
    assert {"fine", "mnist-mlp", "torch"} <= set(summaries) and "x" not in summaries
    for number, (*_, cause) in enumerate(BROKEN):
        (line,) = [line for line in warnings.splitlines() if f"the plug-in broken-{number} " in line]
        assert cause in line and line.endswith(f"uninstall broken-{number}.")


@pytest.mark.parametrize("command", [("list",), ("list", "--json"), ("schema",)])
def test_defaults_that_are_not_plain_json_do_not_break_a_listing(cli, command):
    settings = "class Odd(Settings):\n    file: Path = Path('a')\n    sizes: list[int] = Field(default_factory=list)\n"
    files = {"odd.py": WORKLOAD + settings + "WORKLOADS = [idle('odd-one', settings=Odd)]"}
    assert "odd-one" in cli(*command, env=install_plugin("odd", {"workloads": "odd"}, files)).stdout


def test_a_study_runs_beside_broken_plug_ins(cli, home):
    files = {
        "bad/work.py": "import not_installed",
        "bad/mine/contenders.toml": contender("mine"),
        "bad/mine/legacy.py": "# coding: latin-1\nCITY = 'Köln'".encode("latin-1"),
        "worse/torch/contenders.toml": contender("other"),
        "worse/torch/nets.py": "raise SystemExit('replaced')",
    }
    install_plugin("bad", {"workloads": "bad.work", "runners": "bad.mine"}, files)
    variables = install_plugin("worse", {"runners": "worse.torch"}, {})
    done = cli("run", write_study(script("mine"), rounds=0), "--json", env=variables)
    assert [row["status"] for row in json.loads(done.stdout)["results"]] == ["ok"]
    (staged,) = Path(home).glob("staged/*/evenbench/runners")
    assert "replaced" not in (staged / "torch/nets.py").read_text()
    assert (staged / "mine/legacy.py").read_bytes() == files["bad/mine/legacy.py"]
