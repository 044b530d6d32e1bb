"""What the reports show of the check: how close the work came, its distance over the steps, and the losses."""

import json
from pathlib import Path

from synthetic import write_run

import evenbench
from evenbench.records.checks import CheckRound
from evenbench.report import html, markdown, sentences
from evenbench.shapes import report_of
from evenbench.store.run_folder import RunFolder


def distances(*errors):
    return [{"step": 4**number, "error": error, "limit": 0.003} for number, error in enumerate(errors)]


def same(agreement, error):
    fields = {"status": "same", "by": "updates", "covered": "all 64 steps", "error": error, "tolerance": 0.003}
    return fields | {"agreement": agreement, "distances": distances(0, error, error, error)}


def checked_report():
    late = {"status": "different", "by": "updates", "cause": "frozen", "hint": "a layer stands still.", "step": 9}
    late |= {"distances": distances(0, 0, 0.5, 1), "spot_distances": distances(0.5)}
    checks = {"copy": same("exact", 0), "fused": same("rounding", 1e-6), "half": same("precision", 2e-3), "late": late}
    run = RunFolder(Path(write_run("run", dict.fromkeys(["base", *checks], 0.01))))
    run.add_check(CheckRound(comparison=run.manifest.plan.comparisons[0].id, reference="base", checks=checks))
    for path in Path("run/trials").glob("*.0.json"):
        trial = json.loads(path.read_text())
        trial["loop"]["losses"] = [[1, 2.3], [10, 1.0], [3000, 0.2]]
        path.write_text(json.dumps(trial))
    return report_of(evenbench.open_run("run").analysis)


def test_the_sentence_tells_how_close_the_work_came_and_what_was_covered():
    assert sentences.evidence(checked_report().views[0]) == [
        "Same work by updates (copy): identical; all 64 steps.",
        "Same work by updates (fused): the same to rounding; all 64 steps; worst error 1.0e-06, limit 0.003.",
        "Same work by updates (half): the same in lower precision; all 64 steps; worst error 2.0e-03, limit 0.003.",
    ]


def test_a_same_whose_worst_error_is_over_its_limit_says_why_it_passed():
    view = checked_report().views[0]
    sentence = view.evidence("fused", view.ranking.results[2].check, worst_error=0.0039)
    assert sentence.endswith("3.9e-03, limit 0.003, exceeded narrowly and never in two spot checks in a row.")


def test_each_contender_has_a_chart_beside_its_limit_and_the_diverging_step_is_marked():
    report = checked_report()
    charts = {chart.title: chart.svg for chart in report.views[0].evidence_charts()}
    titles = [f"{name}: distance from the baseline" for name in ("copy", "fused", "half", "late")]
    assert list(charts) == ["Training loss", *titles, "late: spot checks"]
    assert all(">limit<" in charts[title] for title in titles)
    assert [title for title in titles if "diverges at step 9" in charts[title]] == titles[-1:]
    assert "late (not ranked)" in charts["Training loss"]
    page = html.page(report)
    assert all(svg in page for svg in charts.values())
    assert any("distance" in name for name in markdown.write_up(report, "charts")[1])
