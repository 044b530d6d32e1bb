"""Whole programs take turns by slices of time, where an earlier trial shows that stopping them changes nothing."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

from evenbench.engine.context import ComparisonContext, noting_failure
from evenbench.engine.running_trial import RunningTrial
from evenbench.engine.turns import Calm, alive
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.shapes.sharing import crowded_out, why_unstoppable

#: Of the longest job. The others' are shorter, so that all end together.
SLICE_S = 0.1
SHORTEST_SLICE_S = 0.03
SHORTEST_JOB_S = 0.25
#: A job that was off the cores for more of its time may have waited for something that goes on while it is stopped.
MOST_IDLE = 0.1
#: What the shell that starts a command writes.
LAUNCH_BYTES = 16
#: In slices a job must take at least this share of its CPU time alone. One that works by the clock takes less.
LEAST_CPU_SHARE = 0.75
#: And it is given up after so many times its wall time alone, as when it waits for a lock that a rival holds.
MOST_TIMES_LONGER = 10
UNSOUND = "did not run in slices as it does alone"


@dataclass
class SlicedJob:
    contender: Contender
    trial: Trial
    #: A trial of the same job that ran alone.
    alone: Trial
    given: Mapping[str, object] = field(default_factory=dict)
    #: The time in its slices in which it wanted no core. With several threads, its CPU time alone hides that.
    idle_s: float = 0.0


def reasons_against_slices(context: ComparisonContext, contenders: list[Contender]) -> dict[str, str | None]:
    """Say for each contender that can't take turns why not. None for one that has yet to run alone."""
    index = context.index
    alone = {trial.contender: trial for trial in (last_alone(index, contender) for contender in contenders) if trial}
    reasons: dict[str, str | None] = {}
    for contender in contenders:
        if context.plan.turns == "off":
            reasons[contender.name] = "turns are switched off"
        elif contender.name not in alone:
            reasons[contender.name] = None
        elif reason := _why_not(index, contender, alone[contender.name]):
            reasons[contender.name] = reason
    reasons |= crowded_out([trial for name, trial in alone.items() if name not in reasons])
    if len(contenders) - len(reasons) < 2:
        reasons = dict.fromkeys(contender.name for contender in contenders) | reasons
    return reasons


def last_alone(index: TrialIndex, contender: Contender) -> Trial | None:
    trials = index.of(contender, "check", "full")
    return next((trial for trial in reversed(trials) if trial.mode == "sequential" and trial.wall_s), None)


def _why_not(index: TrialIndex, contender: Contender, alone: Trial) -> str | None:
    name = contender.name
    if reason := why_unstoppable(contender, alone):
        return reason
    if any(trial.kind == "discarded" and trial.mode == "turns" for trial in index.all_of(contender)):
        return f"{name} {UNSOUND}"
    wall_s = alone.wall_s or 0
    if wall_s < SHORTEST_JOB_S:
        return f"{name} is too short for turns"
    if alone.loop:
        return f"{name} has a loop, which is followed step by step"
    if alone.usage.peak_gpu_memory_bytes or contender.device not in (None, "cpu"):
        return f"{name} uses a GPU, which works on while it is stopped"
    # In any trial, since a neighbour may have had its core in the others.
    if not any(map(_kept_a_core_busy, index.of(contender, "check", "full"))):
        return f"{name} does not only compute"
    # A runner has a folder of its own.
    if contender.command and (alone.written_bytes is None or alone.written_bytes > LAUNCH_BYTES):
        return f"{name} writes to files or pipes, which a rival might share"
    return None


def _kept_a_core_busy(trial: Trial) -> bool:
    return trial.mode == "sequential" and (trial.usage.cpu_s or 0) >= (1 - MOST_IDLE) * (trial.wall_s or math.inf)


def run_in_slices(context: ComparisonContext, jobs: list[SlicedJob], title: str) -> None:
    """Run the jobs to their ends. The trial of one that failed or ran otherwise than alone is `discarded`."""
    with ExitStack() as stack:
        waiting = {}
        for job in jobs:
            job.trial.mode = "turns"
            with noting_failure(job.trial):
                running = stack.enter_context(context.launch(job.contender, job.trial, given=job.given))
                running.hold()
                waiting[running] = job
        _take_turns(context, waiting, title)
    for job in jobs:
        trial = job.trial
        if trial.usage.processes > 1:  # Their shares of the pages that a rival also has would be too small.
            trial.usage.peak_memory_bytes, trial.usage.memory_timeline = None, []
        works_by_clock = (trial.usage.cpu_s or 0) < LEAST_CPU_SHARE * (job.alone.usage.cpu_s or 0)
        if trial.failure or works_by_clock or job.idle_s > MOST_IDLE * (trial.wall_s or 0):
            trial.kind, trial.notes, trial.failure = "discarded", [trial.failure or UNSOUND], None


def _take_turns(context: ComparisonContext, jobs: dict[RunningTrial, SlicedJob], title: str) -> None:
    longest_s = max((job.alone.wall_s or 0 for job in jobs.values()), default=0)
    # No slice can be left out, so waiting for calm is all that can be done about a neighbour.
    calm = Calm(time.monotonic() + min(max(longest_s, 10.0) * len(jobs), context.budget_s - context.index.spent_s))
    waiting = list(jobs)
    turn = 0
    while waiting:
        turn += 1
        context.progress.status(f"{title}, turn {turn:,}")
        for running in random.sample(waiting, len(waiting)):
            job = jobs[running]
            slice_s = max(SHORTEST_SLICE_S, SLICE_S * (job.alone.wall_s or 0) / longest_s)
            with noting_failure(job.trial):
                if running.run_slice(slice_s, job.contender.device):
                    waiting.remove(running)
                elif turn > MOST_TIMES_LONGER * math.ceil((job.alone.wall_s or 0) / slice_s):
                    job.trial.failure = UNSOUND
                elif running.core_use and running.core_use.threads is not None:
                    job.idle_s += running.core_use.seconds * max(0.0, 1 - running.core_use.wanted_cores)
            if job.trial.failure:
                running.tree.stop()
        waiting = alive(waiting)
        uses = [running.core_use for running in waiting if running.core_use]
        if context.plan.turns == "auto" and any(use.is_disturbed for use in uses):
            calm.wait_for(max(use.wanted_cores for use in uses))
