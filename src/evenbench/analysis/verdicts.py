"""From one comparison's trials to its results and verdicts."""

from __future__ import annotations

from evenbench.analysis.machine_warnings import machine_warnings
from evenbench.analysis.rules import ResultsByName, Rules
from evenbench.analysis.stats import intervals
from evenbench.analysis.stats.pairs import Pair, RoundTimes, fastest_first
from evenbench.analysis.stragglers import ranks_of, straggler_warnings
from evenbench.records.checks import Check
from evenbench.records.plan import Contender, Plan
from evenbench.records.results import Baseline, Result, Summary, Verdict


def judge(plan: Plan, rules: Rules) -> tuple[list[Result], Summary]:
    """Measure, check and rank the contenders. The results come in their order."""
    comparison = rules.comparison
    results = {contender.name: _result_of(rules, contender) for contender in comparison.contenders}
    summary = Summary(
        id=comparison.id,
        title=comparison.title,
        margin=rules.margin(plan.margin),
        mode_reason=_why_not_in_turns(rules),
        warnings=machine_warnings(rules.index),
    )
    working = [contender for contender in comparison.contenders if results[contender.name].status == "ok"]
    if not working:
        return list(results.values()), summary

    baseline = rules.baseline(working)
    first = comparison.contenders[0]
    if baseline is not first:
        why = rules.unfit_baseline if first in working else "did not run to the end"
        summary.warnings.append(f"{first.name} {why}, so {baseline.name} is the baseline.")
    for result in results.values():
        result.baseline = Baseline(contender=baseline.name, site=comparison.site)
    _check(rules, baseline, working, results)

    ranked = [contender for contender in working if results[contender.name].check.status != "different"]
    metric = rules.primary_metric([results[contender.name] for contender in ranked or working])
    for contender in working:
        results[contender.name].primary_metric = metric
    times = {contender.name: rules.round_times(contender, metric) for contender in ranked}
    if baseline in ranked:
        _rank(plan, baseline.name, times, results, summary)
    summary.warnings += rules.add_relative_metrics(baseline, results, times)
    return list(results.values()), summary


def verdict_without_ratio(result: Result, baseline: Result) -> Verdict:
    """Judge two results of which one has no figure. Whoever kept the limits is ahead of whoever did not."""
    only_one_kept_them = {result.reached_target, baseline.reached_target} == {True, False}
    if min(result.rounds, baseline.rounds) < 2 or not only_one_kept_them:
        return "unknown"
    return "faster" if result.reached_target else "slower"


def _result_of(rules: Rules, contender: Contender) -> Result:
    comparison = rules.comparison
    result = Result(
        workload=comparison.workload,
        contender=contender.name,
        site=comparison.site,
        params=contender.params,
        comparison=comparison.id,
        status="skipped",
    )
    failed = rules.index.failure(contender)
    if failed:
        result.reason = failed.failure
        if not failed.unavailable:
            result.status = "failed"
            result.log = failed.log
    elif rules.index.of(contender, "full"):
        _measure(rules, contender, result)
    else:
        result.reason = contender.skip or "not run yet; `evenbench resume` goes on with it"
    rules.add_extras(result, contender)
    return result


def _measure(rules: Rules, contender: Contender, result: Result) -> None:
    in_rounds = rules.trials_in_rounds(contender)
    timing = [] if rules.ranks_whole_runs else in_rounds
    full = in_rounds if rules.ranks_whole_runs and in_rounds else rules.index.of(contender, "full")
    result.status = "ok"
    result.rounds = len(rules.counted_trials(contender) if in_rounds else rules.rounds)
    result.mode = in_rounds[-1].mode if in_rounds else "sequential"
    result.facts = full[0].facts
    result.work = full[0].work
    result.notes = full[0].notes
    rules.fill(result, contender, timing, full)
    result.ranks = ranks_of(timing or full)
    result.warnings += straggler_warnings(result.ranks)
    if fallback := next(filter(None, (trial.eager_fallback for trial in timing + full)), None):
        result.warnings.insert(0, f"torch.compile {fallback}, so its figures include code that ran eagerly.")


def _why_not_in_turns(rules: Rules) -> str | None:
    latest = [trial for contender in rules.active_contenders for trial in rules.trials_in_rounds(contender)[-1:]]
    return "; ".join(dict.fromkeys(trial.mode_reason for trial in latest if trial.mode_reason)) or None


def _check(rules: Rules, baseline: Contender, working: list[Contender], results: ResultsByName) -> None:
    others = [contender for contender in working if contender is not baseline]
    checks = {contender.name: rules.check(baseline, contender, results) for contender in others}
    checks[baseline.name] = rules.own_check(baseline) or _check_of_baseline(list(checks.values()))
    for contender in working:
        results[contender.name].check = rules.flaw(contender) or checks[contender.name]


def _check_of_baseline(others: list[Check]) -> Check:
    """Call the baseline the reference, which means something only once another was compared with it."""
    methods = [check.by for check in others if check.by]
    if not methods:
        return Check(status="unchecked", cause="not-compared", hint="no other contender could be checked against it.")
    strongest = next((method for method in methods if method != "quality"), methods[0])
    return Check(status="same", by=strongest, error=0.0, cause="reference")


def _rank(plan: Plan, baseline: str, times: dict[str, RoundTimes], results: ResultsByName, summary: Summary) -> None:
    is_adaptive = plan.rounds is None
    for name in times:
        result = results[name]
        result.verdict = verdict_without_ratio(result, results[baseline])
        result.speedup = Pair.of(times[baseline], times[name]).speedup(len(times), is_adaptive)
        if result.speedup:
            result.verdict = intervals.verdict(result.speedup, summary.margin)
    results[baseline].verdict = "baseline"

    in_the_race = {name: each for name, each in times.items() if each or results[name].reached_target is not False}
    if len(in_the_race) < 2 or not all(in_the_race.values()):
        return
    leader, runner_up, *_ = fastest_first(in_the_race)
    if lead := Pair.of(times[runner_up], times[leader]).speedup(len(times), is_adaptive):
        summary.leader = leader
        summary.runner_up = runner_up
        summary.lead = lead
        summary.lead_verdict = intervals.verdict(lead, summary.margin)
        summary.fastest = leader if summary.lead_verdict == "faster" else None
