"""Sets one contender's breakdown against the baseline's."""

from __future__ import annotations

import statistics
from collections import defaultdict
from typing import get_args

from evenbench.analysis.gates.diff import outside_steps_s, whole_trials
from evenbench.records.causes import Breakdown, Extra, LineTally, Phase, Tally, Why
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.results import Result
from evenbench.records.trials import Trial

MOST_OPERATORS = 10
MOST_LINES = 5


def why_of(
    index: TrialIndex, baseline: Contender, contender: Contender, reference: Result, result: Result
) -> Why | None:
    """Return None unless their difference is decided, and a trial has looked into it."""
    trial = index.latest(contender, "why")
    rival = next((each for each in index.of(baseline, "why") if trial and each.round == trial.round), None)
    if not trial or not rival or not result.speedup:
        return None
    ours, theirs = trial.breakdown or Breakdown(), rival.breakdown or Breakdown()
    if result.verdict not in ("faster", "slower") and not ours.covers_whole_job:
        return None
    if not ours.phases or not theirs.phases:
        ours = theirs = Breakdown()
    step_s = reference.metrics.get("mean_step_s") or reference.metrics["step_s"]
    extra_s = step_s.value * (1 / result.speedup.value - 1)
    if result.primary_metric == "samples_per_s":
        extra_s = result.metrics["step_s"].value - step_s.value
    phases = {name: ours.phases.get(name, 0.0) - theirs.phases.get(name, 0.0) for name in get_args(Phase)}
    events = _extras(ours.events, theirs.events)
    if ours.covers_whole_job:
        outside_s, start_s = _extra_outside_steps(whole_trials(index, baseline), whole_trials(index, contender))
        extra_s += outside_s
        phases["other"] += start_s
        events.append(Extra(name="start-up", extra_s=start_s))

    def largest_first(extras: list[Extra]) -> list[Extra]:
        return sorted(extras, key=lambda extra: extra.extra_s, reverse=extra_s > 0)

    # Of a contender that is faster, the line that matters is the baseline's.
    lines = _lines(ours.lines, theirs.lines, 1) if extra_s > 0 else _lines(theirs.lines, ours.lines, -1)
    return Why(
        extra_s=extra_s,
        unexplained_s=extra_s - sum(phases.values()),
        phases=largest_first([Extra(name=name, extra_s=seconds) for name, seconds in phases.items() if ours.phases]),
        operators=largest_first(_extras(ours.operators, theirs.operators))[:MOST_OPERATORS],
        events=largest_first([event for event in events if event.extra_calls != 0]),
        lines=largest_first(lines)[:MOST_LINES],
        has_shared_operators=bool(ours.framework) and ours.framework == theirs.framework,
    )


def _extras(ours: dict[str, Tally], theirs: dict[str, Tally]) -> list[Extra]:
    extras = []
    for name in ours | theirs:
        found, usual = ours.get(name, Tally()), theirs.get(name, Tally())
        has_calls = found.calls is not None or usual.calls is not None
        calls = round((found.calls or 0) - (usual.calls or 0), 2) if has_calls else None
        seconds = found.seconds - usual.seconds
        extras.append(Extra(name=name, extra_s=seconds, extra_calls=calls, line=found.line or usual.line))
    return extras


def _lines(slower: list[LineTally], faster: list[LineTally], sign: int) -> list[Extra]:
    """Match lines by function and text. A function's new lines are charged only what its lost ones did not take."""
    before, after = _by_text(faster), _by_text(slower)
    lost: dict[str, float] = defaultdict(float)
    new: dict[str, float] = defaultdict(float)
    known_functions = {function for function, _ in after}
    for (function, digest), tally in before.items():
        if (function, digest) not in after:
            lost[function if function in known_functions else ""] += tally.seconds
    old_functions = {function for function, _ in before}
    for (function, digest), tally in after.items():
        if (function, digest) not in before:
            new[function if function in old_functions else ""] += tally.seconds
    extras = []
    for key, tally in after.items():
        group = tally.function if tally.function in old_functions else ""
        usual_s = before[key].seconds if key in before else tally.seconds * lost[group] / (new[group] or 1)
        extras.append(Extra(name=tally.line, extra_s=sign * (tally.seconds - usual_s)))
    return extras


def _by_text(lines: list[LineTally]) -> dict[tuple[str, str], LineTally]:
    found: dict[tuple[str, str], LineTally] = {}
    for tally in lines:
        found.setdefault(
            (tally.function, tally.digest), tally.model_copy(update={"seconds": 0.0})
        ).seconds += tally.seconds
    return found


def _extra_outside_steps(baseline: list[Trial], trials: list[Trial]) -> tuple[float, float]:
    """Return the extra time outside the steps, and the part of it before them, both spread over the job's steps."""
    outside, starts = [], []
    for old, new in zip(baseline, trials, strict=False):
        before, after = outside_steps_s(old), outside_steps_s(new)
        if before is not None and after is not None and old.loop and new.loop:
            outside.append((after - before) / new.loop.steps)
            starts.append(((new.loop.startup_s or 0) - (old.loop.startup_s or 0)) / new.loop.steps)
    return statistics.median(outside or [0.0]), statistics.median(starts or [0.0])
