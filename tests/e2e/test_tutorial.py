"""The tutorial's commands, in one real shell and on real PyTorch, and the README's first one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from manual import blocks_of
from support import ROOT

import evenbench

pytestmark = [pytest.mark.slow, pytest.mark.readme]


@pytest.fixture
def shell(cli):
    """Stands in for the install, with the cached PyTorch. test_environments.py installs the wheel."""
    Path("torch.yaml").write_text("{workloads: [mnist-mlp], contenders: [torch]}")
    python = Path(cli("env", "build", "torch.yaml").stdout.split()[-1])
    shutil.copytree(ROOT / "examples/tutorial", "examples/tutorial")
    path = os.pathsep.join([str(python.parent), os.path.dirname(sys.executable), os.environ["PATH"]])

    def run(script, folder="."):
        # Beside another test, threads that spin while they wait make a step a hundred times as slow.
        env = os.environ | {"PATH": path, "COLUMNS": "80", "OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
        return subprocess.run(["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True)

    return run


def without_figures(text):
    return " ".join(re.sub(r"\d[\d.,e+-]*", "N", text).split())


def test_the_tutorial_catches_the_mistake_and_then_gives_a_verdict(shell):
    install, *blocks = blocks_of("docs/tutorial.md", "sh")
    assert "pip install" in install
    commands = [line for block in blocks for line in block.splitlines()]
    done = shell("\n".join(f'{command}\necho "status $?"' for command in commands))

    statuses = dict(zip(commands, re.findall(r"^status (\d+)$", done.stdout, re.MULTILINE), strict=True))
    with_mistake = next(command for command in commands if command.startswith("evenbench run"))
    assert {command: status for command, status in statuses.items() if status != "0"} == {with_mistake: "1"}, (
        done.stderr
    )

    shown = blocks_of("docs/tutorial.md", "text")[0]
    hint = shown[shown.index("python rewrite.py is not ranked") :]
    assert without_figures(hint) in without_figures(done.stdout)
    rewrite = evenbench.open_run("my-tutorial/fixed").results[1]
    assert (rewrite["check"]["status"], rewrite["check"]["by"]) == ("same", "updates")
    assert rewrite["speedup"]["low"]
    assert "$0.40" in Path("my-tutorial/priced.html").read_text()
    assert "python rewrite.py" in Path("my-tutorial/post.md").read_text()


def test_the_readmes_first_command_finds_the_same_work(shell):
    command = blocks_of("README.md", "sh")[0].splitlines()[-1]
    done = shell(f"{command} --rounds 2", "examples/tutorial")
    assert done.returncode == 0, done.stderr
    assert "Same work by updates (python train.py --fused): the same to rounding" in without_figures(done.stdout)
