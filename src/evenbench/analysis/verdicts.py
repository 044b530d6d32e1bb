"""From one comparison's records to its rows and verdicts."""

from __future__ import annotations

from evenbench.analysis import cautions
from evenbench.analysis.batches import largest_batch
from evenbench.analysis.scaling import add_scaling
from evenbench.analysis.shapes import Stepped, shape_of
from evenbench.analysis.stats import intervals
from evenbench.analysis.stragglers import ranks_of
from evenbench.records.checks import Check, CheckRound
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender, Plan
from evenbench.records.results import Baseline, Result, Summary, Verdict
from evenbench.records.trials import Trial


def judge(plan: Plan, ledger: TrialIndex, updates: CheckRound | None) -> tuple[list[Result], Summary]:
    comparison, rounds, shape = ledger.comparison, ledger.rounds(), shape_of(ledger, updates)
    rows = {one.name: _row(shape, one, rounds) for one in comparison.contenders}
    summary = Summary(
        id=comparison.id,
        title=comparison.title,
        margin=shape.margin(plan.margin),
        mode_reason=ledger.last_timing.mode_reason if ledger.last_timing else None,
        warnings=cautions.about_machine(ledger),
    )
    if working := [one for one in comparison.contenders if rows[one.name].status == "ok"]:
        baseline, first = shape.baseline(working), comparison.contenders[0]
        if baseline is not first:
            flaw = "missed the target" if comparison.division == "open" else "did not do the whole work"
            why = flaw if first in working else "did not run to the end"
            summary.warnings.append(f"{first.name} {why}, so {baseline.name} is the baseline.")
        _check(shape, baseline, working, rows)
        for row in rows.values():
            row.baseline = Baseline(contender=baseline.name, site=comparison.site)
        ranked = [one for one in working if rows[one.name].check.status != "different"]
        metric = shape.primary_metric([rows[one.name] for one in ranked or working])
        for one in working:
            rows[one.name].primary_metric = metric
        times = {one.name: shape.times(one, [each[one.name] for each in rounds], metric) for one in ranked}
        if baseline in ranked:
            _rank(plan, baseline.name, times, rows, summary)
        if comparison.shape == "stepped" and not ledger.is_batch:
            summary.warnings += add_scaling(ranked, rows, times)
    return list(rows.values()), summary


def is_settled(rows: list[Result], summary: Summary) -> bool:
    return "unknown" not in (summary.lead_verdict, *(row.verdict for row in rows))


def verdict_without_ratio(row: Result, baseline: Result) -> Verdict:
    """A server that keeps its limits at no rate has no figure, and is still behind one that has."""
    if min(row.rounds, baseline.rounds) < 2 or {row.reached_target, baseline.reached_target} != {True, False}:
        return "unknown"
    return "faster" if row.reached_target else "slower"


def _row(shape: Stepped, contender: Contender, rounds: list[dict[str, Trial]]) -> Result:
    ledger, comparison = shape.ledger, shape.comparison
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
        if ledger.is_batch and rounds and contender.name in rounds[0]:
            full = [trials[contender.name] for trials in rounds]
        row.status, row.rounds, row.mode = "ok", len(rounds), ledger.mode
        row.facts, row.work, row.notes = full[0].facts, full[0].work, full[0].notes
        shape.fill(row, contender, timing, full)
        row.ranks = ranks_of(timing or full)
        row.warnings += (
            f"{rank.name} is a straggler: its own work takes {1 / rank.speedup.value - 1:.0%} longer than the others'."
            for rank in row.ranks
            if rank.verdict == "slower" and rank.speedup
        )
    for trial in ledger.of(contender, "profile", "batch"):
        row.profile, row.notes = row.profile or trial.profile, [*row.notes, *trial.notes]
    if largest := largest_batch(contender, ledger):
        row.metrics["largest_batch_size"] = largest
    return row


def _check(shape: Stepped, baseline: Contender, working: list[Contender], rows: dict[str, Result]) -> None:
    checks = {one.name: shape.check(baseline, one, rows) for one in working if one is not baseline}
    # The baseline is the standard, which means something only once another was held against it.
    methods = [check.by for check in checks.values() if check.by]
    alone = Check(status="unchecked", cause="not-compared", hint="no other contender could be checked against it.")
    by = next((by for by in methods if by != "quality"), next(iter(methods), None))
    checks[baseline.name] = Check(status="same", by=by, error=0.0, cause="reference") if by else alone
    for one in working:
        rows[one.name].check = shape.flaw(one) or checks[one.name]


def _rank(plan: Plan, baseline: str, times: dict[str, list[float]], rows: dict[str, Result], summary: Summary) -> None:
    level = intervals.confidence(len(times), adaptive=plan.rounds is None)
    for name, own in times.items():
        row = rows[name]
        row.verdict = verdict_without_ratio(row, rows[baseline])
        if own and times[baseline]:
            row.speedup = intervals.speedup(times[baseline], own, level)
            row.verdict = intervals.verdict(row.speedup, summary.margin)
    rows[baseline].verdict = "baseline"
    running = {name: own for name, own in times.items() if own or rows[name].reached_target is not False}
    if len(running) > 1 and all(running.values()):
        leader, runner_up, *_ = sorted(running, key=lambda name: intervals.summarise(times[name]).value)
        summary.leader, summary.runner_up = leader, runner_up
        summary.lead = intervals.speedup(times[runner_up], times[leader], level)
        summary.lead_verdict = intervals.verdict(summary.lead, summary.margin)
        summary.fastest = leader if summary.lead_verdict == "faster" else None
