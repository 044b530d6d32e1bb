"""Compare rows with a study's expectations, and each node with the rest."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats import intervals, welch
from evenbench.errors import suggest
from evenbench.records.acceptance import Acceptance, Expectation, Judgement, Outcome
from evenbench.records.results import Metric

#: The variance of a median, in those of a mean.
MEDIAN = math.pi / 2
#: A node with less of the rest's speed does not pass, even if it is not shown to be slower.
SUSPECT = 0.9
WORST_FIRST: tuple[Outcome, ...] = ("fail", "unknown", "pass")
INTERVAL = {"value", "low", "high"}


def acceptance_of(rankings: list[Ranking], expectations: list[Expectation]) -> Acceptance | None:
    judgements = list(_judge_nodes(rankings))
    for expected in expectations:
        judgements += _judge_expectation(rankings, expected)
    if not judgements:
        return None
    nodes = {row.result.site: row.node for ranking in rankings for row in ranking.rows if row.node}
    slow_nodes: set[str] = set()
    failed_nodes: set[str] = set()
    for judgement in judgements:
        if judgement.outcome == "fail" and not judgement.expected and judgement.site in nodes:
            (slow_nodes if judgement.verdict else failed_nodes).add(nodes[judgement.site])
    return Acceptance(
        outcome=min((judgement.outcome for judgement in judgements), key=WORST_FIRST.index),
        slow_nodes=sorted(slow_nodes),
        failed_nodes=sorted(failed_nodes),
        judgements=judgements,
    )


def _judge_nodes(rankings: list[Ranking]) -> Iterator[Judgement]:
    groups: dict[tuple[str, str, str | None], list[ResultRow]] = defaultdict(list)
    for ranking in rankings:
        for row in ranking.rows:
            if row.site and row.site.cluster and not (row.contender and row.contender.skip):
                groups[ranking.summary.id, row.result.contender, row.site.cluster].append(row)
    level = intervals.confidence(1 + sum(len(group) - 1 for group in groups.values()), adaptive=False)
    for group in groups.values():
        timed = [row for row in group if row.is_ranked and row.times]
        for row in group:
            others = [other.times for other in timed if other is not row]
            if row.result.status == "skipped":
                yield _judgement(row, "unknown", reason=row.result.reason)
            elif not row.is_ranked:
                yield _judgement(row, "fail", reason=_trouble(row))
            elif stragglers := [rank.name for rank in row.result.ranks if rank.verdict == "slower"]:
                yield _judgement(row, "fail", verdict="slower", reason=f"it is held up by {', '.join(stragglers)}")
            elif row.node and (not others or row not in timed):
                yield _judgement(row, "unknown", reason="there is no other node's time to hold it against")
            elif row.node:
                yield _against_the_rest(row, others, level)


def _against_the_rest(row: ResultRow, others: list[list[float]], level: float) -> Judgement:
    """Compare a node with the median of the others.

    The probe of the machine's speed widens nothing here: a slow machine is what is looked for.
    """
    rounds = sorted(map(len, others))[len(others) // 2]
    rest = [statistics.median(times[number] for times in others if len(times) >= rounds) for number in range(rounds)]
    drift = welch.DRIFT * math.sqrt((1 + min(1, MEDIAN / len(others))) / 2)
    ratio = welch.speedup(rest, row.times, level, drift=drift)
    verdict = intervals.verdict(ratio, row.run.manifest.plan.margin if row.run else 0)
    figures = ratio.model_dump(include=INTERVAL)
    if ratio.low is None:
        return _judgement(row, "unknown", reason="one round gives no interval", **figures)
    if verdict == "unknown" and ratio.value < SUSPECT:
        reason = f"it has {ratio.value:.0%} of the rest's speed, but scatters too much to be sure. Run more rounds"
        return _judgement(row, "unknown", verdict=verdict, reason=reason, **figures)
    return _judgement(row, "fail" if verdict == "slower" else "pass", verdict=verdict, **figures)


def _judge_expectation(rankings: list[Ranking], expected: Expectation) -> Iterator[Judgement]:
    rows: list[ResultRow] = []
    for ranking in rankings:
        meant = [row for row in ranking.rows if _is_meant(row, expected)]
        # Without a workload's name, it is for those that have such a figure.
        if expected.workload or _may_have(meant, expected.metric):
            rows += meant
    if not rows:
        known = {name for ranking in rankings for result in ranking.results for name in result.metrics}
        advice = "" if expected.metric in known or not known else f" {suggest(expected.metric, known)}"
        reason = f"no row that it is for has it.{advice}".rstrip(".")
        yield Judgement(outcome="unknown", expected=expected, reason=reason)
    for row in rows:
        if not row.is_ranked:
            if not (row.site and row.site.cluster):  # Or the judgement of its node says so already.
                outcome: Outcome = "unknown" if row.result.status == "skipped" else "fail"
                yield _judgement(row, outcome, expected=expected, reason=_trouble(row))
        elif metric := row.result.metrics.get(expected.metric):
            yield _against_the_limits(row, metric, expected)
        else:
            yield _judgement(row, "unknown", expected=expected, reason="it has no such figure")


def _against_the_limits(row: ResultRow, metric: Metric, expected: Expectation) -> Judgement:
    low = metric.value if metric.low is None else metric.low
    high = metric.value if metric.high is None else metric.high
    least = -math.inf if expected.at_least is None else expected.at_least
    most = math.inf if expected.at_most is None else expected.at_most
    outcome: Outcome = "unknown"
    if high < least or low > most:
        outcome = "fail"
    elif least <= low and high <= most:
        outcome = "pass"
    reason = None
    if metric.low is None:
        reason = "from one round, with no interval"
    elif outcome == "unknown":
        reason = "its interval holds the limit"
    return _judgement(row, outcome, expected=expected, reason=reason, **metric.model_dump(include=INTERVAL))


def _may_have(rows: list[ResultRow], metric: str) -> bool:
    ranked = [row for row in rows if row.is_ranked]
    return not ranked or any(metric in row.result.metrics for row in ranked)


def _is_meant(row: ResultRow, expected: Expectation) -> bool:
    result = row.result
    spans_nodes = not row.node and bool(row.contender and row.contender.nodes > 1)
    return (
        not (row.contender and row.contender.skip)
        and expected.workload in (None, result.workload)
        and expected.contender in (None, result.contender, result.contender.partition("[")[0])
        and expected.across_nodes in (None, spans_nodes)
        and all(result.params.get(key) == value for key, value in expected.params.items())
    )


def _trouble(row: ResultRow) -> str:
    result = row.result
    if result.status == "skipped":
        return str(result.reason)
    return f"it {result.reason}" if result.status == "failed" else f"it did other work: {result.check.hint}"


def _judgement(row: ResultRow, outcome: Outcome, **fields: object) -> Judgement:
    names = row.result.model_dump(include={"comparison", "contender", "site"})
    return Judgement.model_validate({"outcome": outcome, **names, **fields})
