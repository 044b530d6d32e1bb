"""Put a ranking's outcome into words, claiming no more than its verdicts do."""

from __future__ import annotations

import math
from collections import Counter, defaultdict

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.records.metrics import quantity_of
from evenbench.records.results import RankBy, Result, Speedup
from evenbench.records.stored import StoredRun
from evenbench.report.view import View
from evenbench.util.files import shell_path
from evenbench.util.units import count_of, format_bytes, format_seconds, format_usd
from evenbench.util.words import join

TITLE_OF_WINNER = {"time": "fastest", "cost": "cheapest"}
#: The causes of `different` that don't depend on the baseline.
OWN_FAULTS = {"recovery": "did not recover rightly", "target": "was not shown to reach the target"}
#: An interval that reaches this factor on both sides of 1 tells a reader nothing.
USELESS_FACTOR = 10


def format_speedup(ratio: Speedup) -> str:
    value = f"{format_ratio(ratio.value)}×"
    if ratio.low is None or ratio.high is None:
        return value
    if ratio.low < 1 / USELESS_FACTOR and ratio.high > USELESS_FACTOR:
        return f"{value} (too few rounds)"
    return f"{value} ({format_ratio(ratio.low)}–{format_ratio(ratio.high)})"


def naming_run(advice: str, run: StoredRun) -> str:
    """Put the run's folder in place of RUN, which a page that is handed on keeps."""
    return advice.replace(" resume RUN ", f" resume {shell_path(run.known_as)} ")


def headline(view: View, rank_by: RankBy) -> str:
    """Say in one sentence who is the best at what."""
    ranking = view.ranking
    summary = ranking.summary
    ranked = ranking.ranked
    if lone := view.lone_outcome():
        return lone
    if ranking.has_nodes:
        return f"{len(ranked)} of {count_of(len(ranking.rows), 'row')} finished, each on a node of its own."
    if not ranked:
        has_missed = any(result.check.cause == "target" for result in ranking.results)
        return "No contender reached the target." if has_missed else "No contender ran to its end."
    if len(ranked) == 1:
        return f"Only {ranked[0].label} can be ranked, so there is no winner."

    titles_won: dict[str, list[str]] = defaultdict(list)
    for title, name in summary.best.items():
        titles_won[name].append(title)
    clauses = [f"{name} is the {join(titles)}" for name, titles in titles_won.items()]
    wanted = TITLE_OF_WINNER[rank_by]
    if summary.lead_verdict == "tie":
        clauses.insert(0, f"{summary.leader} and {summary.runner_up} tie for the {wanted}")
    elif wanted not in summary.best:
        clauses.insert(0, f"The data can't tell which is the {wanted}")
    if missed := [row.label for row in ranked if row.label in titles_won and row.result.reached_target is False]:
        clauses.append(f"{join(missed)} never {view.goal}")
    return "; ".join(clauses) + (", but not all were shown to do the same work." if _has_unchecked(ranking) else ".")


def overall(analysis: Analysis) -> str:
    """Say in one sentence who won several comparisons."""
    title = TITLE_OF_WINNER[analysis.rank_by]
    rankings = analysis.rankings
    winners = [row for ranking in rankings for row in ranking.ranked if row.label == ranking.summary.best.get(title)]
    wins = Counter(ranking.summary.best[title] for ranking in rankings if title in ranking.summary.best)
    if not wins:
        return f"The data shows no {title} contender in {count_of(len(rankings), 'comparison')}."
    (name, count), *others = wins.most_common(3)
    text = f"{name} is the {title} in {count} of {len(rankings)} comparisons"
    text += "".join(f", {other} in {number}" for other, number in others)
    text += ", but not all were shown to do the same work." if any(map(_has_unchecked, rankings)) else "."
    if missed := [row.label for row in winners if row.result.reached_target is False]:
        text += f" But {missed[0]} never reached the target in some."
    return text


