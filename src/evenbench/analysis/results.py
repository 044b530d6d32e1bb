"""From one comparison's records to its rows and verdicts."""

from __future__ import annotations

from evenbench.analysis import cautions, intervals
from evenbench.analysis.ledger import Ledger
from evenbench.analysis.metrics import metrics_of, reached_target, round_values
from evenbench.analysis.same_work import final_check
from evenbench.records.checks import Check, CheckRound
from evenbench.records.plan import Contender, Plan
from evenbench.records.results import Baseline, Result, Summary
from evenbench.records.trials import Trial


def judge(plan: Plan, ledger: Ledger, updates: CheckRound | None) -> tuple[list[Result], Summary]:
    comparison, rounds = ledger.comparison, ledger.rounds()
    rows = {one.name: _row(ledger, one, rounds) for one in comparison.contenders}
    summary = Summary(
        id=comparison.id,
        title=comparison.title,
        margin=plan.margin,
        mode_reason=ledger.last_timing.mode_reason if ledger.last_timing else None,
        warnings=cautions.about_machine(ledger),
    )
    if working := [one for one in comparison.contenders if rows[one.name].status == "ok"]:
        baseline = _choose_baseline(working, updates)
        first = comparison.contenders[0]
        if baseline is not first:
            summary.warnings.append(f"{first.name} did not run to the end, so {baseline.name} is the baseline.")
        _check(ledger, baseline, working, updates, rows)
        for row in rows.values():
            row.baseline = Baseline(contender=baseline.name, site=comparison.site)
        ranked = [one for one in working if rows[one.name].check.status != "different"]
        if comparison.shape == "batch" and all("time_to_quality_s" in rows[one.name].metrics for one in ranked):
            for one in working:
                rows[one.name].primary_metric = "time_to_quality_s"
        metric = rows[baseline.name].primary_metric
        times = {one.name: round_values(ledger, one, [each[one.name] for each in rounds], metric) for one in ranked}
        _rank(plan, baseline.name, times, rows, summary)
    return list(rows.values()), summary


def is_settled(rows: list[Result], summary: Summary) -> bool:
    return "unknown" not in (summary.lead_verdict, *(row.verdict for row in rows))


def _row(ledger: Ledger, contender: Contender, rounds: list[dict[str, Trial]]) -> Result:
    comparison = ledger.comparison
    row = Result(
        workload=comparison.workload,
        contender=contender.name,
        site=comparison.site,
        params=contender.params,
        comparison=comparison.id,
        status="skipped",
        reason=contender.skip,
    )
    if (failed := ledger.failure(contender)) and failed.unavailable:
        row.reason = failed.failure
    elif failed:
        row.status, row.reason, row.log = "failed", failed.failure, failed.log
    elif not (full := ledger.of(contender, "full")):
        row.reason = contender.skip or "not run yet; `evenbench resume` goes on with it"
    else:
        timing = [trials[contender.name] for trials in rounds if not ledger.is_batch]
        if ledger.is_batch and rounds:
            full = [trials[contender.name] for trials in rounds]
        row.status, row.rounds, row.mode = "ok", len(rounds), ledger.mode
        row.primary_metric = "wall_s" if ledger.is_batch else "step_s"
        row.metrics = metrics_of(ledger, contender, timing, full)
        row.target, row.reached_target = comparison.quality_target, reached_target(comparison, full)
        row.facts, row.work, row.notes = full[0].facts, full[0].work, full[0].notes
        row.warnings = cautions.about_contender(ledger, contender)
    return row


def _choose_baseline(working: list[Contender], updates: CheckRound | None) -> Contender:
    checks = updates.checks if updates else {}
    fit = (one for one in working if one.name not in checks or checks[one.name].status != "different")
    return next(fit, working[0])


def _check(
    ledger: Ledger, baseline: Contender, working: list[Contender], updates: CheckRound | None, rows: dict[str, Result]
) -> None:
    metrics = {name: row.metrics for name, row in rows.items()}
    checks = {one.name: final_check(ledger, baseline, one, updates, metrics) for one in working if one is not baseline}
    # The baseline is the standard, which means something only once another was held against it.
    methods = [check.by for check in checks.values() if check.by]
    alone = Check(status="unchecked", cause="not-compared", hint="no other contender could be checked against it.")
    by = "updates" if "updates" in methods else next(iter(methods), None)
    checks[baseline.name] = Check(status="same", by=by, error=0.0, cause="reference") if by else alone
    for name, check in checks.items():
        rows[name].check = check


def _rank(plan: Plan, baseline: str, times: dict[str, list[float]], rows: dict[str, Result], summary: Summary) -> None:
    level = intervals.confidence(len(times), adaptive=plan.rounds is None)
    for name, own in times.items():
        row = rows[name]
        row.verdict = "unknown"
        if own:
            row.speedup = intervals.speedup(times[baseline], own, level)
            row.verdict = intervals.verdict(row.speedup, plan.margin)
    rows[baseline].verdict = "baseline"
    if len(times) > 1 and times[baseline]:
        leader, runner_up, *_ = sorted(times, key=lambda name: intervals.summarise(times[name]).value)
        summary.leader, summary.runner_up = leader, runner_up
        summary.lead = intervals.speedup(times[runner_up], times[leader], level)
        summary.lead_verdict = intervals.verdict(summary.lead, plan.margin)
        summary.fastest = leader if summary.lead_verdict == "faster" else None
