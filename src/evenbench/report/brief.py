"""What a page says under its answer, for a reader who will read no more: how sure, what was checked, what it costs."""

from __future__ import annotations

from collections import Counter, defaultdict

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.records.metrics import METRICS
from evenbench.records.speedups import Speedup
from evenbench.report.sentences import format_ratio
from evenbench.report.view import Report, View
from evenbench.util.units import count_of, format_hourly, format_seconds, format_usd
from evenbench.util.words import join

#: What a contender did, by the method of its check.
SAME = {
    "updates": "made the same updates to the weights as the baseline",
    "outputs": "gave the same outputs as the baseline",
    "quality": "came within the margin of the baseline's quality",
}
#: The first of these that the rows have is their price, with the words that follow it.
PRICES = {
    "cost_per_million_output_tokens_usd": "per million output tokens",
    "cost_per_million_texts_usd": "per million texts",
    "cost_per_billion_tokens_usd": "per billion tokens",
    "cost_per_million_tokens_usd": "per million tokens",
    "cost_per_million_samples_usd": "per million samples",
    "cost_usd": "a run",
}
DIFF_CERTAINTY = {
    "pass": "Decided: every gate below is within its threshold.",
    "fail": "Decided: head failed a gate.",
    "undecided": "Not decided: the interval of a gate below holds both a pass and a failure.",
}
MOST_NAMED = 4


def brief(report: Report) -> list[tuple[str, str]]:
    """Return headings with their texts. A cluster's acceptance has a page of its own for this."""
    analysis = report.analysis
    if not analysis.rankings or any(ranking.has_nodes for ranking in analysis.rankings):
        return []
    return [
        ("How sure it is", _certainty(analysis, report.views[0])),
        ("What was checked", _checks(analysis)),
        ("What it costs", _costs(analysis)),
    ]


def _certainty(analysis: Analysis, view: View) -> str:
    if analysis.diff:
        return DIFF_CERTAINTY.get(analysis.diff.outcome, "The two versions could not be compared.")
    if tuning := analysis.tuning:
        if not tuning.gain or not tuning.confirmed:
            return "No variant has fresh rounds that count, so no gain is claimed."
        found = _range(tuning.confirmed, tuning.baseline, tuning.gain, view.speed_word())
        return f"In fresh rounds after the search, {found}"
    verdicts = Counter(row.result.verdict for row in analysis.rows if row.result.verdict not in (None, "baseline"))
    decided = verdicts.total() - verdicts["unknown"]
    tally = f"Verdicts against the baseline: {decided} of {verdicts.total()} decided."
    if not verdicts:
        rounds = max((row.result.rounds for row in analysis.rows), default=0)
        measured = f" The figures come from {count_of(rounds, 'round')}." if rounds else ""
        return f"Nothing was ranked, so there is no verdict.{measured}"
    if len(analysis.rankings) > 1:
        return f"{tally} A winner is named only where chance can't explain its lead."
    summary = analysis.rankings[0].summary
    if not (summary.lead and summary.leader and summary.runner_up):
        return tally
    measure = "work per dollar" if analysis.rank_by == "cost" else view.speed_word()
    state = "Decided" if summary.lead_verdict in ("faster", "tie") else "Not decided"
    text = f"{state}: {_range(summary.leader, summary.runner_up, summary.lead, measure)}"
    return f"{text} {tally}" if verdicts.total() > 1 else text


def _range(leader: str, rival: str, ratio: Speedup, measure: str) -> str:
    if ratio.low is None or ratio.high is None:
        return f"{leader} and {rival} had too few rounds to say how far chance may have moved their figures."
    level = f", with {100 * ratio.confidence:.4g}% confidence" if ratio.confidence else ""
    times = f"{format_ratio(ratio.low)} to {format_ratio(ratio.high)} times"
    return f"{leader} has {times} the {measure} of {rival}{level}."


def _checks(analysis: Analysis) -> str:
    rows_by_outcome: dict[str, list[ResultRow]] = defaultdict(list)
    for ranking in analysis.rankings:
        is_open = bool(ranking.comparison and ranking.comparison.division == "open")
        for row in ranking.rows:
            is_reference = row.result.verdict == "baseline" or row.result.check.cause == "reference"
            if is_open and row.is_ranked:
                rows_by_outcome["reached the target, with a net and settings of its own"].append(row)
            elif row.result.status != "ok" or not is_reference:
                rows_by_outcome[_outcome(row)].append(row)
    sentences = []
    for outcome, rows in rows_by_outcome.items():
        if len(analysis.rankings) > 1 or len(rows) > MOST_NAMED:
            subject = count_of(len(rows), "result")
        else:
            subject = join([row.label for row in rows])
        sentences.append(f"{subject} {outcome}.")
    return " ".join(sentences) or "Nothing: there was no second contender to compare with."


def _outcome(row: ResultRow) -> str:
    result = row.result
    if result.status != "ok":
        return "failed" if result.status == "failed" else "did not run"
    if result.check.status == "same":
        return SAME.get(result.check.by or "", "did the same work as the baseline")
    if result.check.cause == "target":
        return "did not reach the target, and got no rank"
    if result.check.status == "different":
        return "did other work, and got no rank"
    return "could not be shown to do the same work"


def _costs(analysis: Analysis) -> str:
    if not any(row.price for row in analysis.rows):
        if any(site.price for site in analysis.sites):
            return "The cost of this work is not known."
        return "No price was given. To see dollars, add --price with the machine's cost for an hour."
    recommended = analysis.tuning.recommended if analysis.tuning else None
    prices = [text for ranking in analysis.rankings if (text := price_of_work(ranking, recommended))]
    text = prices[0] if len(prices) == 1 == len(analysis.rankings) else ""
    if len(analysis.rankings) > 1 and prices:
        text = "Each comparison below gives the price of its work."
    hourly = dict.fromkeys(format_hourly(row.price.usd_per_hour) for row in analysis.rows if row.price)
    text += f" An hour costs {join(list(hourly)[:MOST_NAMED])}."
    if billed := sum(site.billed_usd or 0 for site in analysis.sites):
        elapsed = format_seconds(sum(site.elapsed_s for site in analysis.sites if site.billed_usd))
        text += f" Measuring took {elapsed} of machine time, for {format_usd(billed)}."
    return text.strip()


def price_of_work(ranking: Ranking, recommended: str | None = None) -> str | None:
    """Give the leader's price, and that of the baseline or else of the runner-up."""
    summary = ranking.summary
    rows = {row.label: row for row in ranking.ranked}
    names = dict.fromkeys([recommended or summary.leader, next(iter(rows), None), summary.runner_up])
    shown = [rows[name] for name in names if name in rows][:2]
    timed = ranking.metric(shown[0].result.primary_metric or "wall_s") if shown else METRICS["wall_s"]
    is_to_target = "time_to_quality_s" in (timed.name, timed.priced_from)
    for metric, unit in ({"cost_to_quality_usd": "to reach the target"} if is_to_target else PRICES).items():
        if priced := [(row.label, format_usd(dollars)) for row in shown if (dollars := row.value(metric))]:
            name, price = priced[0]
            rival = "".join(f", and {other} {other_price}" for other, other_price in priced[1:])
            return f"{name} costs {price} {unit}{rival}."
    return None