def answer(view: View, rank_by: RankBy) -> str | None:
    """Compare the leader with the runner-up."""
    ranking = view.ranking
    summary = ranking.summary
    if ranking.has_nodes:
        return None
    if summary.lead is None:
        return view.lone_outcome()
    title = TITLE_OF_WINNER[rank_by]
    lead = format_speedup(summary.lead)
    if summary.lead_verdict == "faster":
        measure = "work per dollar" if rank_by == "cost" else view.speed_word()
        text = f"{summary.leader} is the {title}: {lead} the {measure} of {summary.runner_up}, the runner-up."
    elif summary.lead_verdict == "tie":
        text = f"{summary.leader} and {summary.runner_up} tie for the {title}, within ±{100 * summary.margin:g}%."
    else:
        rounds = count_of(max(result.rounds for result in ranking.results), "round")
        text = f"{rounds} can't tell {summary.leader} from {summary.runner_up}: {lead}."
        if not summary.lead.paired:
            text += " Running both in one study may."
    text += _more_budget(ranking) + _on_steady_steps(ranking) + _break_even(ranking, rank_by)
    text += _sooner_to_target(ranking, rank_by)
    text += "".join(_missed(row) for row in ranking.ranked if row.label == summary.leader)
    if _has_unchecked(ranking):
        text += " Not all were shown to do the same work."
    return text


def recommendations(view: View) -> list[str]:
    """Say what to choose for each aim that has a clear winner."""
    ranking = view.ranking
    rows = {row.label: row for row in ranking.rows}
    advice = []
    for title, name in ranking.summary.best.items():
        row = rows[name]
        if title == "fastest":
            advice.append(f"For speed, choose {name}: {_case_for(view, row, 'time')}")
        elif title == "cheapest":
            advice.append(f"For cost, choose {name}: {_case_for(view, row, 'cost')}")
        elif title == "leanest":
            peak = format_bytes(row.value("peak_memory_bytes") or 0)
            advice.append(f"For memory, choose {name}: {peak} at its peak.")
        elif title == "most accurate":
            quality = row.value(ranking.quality_metric)
            advice.append(f"For quality, choose {name}: {_quality_name(ranking)} {quality:.4g}.")
        elif setup := row.result.setup:
            size = format_bytes(setup.disk_bytes or 0)
            advice.append(f"For ease, choose {name}: {size} in {count_of(setup.packages or 0, 'package')}.")
    return advice


def method(view: View, rank_by: RankBy) -> str | None:
    """Say how the figures were had."""
    ranking = view.ranking
    timed = [result for result in ranking.results if result.status == "ok" and result.rounds]
    if not timed:
        return None
    text = _rounds(ranking, timed)
    levels = sorted({result.speedup.confidence for result in timed if result.speedup and result.speedup.confidence})
    if levels and len(ranking.ranked) > 1:
        measure = ranking.metric(_timed_metric(ranking, timed[0])).phrase
        basis = f"Ratios are of dollars, from {measure}" if rank_by == "cost" else f"Speed-ups are on {measure}"
        text += f" {basis}, with {join([f'{100 * level:.4g}%' for level in levels])} intervals."
    return view.method(text + _coverage(ranking, timed))


def evidence(view: View) -> list[str]:
    """Say what each `same` covered, once for all the contenders that share it."""
    groups: dict[tuple[str, str, float, str | None], list[ResultRow]] = defaultdict(list)
    for row in view.ranking.rows:
        check = row.result.check
        if check.status == "same" and check.covered and check.by:
            groups[check.by, check.covered, check.tolerance or 0, check.agreement].append(row)
    lines = []
    for rows in groups.values():
        worst_error = max(row.result.check.error or 0 for row in rows)
        lines.append(view.evidence(", ".join(row.label for row in rows), rows[0].result.check, worst_error))
    return lines


