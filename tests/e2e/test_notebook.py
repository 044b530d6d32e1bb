"""The Python API, as a notebook uses it."""

import asyncio

from support import ROOT, run_study

import evenbench

STORED = ROOT / "tests/fixtures/format-1"


def test_rows_are_flat_and_hold_the_results():
    run = evenbench.open_run(STORED)
    assert {row["status"] for row in run.rows} == {"ok", "failed"}
    for flat, nested in zip(run.rows, run.results, strict=True):
        assert (flat["contender"], flat["verdict"]) == (nested["contender"], nested["verdict"])
        assert flat["check"] == nested["check"]["status"]
        assert all(flat[name] == metric["value"] for name, metric in nested["metrics"].items())
    assert not any(isinstance(value, dict) for record in run.rows + run.samples for value in record.values())
    assert any(sample["metric"] == "step_s" and sample["value"] > 0 for sample in run.samples)
    assert repr(run) == f"Run(path={run.path!r})"
    assert {"run", "open_run"} <= set(dir(evenbench))


def test_a_study_runs_inside_a_running_event_loop():
    async def cell():
        return run_study({"name": "nothing", "command": "true"})

    assert asyncio.run(cell()).ok
