"""A stored run of each format opens whole."""

import json
from pathlib import Path

import pytest

import evenbench
from evenbench.records import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_with_its_figures_and_verdicts(version, cli):
    folder = FIXTURES / f"format-{version}"
    run = evenbench.open_run(folder)
    assert run.analysis.warnings == []
    stored = json.loads((folder / "results.json").read_text())["results"]
    assert {row["status"] for row in stored} == {"ok", "failed"}
    for now, then in zip(run.results, stored, strict=True):
        for key in ("contender", "status", "reason", "verdict", "rounds", "setup"):
            assert now[key] == then[key]
        assert then["check"].items() <= now["check"].items()
        for name, metric in then["metrics"].items():
            assert now["metrics"][name]["value"] == pytest.approx(metric["value"])
    assert "Same-work evidence" in cli("report", folder, "--format", "html").stdout
