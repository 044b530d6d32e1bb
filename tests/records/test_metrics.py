"""The table of metrics."""

import pytest
from pydantic import ValidationError
from support import ROOT

import evenbench
from evenbench.records.metrics import METRICS, TABLE, MetricSpec, spec_of


def test_each_metric_has_one_row():
    assert len(METRICS) == len(TABLE)
    assert {spec.priced_from for spec in TABLE} - {None} <= set(METRICS)


@pytest.mark.parametrize("path", sorted(ROOT.glob("studies/runs/*")), ids=lambda path: path.name)
def test_every_metric_of_the_harness_has_a_row(path):
    rows = evenbench.open_run(path).analysis.rows
    scores = {name for row in rows for trial in row.trials for grade in trial.grades for name in grade.figures}
    names = {name for row in rows for name, metric in row.result.metrics.items() if metric.source != "reported"}
    assert names and names - scores <= set(METRICS)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("load_s", "2.50 s"), ("cache_bytes", "2 B"), ("rows_per_s", "2.50"), ("loss_scale", "2.5"), ("accuracy5", "2.5")],
)
def test_an_unknown_metric_has_its_names_unit_and_no_direction(name, shown):
    assert (spec_of(name).show(2.5), spec_of(name).better) == (shown, None)


def test_a_stored_format_can_only_format_a_number():
    with pytest.raises(ValidationError):
        MetricSpec(name="x", title="x", format="999999999999.1f")


@pytest.mark.parametrize(("steps", "shown"), [(63_650, "63,650"), (39.5, "39.5")])
def test_a_count_has_no_exponent(steps, shown):
    assert METRICS["redone_steps"].show(steps) == shown
