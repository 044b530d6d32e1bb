"""Judge each node's work: whether it ran, what its tests found, and whether it kept up with the rest."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator

from evenbench.analysis.gates.judgements import INTERVAL, judgement_of, trouble_of
from evenbench.analysis.rows import ResultRow
from evenbench.analysis.stats import fleet, intervals, welch
from evenbench.analysis.stragglers import solo_times_of
from evenbench.records.acceptance import Judgement
from evenbench.records.launches import NO_GPU_FOUND
from evenbench.records.results import Speedup

#: A node with less of the rest's speed does not pass, even if it is not shown to be slower.
SUSPECT = 0.9
#: The chance that any interval of a whole acceptance misses.
RISK = 0.05
MOST_NAMED = 4
#: A failure that so many nodes all share is more likely the study's than theirs.
FEWEST_TO_SHARE_A_FAILURE = 3


def judge_nodes(groups: list[list[ResultRow]]) -> Iterator[Judgement]:
    """Judge groups of rows, each of one contender's work on one cluster's nodes."""
    comparisons = [NodeComparison(group) for group in groups]
    fleets = sum(comparison.fleets for comparison in comparisons)
    for comparison in comparisons:
        yield from comparison.judge(RISK / max(1, fleets))


class NodeComparison:
    def __init__(self, rows: list[ResultRow]) -> None:
        self._rows = rows
        self._times = {row: row.times for row in rows if row.node and row.is_ranked and row.times}
        self._is_fleet = len(self._times) >= fleet.FEWEST_MEMBERS
        #: By row and rank, where no device waits for another.
        self._device_times = {row: _device_times(row) for row in self._times} if self._is_fleet else {}
        if not all(self._device_times.values()):
            self._device_times = {}
        tried = [row for row in rows if row.node and any(trial.kind != "setup" for trial in row.trials)]
        have_all_failed = all(any(trial.failure for trial in row.trials) for row in tried)
        self._shares_a_failure = len(tried) >= FEWEST_TO_SHARE_A_FAILURE and have_all_failed
        has_any_run = any(row.run.trials for row in rows if row.run)
        self._none_finds_gpus = sum(map(_found_no_gpu, rows)) > 1 and not has_any_run

    @property
    def fleets(self) -> int:
        """How many sets of intervals it needs: one for its nodes, and one for their devices."""
        return int(len(self._times) > 1) + int(bool(self._device_times))

    def judge(self, risk: float) -> Iterator[Judgement]:
        speeds = self._node_speeds(1 - risk / len(self._times)) if len(self._times) > 1 else {}
        slow_devices = self._slow_devices(risk)
        for row in self._rows:
            if not row.is_ranked:
                yield self._unfinished(row)
            elif found := _by_its_findings(row):
                yield found
            elif row in speeds:
                yield _by_its_speed(row, speeds[row], slow_devices[row])
            elif slow_devices[row]:
                yield judgement_of(row, "fail", verdict="slower", reason=_held_up_by(slow_devices[row]))
            elif row.findings:
                yield judgement_of(row, "pass")
            elif row.node:
                yield judgement_of(row, "unknown", reason="there is no other node's time to compare it with")

    def _unfinished(self, row: ResultRow) -> Judgement:
        if self._none_finds_gpus and _found_no_gpu(row):
            reason = f"{NO_GPU_FOUND}, as on the other nodes. Look at the job's set-up first, such as its runtime class"
            return judgement_of(row, "unknown", reason=reason)
        outcome, reason = trouble_of(row)
        if outcome == "fail" and self._shares_a_failure and not (row.run and row.run.node_fault):
            reason = f"{reason.rstrip('.')}. It failed on every node, so look at the study and the software first"
            outcome = "unknown"
        return judgement_of(row, outcome, reason=reason)

    def _node_speeds(self, level: float) -> dict[ResultRow, Speedup]:
        if not self._is_fleet:
            return {row: self._against_a_few(row, level) for row in self._times}
        times = list(self._times.values())
        devices = max(map(_device_count, self._times))
        if self._device_times:  # Sound nodes differ far less in the mean of their devices than in their slowest.
            by_round = (zip(*ranks.values(), strict=True) for ranks in self._device_times.values())
            times = [list(map(statistics.fmean, rounds)) for rounds in by_round]
            devices = 1
        return dict(zip(self._times, fleet.speedups(times, level, devices), strict=True))

    def _against_a_few(self, row: ResultRow, level: float) -> Speedup:
        """The probe of the machine's speed widens nothing here: a slow machine is what is looked for."""
        others = [times for other, times in self._times.items() if other is not row]
        rounds = sorted(map(len, others))[len(others) // 2]
        whole = [times for times in others if len(times) >= rounds]
        rest = [statistics.median(times[number] for times in whole) for number in range(rounds)]
        drift = welch.DRIFT * math.sqrt((1 + min(1, fleet.MEDIAN / len(others))) / 2)
        return welch.speedup(rest, row.times, level, drift=drift)

    def _slow_devices(self, risk: float) -> dict[ResultRow, list[str]]:
        """Hold every device against all the cluster's, since one slow device hardly moves its node's mean."""
        devices = [(row, rank) for row, ranks in self._device_times.items() for rank in sorted(ranks)]
        if not devices:
            return {row: _stragglers(row) for row in self._rows}
        speeds = fleet.speedups([self._device_times[row][rank] for row, rank in devices], 1 - risk / len(devices))
        slow: dict[ResultRow, list[str]] = {row: [] for row in self._rows}
        for (row, rank), speed in zip(devices, speeds, strict=True):
            if _verdict(row, speed) == "slower":
                slow[row].append(f"device {rank}, at {speed.value:.0%} of the usual speed")
        return slow


def _found_no_gpu(row: ResultRow) -> bool:
    return bool(row.run and NO_GPU_FOUND in (row.run.trouble or ""))


def _device_count(row: ResultRow) -> int:
    gpus = row.site.machine.get("gpus") if row.site else None
    return len(row.result.ranks or gpus or ()) or 1


def _device_times(row: ResultRow) -> dict[int, list[float]]:
    if not row.result.facts.get("independent_ranks"):
        return {}
    timing = [trial for trial in row.trials if trial.kind == "timing" and not trial.failure]
    return solo_times_of(timing or row.full)


def _by_its_findings(row: ResultRow) -> Judgement | None:
    for outcome in ("fail", "unknown"):
        found = [
            f"{each.test}: {each.words or 'no cause is given'}" for each in row.findings if each.outcome == outcome
        ]
        if found:
            return judgement_of(row, outcome, reason=_first_few(list(dict.fromkeys(found))))
    return None


def _by_its_speed(row: ResultRow, speed: Speedup, slow_devices: list[str]) -> Judgement:
    verdict = _verdict(row, speed)
    figures = speed.model_dump(include=INTERVAL)
    if verdict == "slower":
        reason = None
        if 0 < len(slow_devices) <= MOST_NAMED:
            reason = f"it has {speed.value:.0%} of the rest's speed, and the slowest is {_first_few(slow_devices)}"
        return judgement_of(row, "fail", verdict=verdict, reason=reason, **figures)
    if slow_devices:
        return judgement_of(row, "fail", verdict="slower", reason=_held_up_by(slow_devices), **figures)
    if speed.low is None:
        return judgement_of(row, "unknown", reason="one round gives no interval", **figures)
    if verdict == "unknown" and speed.value < SUSPECT:
        reason = f"it has {speed.value:.0%} of the rest's speed, but scatters too much to be sure. Run more rounds"
        return judgement_of(row, "unknown", verdict=verdict, reason=reason, **figures)
    return judgement_of(row, "pass", verdict=verdict, **figures)


def _verdict(row: ResultRow, speed: Speedup) -> str:
    return intervals.verdict(speed, row.run.manifest.plan.margin if row.run else 0)


def _stragglers(row: ResultRow) -> list[str]:
    if row.site and row.site.cluster and not row.node and row.result.facts.get("independent_ranks"):
        return []  # Each was judged on its own node.
    return [rank.name for rank in row.result.ranks if rank.verdict == "slower"]


def _held_up_by(names: list[str]) -> str:
    return f"it is held up by {_first_few(names)}"


def _first_few(texts: list[str]) -> str:
    more = [f"and {len(texts) - MOST_NAMED:,} more"] if len(texts) > MOST_NAMED else []
    return "; ".join([*(text.rstrip(".") for text in texts[:MOST_NAMED]), *more])