def problems(ranking: Ranking) -> list[tuple[str, str]]:
    """Return a kind and a text for everything that needs saying."""
    found = []
    unchecked: dict[str, list[str]] = defaultdict(list)
    for row in ranking.rows:
        result = row.result
        if result.status == "failed" and not result.log:
            continue  # Its site failed, which is said once for all.
        if result.status == "failed":
            found.append(("failed", f"{row.label} failed: it {result.reason}"))
            if largest := row.value("largest_batch_size"):
                found.append(("warning", f"{row.label}: a batch of {largest:,.0f} fits."))
        elif result.status == "skipped":
            found.append(("skipped", f"{row.label} was skipped: {result.reason}."))
        elif result.check.status == "different" and result.baseline:
            baseline = result.baseline.contender
            if row.label != result.contender:
                baseline += f" on {result.baseline.site}"
            fault = OWN_FAULTS.get(result.check.cause or "", f"does different work from {baseline}")
            found.append(("different", f"{row.label} is not ranked: it {fault}.\n  {result.check.hint}"))
        elif result.check.status == "unchecked" and result.check.hint and result.verdict != "baseline":
            unchecked[result.check.hint].append(row.label)
        found += [("warning", f"{row.label}: {warning}") for warning in result.warnings]
    found += [("unchecked", f"Unchecked, {', '.join(names)}: {hint}") for hint, names in unchecked.items()]
    return found + [("warning", text) for text in ranking.summary.warnings]


def overall_warnings(analysis: Analysis) -> list[str]:
    warnings = []
    for run in analysis.runs:
        if run.trouble or not run.complete:
            name = run.site if run.whole else run.path.name
            cause = f": {run.trouble}" if run.trouble else ""
            warnings.append(f"{name} is not finished{cause}. `evenbench resume` goes on with it.")
    return warnings + analysis.warnings


def _more_budget(ranking: Ranking) -> str:
    needs_s = ranking.summary.needs_s
    sites = {row.site.name for row in ranking.rows if row.site}
    if not needs_s or len(sites) != 1 or ranking.has_nodes:
        return ""
    # Rounded up to one that can be typed.
    time = f"{10 * math.ceil(needs_s / 10)}s" if needs_s <= 110 else f"{math.ceil(needs_s / 60)}m"
    run = ranking.rows[0].run
    if run and run.manifest.plan.diff:  # Its gates say what they need.
        return ""
    if run and (run.whole or run.manifest.machines):
        return "" if run.manifest.machines else f" The open verdicts need about {time} more --budget."
    return f" The open verdicts need about {time} more: evenbench resume RUN --budget {time}."


def _on_steady_steps(ranking: Ranking) -> str:
    """Give the steady step times too, where the verdicts are on all steps."""
    rows = [row for row in ranking.ranked if row.label in (ranking.summary.leader, ranking.summary.runner_up)]
    if not rows or not all(row.value("mean_step_s") for row in rows):
        return ""
    steady = join([f"{row.label} {format_seconds(row.value('step_s') or 0)}" for row in rows])
    return f" That is over all steps, with their rare or late costs. A steady step takes {steady}."


def _break_even(ranking: Ranking, rank_by: RankBy) -> str:
    found = ranking.summary.break_even
    if not found or rank_by == "cost":
        return ""
    this_job = f"; this one has {found.job_steps:,}" if found.job_steps else ""
    job = f"a job of under {found.steps:,} steps"
    return f" With start-up and compilation, {found.contender} finishes {job} sooner{this_job}."


def _coverage(ranking: Ranking, timed: list[Result]) -> str:
    """Say how many turns were left out, and how much of the job the rounds timed."""
    text = ""
    if disturbed := sum(result.disturbed_turns for result in timed):
        text += f" {disturbed:,} of {sum(result.turns for result in timed):,} turns were disturbed, and left out."
    reached = [row.result.last_timed_step for row in ranking.ranked if row.result.last_timed_step]
    job_steps = [trial.loop.steps for row in ranking.ranked for trial in row.finished[:1] if trial.loop]
    # A script that ends by `break` may have one step fewer than were counted.
    if len(reached) > 1 and job_steps and min(reached) < min(job_steps) - 1:
        text += (
            f" Rounds timed {min(reached):,} of {min(job_steps):,} steps; the rest was seen only in the full trials."
        )
    return text


