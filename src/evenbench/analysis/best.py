"""Who is the best at what, where the data shows it."""

from __future__ import annotations

import statistics

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.stats import intervals, welch
from evenbench.records.results import RankBy, Speedup

#: Less is within what allocators and page caches vary by.
LEAST_MEMORY_BYTES = 10**7
#: Efforts this close count as equal.
EFFORT_MARGIN = 1.1


def lead(ranked: list[ResultRow], rank_by: RankBy) -> tuple[ResultRow, ResultRow, Speedup] | None:
    """Return the leader, the runner-up, and the one's speed-up over the other."""
    running = [entry for entry in ranked if not entry.has_no_capacity]
    if len(running) < 2 or not all(entry.scores(rank_by) for entry in running):
        return None
    leader, runner_up, *_ = sorted(running, key=lambda entry: statistics.geometric_mean(entry.scores(rank_by)))
    return leader, runner_up, leader.speedup_over(runner_up, rank_by, len(ranked))


def best_of(section: ComparisonResult) -> dict[str, str]:
    ranked, margin = section.ranked, section.summary.margin
    if len(ranked) < 2:
        return {}
    winners = {
        "fastest": _winner(ranked, "time", margin),
        "cheapest": _winner(ranked, "cost", margin) if all(entry.price for entry in ranked) else None,
        "leanest": _leanest(ranked),
        "most accurate": _most_accurate(ranked, section.quality_metric),
        "easiest": next(
            (entry for entry in ranked if all(_is_easier(entry, o) for o in ranked if o is not entry)), None
        ),
    }
    return {title: entry.label for title, entry in winners.items() if entry}


def _winner(ranked: list[ResultRow], rank_by: RankBy, margin: float) -> ResultRow | None:
    found = lead(ranked, rank_by)
    return found[0] if found and intervals.verdict(found[2], margin) == "faster" else None


def _leanest(ranked: list[ResultRow]) -> ResultRow | None:
    if not all(entry.peaks for entry in ranked):
        return None
    first, second, *_ = sorted(ranked, key=lambda entry: statistics.fmean(entry.peaks))
    saving = statistics.fmean(second.peaks) - statistics.fmean(first.peaks)
    # One that spares the host by filling the GPU is not the leanest.
    on_gpu = [entry.value("peak_gpu_memory_bytes") or 0 for entry in (first, *ranked)]
    clear = welch.ratio(first.peaks, second.peaks, 0.95)[1] > 1 and saving > LEAST_MEMORY_BYTES
    return first if clear and on_gpu[0] <= min(on_gpu) else None


def _most_accurate(ranked: list[ResultRow], metric: str) -> ResultRow | None:
    qualities = {entry: entry.qualities(metric) for entry in ranked}
    if not all(values and 0 <= min(values) <= max(values) <= 1 for values in qualities.values()):
        return None
    *_, second, first = sorted(ranked, key=lambda entry: statistics.fmean(qualities[entry]))
    low = welch.difference(qualities[second], qualities[first], 0.95, welch.QUALITY_DRIFT)[1]
    return first if low > 0 else None


def _is_easier(entry: ResultRow, other: ResultRow) -> bool:
    """No measure of effort is weighed against another: it must be behind on none, and ahead on a counted one."""
    ours, theirs = _efforts(entry), _efforts(other)
    pairs = [(own, rival) for own, rival in zip(ours, theirs, strict=True) if own is not None and rival is not None]
    if len(pairs) < len(ours) or any(own > EFFORT_MARGIN * rival for own, rival in pairs):
        return False
    return any(EFFORT_MARGIN * own < rival for own, rival in pairs[1:])


def _efforts(entry: ResultRow) -> list[float | None]:
    """Install time is left out, as it depends on the network and the cache of the day."""
    setup = entry.row.setup
    if setup is None:
        return [None] * 5
    needs = None if setup.prerequisites is None else len(setup.prerequisites)
    first_step_s = entry.value("first_step_s") if entry.value("startup_s") else 0.0
    return [first_step_s, setup.disk_bytes, setup.packages, setup.code_lines, needs]
