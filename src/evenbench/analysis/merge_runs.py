"""Rank the rows of several runs together, where they did the same work."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

from evenbench.analysis.best import best_of, lead
from evenbench.analysis.cost import cost_metric
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats import intervals
from evenbench.analysis.verdicts import verdict_without_ratio
from evenbench.records.checks import Check
from evenbench.records.results import RankBy
from evenbench.records.stored import StoredRun

CONTENDER_KEYS = {"use", "command", "packages", "image", "precision", "threads", "options", "env"}
UNPAIRED = "Rows from different sites or runs are unpaired: their intervals are Welch's, widened for drift"
NOT_BY_UPDATES = ", and their work is matched by settings, data hashes and final quality or answers, not by updates."


def work_key(run: StoredRun, ranking: Ranking) -> str:
    """Return a text that is equal only for comparisons whose rows may be ranked together."""
    assert ranking.rules
    if not ranking.ranked:
        return f"{run.path} {ranking.rules.comparison.id}"
    return json.dumps(ranking.rules.work_of(run, ranking.ranked[0]), sort_keys=True)


def merged(rankings: list[Ranking], rank_by: RankBy) -> Ranking:
    """Move the rows of all into the first, check and rank them against its baseline, and name the winners."""
    first, *others = rankings
    assert first.rules
    if others:
        _take_in(first, others)
    if first.ranked and (others or rank_by == "cost"):
        _rank(first, rank_by)
    first.summary.best = best_of(first)
    first.rules.review(first)
    first.summary.fastest = first.summary.best.get("fastest")
    return first


def tell_apart(rankings: list[Ranking]) -> None:
    """Say why comparisons of one title, from different runs, are not ranked together."""
    by_title: dict[str, list[Ranking]] = defaultdict(list)
    for ranking in rankings:
        by_title[ranking.summary.title].append(ranking)
    for first, *others in by_title.values():
        for other in others:
            if other.rules and other.rows[0].site is not first.rows[0].site and other.ranked and first.ranked:
                keys = _differing_keys(first.ranked[0].settings, other.ranked[0].settings)
                what = ", ".join(keys) or other.rules.hidden_difference()
                site = first.rows[0].result.site
                other.summary.warnings.append(f"Not ranked with {site}, from which it differs in: {what}.")


def _take_in(first: Ranking, others: list[Ranking]) -> None:
    assert first.rules
    by_samples: dict[ResultRow, Check] = {}
    for other in others:
        by_samples |= first.rules.check_by_samples(first, other)
    for ranking in (first, *others):
        site = ranking.rows[0].result.site
        ranking.summary.warnings = [f"{site}: {warning}" for warning in ranking.summary.warnings]
        for row in ranking.rows:
            row.label = f"{row.result.contender} on {site}"
    for other in others:
        first.summary.warnings += other.summary.warnings
        for row in other.ranked:
            baseline = first.ranked[0]
            row.result.baseline = baseline.result.baseline
            row.result.why = None  # It was against its own run's baseline.
            row.result.check = by_samples.get(row) or first.rules.check_across_runs(baseline, row)
        first.rows += other.rows

    method = next((result.check.by for result in first.results if result.check.by), None)
    if method and first.ranked and first.ranked[0].result.check.cause == "not-compared":
        first.ranked[0].result.check = Check(status="same", by=method, error=0.0, cause="reference")
    first.summary.warnings += _unlike_namesakes(first)
    if len({row.result.site for row in first.ranked}) > 1:
        is_by_outcome = not by_samples and any(result.check.by for result in first.results[1:])
        first.summary.warnings.append(UNPAIRED + (NOT_BY_UPDATES if is_by_outcome else "."))


def _unlike_namesakes(ranking: Ranking) -> list[str]:
    """Warn where one name on two sites stands for more than one contender on other hardware."""
    first_by_name: dict[str, ResultRow] = {}
    warnings = []
    for row in ranking.ranked:
        first = first_by_name.setdefault(row.result.contender, row)
        if keys := _differing_keys(_definition_of(row), _definition_of(first)):
            warnings.append(f"{row.label} differs from {first.label} in more than its site: {', '.join(keys)}.")
    return warnings


def _definition_of(row: ResultRow) -> dict[str, Any]:
    """Return all that makes it this contender, but for its number of devices, which is its site's hardware."""
    definition = row.contender.model_dump(include=CONTENDER_KEYS) if row.contender else {}
    return definition | row.settings | row.other_settings | {"devices": None}


def _differing_keys(ours: dict[str, Any], theirs: dict[str, Any]) -> list[str]:
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]


def _rank(ranking: Ranking, rank_by: RankBy) -> None:
    ranked = ranking.ranked
    summary = ranking.summary
    baseline = next((row for row in ranked if row.result.verdict == "baseline"), ranked[0])
    for row in ranking.rows:
        result = row.result
        result.verdict = result.speedup = None
        if row.is_ranked:
            result.verdict = verdict_without_ratio(result, baseline.result)
            if row.scores(rank_by) and baseline.scores(rank_by):
                result.speedup = row.speedup_over(baseline, rank_by, len(ranked))
            if result.speedup:
                result.verdict = intervals.verdict(result.speedup, summary.margin)
        if rank_by == "cost" and result.primary_metric:
            result.primary_metric = cost_metric(result.primary_metric, result.metrics)
    baseline.result.verdict = "baseline"
    summary.leader = summary.runner_up = summary.lead = summary.lead_verdict = None
    if found := lead(ranked, rank_by):
        leader, runner_up, summary.lead = found
        summary.leader = leader.label
        summary.runner_up = runner_up.label
        summary.lead_verdict = intervals.verdict(summary.lead, summary.margin)
