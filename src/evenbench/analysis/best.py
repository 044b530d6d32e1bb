"""Who is the best at what, where the data shows it."""

from __future__ import annotations

import statistics

from evenbench.analysis.quality import directions_of, qualities_of
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats import intervals, welch
from evenbench.analysis.stats.pairs import fastest_first
from evenbench.records.results import RankBy, Speedup

#: Less is within what allocators and page caches vary by.
LEAST_MEMORY_BYTES = 10**7
#: Efforts this close count as equal.
EFFORT_MARGIN = 1.1


def lead(ranked: list[ResultRow], rank_by: RankBy) -> tuple[ResultRow, ResultRow, Speedup] | None:
    """Return the leader, the runner-up, and the leader's speed-up over the runner-up."""
    in_the_race = [row for row in ranked if not row.missed_the_limits]
    if len(in_the_race) < 2 or not all(row.scores(rank_by) for row in in_the_race):
        return None
    if all(row.site is in_the_race[0].site for row in in_the_race):
        by_label = {row.label: row for row in in_the_race}
        order = [by_label[label] for label in fastest_first({row.label: row.scores(rank_by) for row in in_the_race})]
    else:
        order = sorted(in_the_race, key=lambda row: statistics.geometric_mean(row.scores(rank_by).values))
    leader, runner_up, *_ = order
    speedup = leader.speedup_over(runner_up, rank_by, len(ranked))
    return (leader, runner_up, speedup) if speedup else None


def best_of(ranking: Ranking) -> dict[str, str]:
    """Return the label of the winner of each title that has one."""
    ranked = ranking.ranked
    if len(ranked) < 2:
        return {}
    margin = ranking.summary.margin
    winners = {
        "fastest": _winner(ranked, "time", margin),
        "cheapest": _winner(ranked, "cost", margin) if all(row.price for row in ranked) else None,
        "leanest": _leanest(ranked),
        "most accurate": _most_accurate(ranking),
        "easiest": _easiest(ranked),
    }
    return {title: row.label for title, row in winners.items() if row}


def _winner(ranked: list[ResultRow], rank_by: RankBy, margin: float) -> ResultRow | None:
    found = lead(ranked, rank_by)
    if not found:
        return None
    leader, _, speedup = found
    return leader if intervals.verdict(speedup, margin) == "faster" else None


def _leanest(ranked: list[ResultRow]) -> ResultRow | None:
    peaks = {row: row.readings("peak_memory_bytes") for row in ranked}
    if not all(peaks.values()):
        return None
    first, second, *_ = sorted(ranked, key=lambda row: statistics.fmean(peaks[row]))
    saving = statistics.fmean(peaks[second]) - statistics.fmean(peaks[first])
    _, low, _ = welch.ratio(peaks[first], peaks[second], 0.95)
    # One that spares the host by filling the GPU is not the leanest.
    on_gpu = {row: row.value("peak_gpu_memory_bytes") or 0 for row in ranked}
    return first if low > 1 and saving > LEAST_MEMORY_BYTES and on_gpu[first] <= min(on_gpu.values()) else None


def _most_accurate(ranking: Ranking) -> ResultRow | None:
    scores = {}
    for row in ranking.ranked:
        quality = qualities_of(ranking, row, directions_of(row)).get(ranking.quality_metric)
        # The least drift between runs is known only for a figure from 0 to 1.
        if not quality or not quality.spec.better or not 0 <= min(quality.values) <= max(quality.values) <= 1:
            return None
        scores[row] = quality.oriented
    *_, second, first = sorted(scores, key=lambda row: statistics.fmean(scores[row]))
    _, low, _ = welch.difference(scores[second], scores[first], 0.95, welch.QUALITY_DRIFT)
    return first if low > 0 else None


def _easiest(ranked: list[ResultRow]) -> ResultRow | None:
    for row in ranked:
        if all(_is_easier(row, other) for other in ranked if other is not row):
            return row
    return None


def _is_easier(row: ResultRow, other: ResultRow) -> bool:
    """True if it is behind on no measure of effort, and ahead on a counted one. None is weighed against another."""
    efforts = _efforts(row)
    rivals = _efforts(other)
    if not efforts or not rivals:
        return False
    pairs = list(zip(efforts, rivals, strict=True))
    if any(effort > EFFORT_MARGIN * rival for effort, rival in pairs):
        return False
    return any(EFFORT_MARGIN * effort < rival for effort, rival in pairs[1:])


def _efforts(row: ResultRow) -> list[float] | None:
    """Return the time to its first step and then the counted efforts, or None unless all are known.

    Install time is left out, as it depends on the network and the cache of the day.
    """
    setup = row.result.setup
    if setup is None or setup.prerequisites is None:
        return None
    first_step_s = row.value("first_step_s") if row.value("startup_s") else 0.0
    efforts = [first_step_s, setup.disk_bytes, setup.packages, setup.code_lines, len(setup.prerequisites)]
    known = [effort for effort in efforts if effort is not None]
    return known if len(known) == len(efforts) else None
