"""What a newcomer learns the command line from: its help, its completion, and results that fit a terminal."""

import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from rich.console import Console
from support import ROOT
from typer.testing import CliRunner

from evenbench.cli import app
from evenbench.cli.help import JOBS
from evenbench.report.text import paragraph


def commands_under(command, path=()):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands_under(subcommand, (*path, name))


COMMANDS = dict(commands_under(typer.main.get_command(app)))


def test_every_command_belongs_to_one_job():
    assert sorted(name for job in JOBS.values() for name in job) == sorted(COMMANDS[()].commands)


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_fits_80_columns_and_has_examples_that_parse(path):
    text = CliRunner().invoke(app, [*path, "--help"], prog_name="evenbench").output
    assert max(map(len, text.splitlines())) <= 80
    assert "list[" not in text
    examples = [shlex.split(line.partition(" > ")[0]) for line in text.partition("Examples:\n")[2].splitlines()]
    assert examples
    for _, *words in examples:
        assert tuple(words[: len(path)]) == path
        named = tuple(words[:2]) if tuple(words[:2]) in COMMANDS else tuple(words[:1])
        COMMANDS[named].make_context("evenbench", words[len(named) :])


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("bis", ["bisect"]),
        ("run mnist-", ["mnist-lenet", "mnist-mlp"]),
        ("run my-", ["my-study.yaml"]),
        ("run mnist-mlp -c keras-t", ["keras-tensorflow", "keras-torch"]),
        ("diff main --thr", ["--threshold"]),
        ("data fetch fash", ["fashion-mnist"]),
        ("recipe run tiny-pretrain-r", ["tiny-pretrain-resilient"]),
    ],
)
def test_bash_completes(typed, offered):
    Path("my-study.yaml").touch()
    session = f"""
        evenbench --show-completion > completion.sh && source completion.sh
        COMP_WORDS=(evenbench {typed}) COMP_CWORD={len(typed.split())}
        _evenbench_completion evenbench && echo "${{COMPREPLY[@]}}"
    """
    env = os.environ | {"PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])}
    printed = subprocess.run(["bash", "-c", session], env=env, capture_output=True, text=True, check=True).stdout
    assert sorted(printed.split()) == offered


@pytest.mark.parametrize("run", sorted(path.name for path in ROOT.glob("studies/runs/*")))
def test_a_result_fits_80_columns(run, monkeypatch):
    monkeypatch.chdir(ROOT / "studies/runs")
    printed = CliRunner().invoke(app, ["report", run], env={"COLUMNS": "80"}).output
    assert re.search(r"\d\.\d\d×", printed)
    assert [line for line in printed.splitlines() if len(line) > 80] == []


def test_a_command_in_a_sentence_is_never_broken():
    command = f"evenbench resume {'/long/path' * 9}.1 --budget 2m"
    console = Console(file=io.StringIO(), width=80)
    paragraph(console, f"The verdict is open. Give it more time: {command}. That may decide it.")
    lines = ["The verdict is open. Give it more time:", f"  {command}", "That may decide it."]
    assert console.file.getvalue().splitlines() == lines
