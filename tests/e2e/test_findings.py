"""The findings show what the report makes of the committed runs."""

import json
import runpy

import pytest
from support import ROOT

import evenbench

RUNS = sorted(ROOT.glob("studies/runs/*"))


def test_its_tables_and_charts_are_the_reports():
    fresh = runpy.run_path(str(ROOT / "studies/findings.py"))["fresh_files"]()
    assert [path.name for path, text in fresh.items() if path.read_text("utf-8") != text] == [], "run `make findings`"
    assert set(ROOT.glob("docs/findings/*/*")) == {path for path in fresh if path.suffix == ".svg"}


@pytest.mark.parametrize("run", RUNS, ids=[run.name for run in RUNS])
def test_a_published_run_keeps_the_verdicts_that_the_text_tells_of(run):
    def verdicts(rows):
        return [(row["contender"], row["status"], row["check"]["status"], row["verdict"]) for row in rows]

    first = json.loads((run / "results.json").read_bytes())["results"]
    assert verdicts(evenbench.open_run(run).results) == verdicts(first)
    assert any((ROOT / folder / f"{run.name}.yaml").exists() for folder in ("studies", "examples"))
