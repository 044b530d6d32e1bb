"""Whether steady step time stands for the whole job, or the verdict must be on all its steps."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass
from itertools import pairwise

from evenbench.records.trials import Trial
from evenbench.shapes.steps.step_times import StepTimes, explained_s, mean_step_s

#: The change in a speed-up from which steady steps no longer stand for the job.
MATTERS = 0.015
#: In standard errors by the scatter of neighbouring turns, which understates slower noise.
BEYOND_NOISE = 4.0
#: With no rival taking turns, the machine's own speed may wander by this much.
DRIFT = 1.4
#: Speed-ups this close to 1 name no winner.
NO_WINNER = 0.03


@dataclass(frozen=True)
class WholeJob:
    #: True if verdicts are on the time of all steps.
    ranks_all_steps: bool = False
    #: True if the job's later steps change a speed-up, so that only trials which ran them count.
    needs_end: bool = False
    #: The last of the steps that give the steady time.
    steady_until: float = math.inf


def judge_whole_job(timing: list[list[Trial]], full: list[Trial]) -> WholeJob:
    """Hold each contender's timing trials, and its first full trial, against those of the first."""
    if len(timing) < 2 or not all(timing):
        return WholeJob()
    first, *others = (_Contender(trials, whole) for trials, whole in zip(timing, full, strict=True))
    for other in others:
        if split := _late_change(first, other):
            return WholeJob(ranks_all_steps=True, needs_end=True, steady_until=split)
    return WholeJob(ranks_all_steps=any(_stalls_matter(first, other) for other in others))


class _Contender:
    def __init__(self, timing: list[Trial], full: Trial) -> None:
        loops = {trial.round: trial.loop for trial in timing if trial.loop}
        self.times = {number: StepTimes.of(loop) for number, loop in loops.items()}
        self.whole = {number for number, loop in loops.items() if loop.is_whole}
        self.takes_turns = timing[-1].mode == "turns"
        #: How far the other rounds went.
        self.reach = min((loop.steps for loop in loops.values() if not loop.is_whole), default=math.inf)
        self.alone = StepTimes.with_stalls_apart(full.loop) if full.loop and full.loop.stretches else None


def _late_change(first: _Contender, other: _Contender) -> float | None:
    """Return a step after which their speed-up changes, if there is one."""
    reach = min(first.reach, other.reach)
    whole = [(first.times[number], other.times[number]) for number in sorted(first.whole & other.whole)]
    if not whole:
        return reach if _full_trials_disagree(first, other, reach) else None
    end = whole[0][0].last_step
    for split in sorted({min(reach, end / 4), end / 4, end / 2}):
        if first.takes_turns and other.takes_turns:
            gap = statistics.median(_late_log(ours, split) - _late_log(theirs, split) for ours, theirs in whole)
            noise = statistics.fmean(_noise(ours, theirs, split) for ours, theirs in whole) / math.sqrt(len(whole))
        else:
            gap = statistics.median(
                _sure_late_log(ours, split) - _sure_late_log(theirs, split) for ours, theirs in whole
            )
            noise = 0.0
        if abs(gap) > max(MATTERS, BEYOND_NOISE * noise):
            return split
    return None


def _full_trials_disagree(first: _Contender, other: _Contender, reach: float) -> bool:
    """True if what the rounds did not reach gives another winner. Each full trial is one noisy reading."""
    rounds = first.times.keys() & other.times.keys()
    if not rounds or not first.alone or not other.alone:
        return False
    early = statistics.fmean(math.log(first.times[n].mean_s() / other.times[n].mean_s()) for n in rounds)
    gap = _sure_late_log(first.alone, reach) - _sure_late_log(other.alone, reach)
    return abs(gap) > NO_WINNER and _winner(early) != _winner(early + gap)


def _winner(log_speedup: float) -> int:
    return 0 if abs(log_speedup) <= NO_WINNER else int(math.copysign(1, log_speedup))


def _late_log(times: StepTimes, split: float) -> float:
    return math.log(times.mean_s() / times.mean_s(split))


def _sure_late_log(times: StepTimes, split: float) -> float:
    """Return as much of it as no drift of the machine explains: its stalls, and a large slowdown."""
    early_s = times.steady_s(split)
    steady_s = times.steady_s() - sum(map(explained_s, times.steady)) / sum(leg.steps for leg in times.steady)
    if steady_s > DRIFT * early_s:
        return math.log((steady_s + times.stalls_s()) / times.mean_s(split))
    return math.log1p(times.stalls_s() / times.steady_s()) - math.log1p(times.stalls_s(split) / early_s)


def turn_logs(ours: StepTimes, theirs: StepTimes) -> dict[int, float]:
    """Return the log ratio of each turn that both took steadily, by its last step."""
    rivals = {leg.end_step: leg for leg in theirs.steady}
    return {
        leg.end_step: math.log(mean_step_s([leg]) / mean_step_s([rivals[leg.end_step]]))
        for leg in ours.steady
        if leg.end_step in rivals
    }


def _noise(ours: StepTimes, theirs: StepTimes, split: float) -> float:
    """Return the standard error of what the later steps change in a log speed-up."""
    logs = turn_logs(ours, theirs)
    if len(logs) < 3:
        return math.inf
    # By the median, since the change that is sought is one of these jumps.
    jump = statistics.median(abs(second - first) for first, second in pairwise(logs.values()))
    scatter = 1.05 * jump
    early = max(1, sum(step <= split for step in logs))
    return scatter * math.sqrt(max(0.0, 1 / early - 1 / len(logs)))


def _stalls_matter(first: _Contender, other: _Contender) -> bool:
    rounds = [(first.times[number], other.times[number]) for number in first.times.keys() & other.times.keys()]
    stalled = [(ours, theirs) for ours, theirs in rounds if ours.stalls or theirs.stalls]
    if not stalled or len(stalled) < min(2, len(rounds)):  # One alone may be the machine's.
        return False
    gaps = [math.log(ours.mean_s() / ours.steady_s() * theirs.steady_s() / theirs.mean_s()) for ours, theirs in stalled]
    return abs(sum(gaps) / len(rounds)) > MATTERS
