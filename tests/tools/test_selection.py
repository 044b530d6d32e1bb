"""CI's selection of tests, on the real suite."""

import subprocess
import sys

import pytest
from support import ROOT


def collect(*arguments):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def selected(*arguments):
    done = collect(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return [line for line in done.stdout.splitlines() if line.startswith("tests/")]


def files_of(cases):
    return {case.partition("::")[0] for case in cases}


@pytest.mark.slow
@pytest.mark.readme
def test_every_slow_case_is_always_run_or_in_exactly_one_shard():
    always = selected("-m", "slow and readme")
    first, second = selected("--shard", "1/2"), selected("--shard", "2/2")
    assert sorted(always + first + second) == sorted(selected("-m", "slow"))
    split_files = files_of(first) & files_of(second)
    assert split_files and not any(file.startswith("tests/services/") for file in split_files)


@pytest.mark.parametrize("folder", ["e2e", "services"])
def test_a_folder_gives_its_tests_its_marker(folder):
    marked = selected("-m", folder, "tests/e2e", "tests/services", "tests/tools")
    assert files_of(marked) == {str(path.relative_to(ROOT)) for path in ROOT.glob(f"tests/{folder}/test_*.py")}


@pytest.mark.parametrize("shard", ["0/2", "3/2", "2"])
def test_a_shard_that_does_not_exist_is_refused(shard):
    done = collect("--shard", shard)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "is not K/N with K from 1 to N" in done.stderr