def _timed_metric(ranking: Ranking, result: Result) -> str:
    """Name what its rounds timed, also where it is ranked on the cost of that."""
    spec = ranking.metric(result.primary_metric or "wall_s")
    return spec.priced_from or spec.name


def _case_for(view: View, row: ResultRow, aim: RankBy) -> str:
    """Give the figure that makes a row the fastest or the cheapest."""
    if achievement := view.achievement(row):
        return f"it {achievement}."
    timed = _timed_metric(view.ranking, row.result)
    if timed == "time_to_quality_s":
        seconds = format_seconds(row.value("time_to_quality_s") or 0)
        dollars = format_usd(row.value("cost_to_quality_usd") or 0)
        return f"{dollars if aim == 'cost' else seconds} to an {_quality_name(view.ranking)} of {row.result.target:g}."
    step_s = row.value(timed) if quantity_of(timed) == "step_s" else None
    per_million = row.value("cost_per_million_samples_usd")
    if aim == "time" and step_s:
        fact = f"{format_seconds(step_s)} a step"
    elif aim == "time":
        fact = f"{format_seconds(row.value('wall_s') or 0)} a run"
    elif per_million:
        fact = f"{format_usd(per_million)} per million samples"
    else:
        fact = f"{format_usd(row.value('cost_usd') or 0)} a run"
    return f"{fact}.{_missed(row)}"


def _rounds(ranking: Ranking, timed: list[Result]) -> str:
    if ranking.has_nodes:
        fewest = min(result.rounds for result in timed)
        most = max(result.rounds for result in timed)
        return f"{count_of(most, 'round') if fewest == most else f'{fewest}–{most} rounds'} on each node."
    by_site = {}
    for site in dict.fromkeys(result.site for result in timed):
        results = [result for result in timed if result.site == site]
        fewest = min(result.rounds for result in results)
        most = max(result.rounds for result in results)
        text = count_of(most, "round") if fewest == most else f"{fewest}–{most} rounds"
        if len(ranking.rows) > 1:
            alone = [result.contender for result in results if result.mode != "turns"]
            if len(alone) == len(results):
                text += ", one trial after another"
            else:
                text += f", in turns but for {join(alone)}" if alone else ", in turns"
            if alone and ranking.summary.mode_reason and site == timed[0].site:
                text += f" ({ranking.summary.mode_reason})"
        by_site[site] = f"{text}."
    return " ".join(f"{site}: {text}" if len(by_site) > 1 else text for site, text in by_site.items())


def _has_unchecked(ranking: Ranking) -> bool:
    return any(row.result.check.status == "unchecked" for row in ranking.ranked)


def _quality_name(ranking: Ranking) -> str:
    return ranking.quality_metric.replace("_", " ")


def _missed(row: ResultRow) -> str:
    return f" But {row.label} never reached the target." if row.result.reached_target is False else ""


def _sooner_to_target(ranking: Ranking, rank_by: RankBy) -> str:
    """Say so where another reached the target sooner. Verdicts are on steady steps, and a short job may differ."""
    spec = ranking.metric("cost_to_quality_usd" if rank_by == "cost" else "time_to_quality_s")
    spent = {row.label: value for row in ranking.ranked if (value := row.value(spec.name))}
    by_leader = spent.get(ranking.summary.leader or "")
    if not by_leader or ranking.summary.lead_verdict != "faster":
        return ""
    first = min(spent, key=spent.__getitem__)
    if by_leader < 1.1 * spent[first]:
        return ""
    figures = f"{spec.show(spent[first])} against {spec.show(by_leader)}"
    sooner = f"{first} took less to reach the target ({figures}), which more full_rounds can confirm"
    return f" The verdict is per step: {sooner}."


def format_ratio(value: float) -> str:
    if 0.095 <= value < 100:
        return f"{value:.2f}"
    return f"{value:.0f}" if 100 <= value < 1e5 else f"{value:.2g}"
