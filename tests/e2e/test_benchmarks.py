"""The benchmarks reach into the package and are seldom run, so a renamed function would go unnoticed."""

import importlib

import pytest
from support import ROOT


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("benchmarks/*.py")))
def test_it_finds_what_it_imports(name):
    assert importlib.import_module(name).__file__ == str(ROOT / "benchmarks" / f"{name}.py")
