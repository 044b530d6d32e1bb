"""Holds rows against a study's expectations, and each node against the rest."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.stats import intervals, welch
from evenbench.errors import suggest
from evenbench.records.acceptance import Acceptance, Expectation, Judgement, Outcome

#: The variance of a median, in those of a mean.
MEDIAN = math.pi / 2
#: A node with less of the rest's speed does not pass, even if it is not shown to be slower.
SUSPECT = 0.9


def acceptance_of(sections: list[ComparisonResult], expectations: list[Expectation]) -> Acceptance | None:
    judgements = [*_nodes(sections), *(one for expected in expectations for one in _expected(sections, expected))]
    if not judgements:
        return None
    outcomes = {one.outcome for one in judgements}
    nodes = {entry.row.site: entry.node for section in sections for entry in section.entries if entry.node}
    flawed = [one for one in judgements if one.outcome == "fail" and not one.expected and one.site in nodes]
    return Acceptance(
        outcome="fail" if "fail" in outcomes else "unknown" if "unknown" in outcomes else "pass",
        slow_nodes=sorted({nodes[one.site or ""] for one in flawed if one.verdict}),
        failed_nodes=sorted({nodes[one.site or ""] for one in flawed if not one.verdict}),
        judgements=judgements,
    )


def _nodes(sections: list[ComparisonResult]) -> Iterator[Judgement]:
    groups: dict[tuple[str, str, str | None], list[ResultRow]] = defaultdict(list)
    for section in sections:
        for entry in section.entries:
            if entry.site and entry.site.cluster and not (entry.contender and entry.contender.skip):
                groups[section.summary.id, entry.row.contender, entry.site.cluster].append(entry)
    level = intervals.confidence(1 + sum(len(group) - 1 for group in groups.values()), adaptive=False)
    for group in groups.values():
        timed = [entry for entry in group if entry.is_ranked and entry.times]
        for entry in group:
            others = [other.times for other in timed if other is not entry]
            if entry.row.status == "skipped":
                yield _about(entry, "unknown", reason=entry.row.reason)
            elif not entry.is_ranked:
                yield _about(entry, "fail", reason=_trouble(entry))
            elif stragglers := [rank.name for rank in entry.row.ranks if rank.verdict == "slower"]:
                yield _about(entry, "fail", verdict="slower", reason=f"it is held up by {', '.join(stragglers)}")
            elif entry.node and (not others or entry not in timed):
                yield _about(entry, "unknown", reason="there is no other node's time to hold it against")
            elif entry.node:
                yield _against_the_rest(entry, others, level)


def _against_the_rest(entry: ResultRow, others: list[list[float]], level: float) -> Judgement:
    """The probe of the machine's speed widens nothing here: a slow machine is what is looked for."""
    rounds = sorted(map(len, others))[len(others) // 2]
    rest = [statistics.median(times[n] for times in others if len(times) >= rounds) for n in range(rounds)]
    drift = welch.DRIFT * math.sqrt((1 + min(1, MEDIAN / len(others))) / 2)
    ratio = welch.speedup(rest, entry.times, level, drift=drift)
    verdict = intervals.verdict(ratio, entry.run.manifest.plan.margin if entry.run else 0)
    figures = ratio.model_dump(include={"value", "low", "high"})
    if ratio.low is None:
        return _about(entry, "unknown", reason="one round gives no interval", **figures)
    if verdict == "unknown" and ratio.value < SUSPECT:
        reason = f"it has {ratio.value:.0%} of the rest's speed, but scatters too much to be sure. Run more rounds"
        return _about(entry, "unknown", verdict=verdict, reason=reason, **figures)
    return _about(entry, "fail" if verdict == "slower" else "pass", verdict=verdict, **figures)


def _expected(sections: list[ComparisonResult], expected: Expectation) -> Iterator[Judgement]:
    groups = [[entry for entry in section.entries if _is_meant(entry, expected)] for section in sections]
    # Without a workload's name, it is for those that have such a figure.
    groups = [own for own in groups if own and (expected.workload or _may_have(own, expected.metric))]
    if not groups:
        known = {name for section in sections for row in section.rows for name in row.metrics}
        advice = "" if expected.metric in known or not known else f" {suggest(expected.metric, known)}"
        yield Judgement(
            outcome="unknown", expected=expected, reason=f"no row that it is for has it.{advice}".rstrip(".")
        )
    for entry in (entry for own in groups for entry in own):
        if not entry.is_ranked:
            if not (entry.site and entry.site.cluster):  # Or that is said already.
                yield _about(
                    entry,
                    "fail" if entry.row.status != "skipped" else "unknown",
                    expected=expected,
                    reason=_trouble(entry),
                )
        elif not (metric := entry.row.metrics.get(expected.metric)):
            yield _about(entry, "unknown", expected=expected, reason="it has no such figure")
        else:
            low, high = (metric.value if bound is None else bound for bound in (metric.low, metric.high))
            least = -math.inf if expected.at_least is None else expected.at_least
            most = math.inf if expected.at_most is None else expected.at_most
            outcome: Outcome = "pass" if least <= low and high <= most else "unknown"
            outcome = "fail" if high < least or low > most else outcome
            reason = "its interval holds the limit" if outcome == "unknown" else None
            reason = "from one round, with no interval" if metric.low is None else reason
            yield _about(
                entry, outcome, expected=expected, reason=reason, **metric.model_dump(include={"value", "low", "high"})
            )


def _may_have(entries: list[ResultRow], metric: str) -> bool:
    ranked = [entry for entry in entries if entry.is_ranked]
    return not ranked or any(metric in entry.row.metrics for entry in ranked)


def _is_meant(entry: ResultRow, expected: Expectation) -> bool:
    row, spans = entry.row, not entry.node and bool(entry.contender and entry.contender.nodes > 1)
    return (
        not (entry.contender and entry.contender.skip)
        and expected.workload in (None, row.workload)
        and expected.contender in (None, row.contender, row.contender.partition("[")[0])
        and expected.across_nodes in (None, spans)
        and all(row.params.get(key) == value for key, value in expected.params.items())
    )


def _trouble(entry: ResultRow) -> str:
    if entry.row.status == "skipped":
        return str(entry.row.reason)
    return f"it {entry.row.reason}" if entry.row.status == "failed" else f"it did other work: {entry.row.check.hint}"


def _about(entry: ResultRow, outcome: Outcome, **fields: object) -> Judgement:
    names = entry.row.model_dump(include={"comparison", "contender", "site"})
    return Judgement.model_validate({"outcome": outcome, **names, **fields})
