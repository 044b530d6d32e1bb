"""The sentences of a script's tune."""

from __future__ import annotations

from evenbench.analysis.rows import ResultRow
from evenbench.shapes.knobs.rules import KnobRules
from evenbench.shapes.knobs.variants import HELPS
from evenbench.shapes.steps.view import StepView
from evenbench.util.units import format_seconds


class KnobView(StepView):
    def speed_word(self) -> str:
        return "whole-job speed"

    def remark(self, row: ResultRow) -> str | None:
        rules = self.ranking.rules
        assert isinstance(rules, KnobRules) and row.contender
        if not row.contender.options:
            return _length(rules)
        if "compile" in row.contender.options and not rules.why_not_recommended(row.contender):
            return _payback(rules, row)
        return None


def _length(rules: KnobRules) -> str | None:
    if rules.comparison.job_steps:
        return f"and its variants are projected to a job of {rules.steps:,} steps"
    if rules.knows_length:
        return None
    return (
        f"was cut short, so the job is taken to have the {rules.steps:,} steps that were seen. "
        "Give its real length with --steps N"
    )


def _payback(rules: KnobRules, row: ResultRow) -> str:
    assert row.contender
    ours, theirs = rules.against_baseline(row.contender)
    extra_s = max(0.0, ours.fixed_s - theirs.fixed_s)
    cost = f"takes about {format_seconds(extra_s)} to compile"
    if theirs.step_s < HELPS * ours.step_s:
        return f"{cost}, and its steps were no faster"
    gain = f"its steps are about {theirs.step_s / ours.step_s:.2f}× as fast"
    steps = max(1, int(float(f"{extra_s / (theirs.step_s - ours.step_s):.2g}")))
    return f"{cost}, and {gain}, so it pays back from about {steps:,} steps. This job has {rules.steps:,}"
