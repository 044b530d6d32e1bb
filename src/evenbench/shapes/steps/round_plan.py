"""Plan a timing round from the trials so far: who takes turns, how their processes start, and how far they go."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from evenbench.analysis.machine_warnings import other_load
from evenbench.analysis.race import LARGE_FIELD
from evenbench.analysis.stats.intervals import LOOKS
from evenbench.analysis.stats.pairs import Pair
from evenbench.engine.context import ComparisonContext
from evenbench.engine.turns import PATIENCE_S
from evenbench.records.plan import Contender
from evenbench.records.trials import Loop, Trial
from evenbench.shapes.sharing import crowded_out, why_unstoppable
from evenbench.shapes.steps.metrics import MIN_STEPS, compile_s, loops_of
from evenbench.shapes.steps.round_size import FEW_TURNS, FEWEST_TURNS, Noise
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.step_times import StepTimes, has_enough_left, steady_step_s, timed_legs, undisturbed
from evenbench.shapes.steps.warnings import turn_bias
from evenbench.system import machine

#: A turn of the fastest contender, unless that makes the slowest one's longer than the last limit. Pools of threads
#: take a while to find their cores again, so they take short turns only to fit between a neighbour's bursts.
TURN_S = 0.1
SHORT_TURN_S = 0.04
LONGEST_TURN_S = 1.0
LONGEST_PROBED_TURN_S = 0.3
#: With a fixed number of rounds, each has at least so many turns if the budget allows.
USUAL_TURNS = 10
LONGEST_ROUND_S = 60.0
#: The first steps, which are timed singly for the compilation in them.
SINGLE_STEPS = 2
#: Enough to drain what a loader's workers had ready when they were stopped.
QUEUE_STEPS = 8
#: Rounds are sized for the best interval after this long, or after twice the time so far.
HORIZON_S = 45.0
#: The first round goes to the job's end if that takes at most this share of the budget left, and every round does if
#: that is at most so many times as long.
WHOLE_SHARE = 0.35
NEARLY_WHOLE = 1.25
#: A contender that starts sooner gets a fresh process for each round.
WORTH_FORKING_S = 1.0
#: Parents are replaced once their children have run for so many times as long as new ones take to start.
PARENTS_LIFE = 4
#: A budget is tight if it has no room for so many starts of every contender.
AMPLE_STARTS = 25
BUSY_CORES = 0.8


@dataclass(frozen=True)
class RoundPlan:
    """The steps are the same for all contenders, so that they time the very same steps."""

    #: Untimed, after the first single steps, and then timed with no rival between.
    warm_up: int
    stretch: int
    #: The undisturbed turns that are wanted.
    turns: int
    #: Each turn's untimed steps, which drain what a queue gained while stopped, and about how many it times.
    skip: int
    steps: int
    #: Where each one's job ends, and where all do, if they end together.
    ends: dict[str, float]
    job_steps: float
    #: The last step that all can take. A runner goes on for as long as it is timed.
    last_step: float
    #: Of scripts with too few steps for turns.
    own_last_steps: dict[str, float]
    #: The reason for each contender that takes no turns.
    alone: dict[str, str]
    #: Those of them whose processes the harness can't see.
    out_of_sight: set[str]
    forked: set[str]
    shares_core: bool
    #: True if disturbed turns are left out, and how long calm is waited for.
    leaves_out: bool
    patience_s: float
    #: True if the shared core's own speed is read between turns. That says little of long turns or of a core that
    #: idled. Of several cores one is slow most of the time, and such turns give the same ratio with as little noise.
    probes_core: bool
    renews_parents: bool = False
    #: Those that start at once, and so give no start-up or compile time.
    crowd: frozenset[str] = frozenset()
    goes_to_end: bool = False
    #: True if each script then runs on until it exits, so that its trial has a wall time.
    runs_out: bool = False
    expected_s: float = 0.0


def plan_round(
    context: ComparisonContext, rules: StepRules, contenders: list[Contender], left_s: float, is_fresh: bool = False
) -> RoundPlan:
    """Plan a round, within `left_s` if that can be done. In a fresh one nothing is forked."""
    return _Planner(context, rules, contenders, left_s).plan(is_fresh)


class _Planner:
    def __init__(
        self, context: ComparisonContext, rules: StepRules, contenders: list[Contender], left_s: float
    ) -> None:
        self._context = context
        self._rules = rules
        self._contenders = contenders
        self._left_s = left_s
        #: Those whose steps must match. Most of a tune's variants never enter a round.
        self._field = contenders if context.plan.tune else rules.active_contenders
        self._full = {each.name: rules.index.of(each, "full")[0] for each in self._field}
        self._done = max(len(rules.trials_in_rounds(contender)) for contender in contenders)
        self._timing_s = sum(trial.spent_s for trial in rules.index.trials if trial.kind == "timing")
        loops = {each.name: loops_of(rules.index.of(each, "full", "timing")) for each in contenders}
        #: The latest loop that started alone, as the first may have met a cold file cache.
        self._fresh = {name: [loop for loop in loops[name] if loop.startup_s is not None][-1] for name in loops}
        self._step_s = list(map(_latest_step_s, loops.values()))

    def plan(self, is_fresh: bool) -> RoundPlan:
        plan = self._with_starts(self._steps())
        if is_fresh:
            plan = replace(plan, forked=set(), renews_parents=True)
        start_s = self._start_s(plan)
        turn_s = (plan.skip + plan.steps) * sum(self._step_s)
        turns = self._turns(plan, turn_s)
        turns = max(FEWEST_TURNS, min(turns, int(min(LONGEST_ROUND_S, self._left_s - start_s) / turn_s)))
        short_s = start_s + turns * turn_s
        whole_s = start_s + self._whole_job_s(plan)
        goes_to_end = self._goes_to_end(short_s, whole_s)
        ends_sooner = plan.last_step < math.inf and whole_s < short_s
        # Where only rounds to the end count, a shorter one is of no use.
        expected_s = whole_s if goes_to_end or ends_sooner or self._rules.whole_job.needs_end else short_s
        return replace(plan, turns=turns, goes_to_end=goes_to_end, expected_s=expected_s)

    def _goes_to_end(self, short_s: float, whole_s: float) -> bool:
        if len(self._full) < 2 or whole_s > self._room_s():
            return False
        is_first_affordable = not self._done and whole_s <= WHOLE_SHARE * self._room_s()
        return self._rules.whole_job.needs_end or is_first_affordable or whole_s <= NEARLY_WHOLE * short_s

    def _steps(self) -> RoundPlan:
        """Settle who takes turns, and the steps of each part of the round."""
        context = self._context
        alone = self._reasons_against_turns()
        ends = {each.name: _known_steps(self._full[each.name]) for each in self._field}
        scripts = [each.name for each in self._field if each.command]
        has_workers = any(self._full[name].usage.processes > 1 for name in scripts)
        fewest_steps = _steps_for(1, FEWEST_TURNS, has_workers)
        too_short = {name: ends[name] for name in scripts if ends[name] < fewest_steps}
        alike_names = {each.name for each in self._rules.alike_contenders} - too_short.keys()
        alike = [end for name, end in ends.items() if name in alike_names]
        if len(alike) > 1:  # One whose work is known to differ must not keep the others from their job's end.
            too_short |= {name: ends[name] for name in scripts if ends[name] < min(alike)}
        alone = {name: f"{name} has too few steps for turns" for name in too_short} | alone
        if len(self._full) - len(alone) < 2:
            reason = next(iter(alone.values()), "there is only one contender")
            alone = dict.fromkeys(self._full, reason) | alone

        in_turns = [self._full[each.name] for each in self._contenders if each.name not in alone]
        shares_core = bool(in_turns) and all(map(_has_lone_thread, in_turns))
        is_crowded = (
            bool(other_load(self._rules.index)) and all(trial.is_on_cpu for trial in in_turns) and not has_workers
        )
        turn_s = SHORT_TURN_S if shares_core or (in_turns and is_crowded) else TURN_S
        steps = max(1, min(math.ceil(turn_s / min(self._step_s)), int(LONGEST_TURN_S / max(self._step_s))))
        last_step = min((ends[name] for name in scripts if name not in too_short), default=math.inf)
        while steps > 1 and _steps_for(steps, FEW_TURNS, has_workers) > last_step:
            steps = steps * 9 // 10
        skip = _skip_for(steps, has_workers)
        leaves_out = context.plan.turns == "auto" and len(alone) < len(self._full)
        are_busy = all(trial.is_on_cpu and _is_busy(trial) for trial in in_turns)
        is_short = steps * max(self._step_s) <= LONGEST_PROBED_TURN_S
        rounds = self._rules.rounds
        was_spoilt = bool(rounds) and not all(map(has_enough_left, loops_of(list(rounds[-1].values()))))
        return RoundPlan(
            warm_up=skip,
            stretch=steps,
            turns=FEWEST_TURNS,
            skip=skip,
            steps=steps,
            job_steps=min(alike) if alike and max(alike) <= min(alike) + 1 else math.inf,
            ends=ends,
            last_step=last_step,
            own_last_steps=too_short,
            alone=alone,
            out_of_sight={each.name for each in self._contenders if _is_out_of_sight(each, self._full[each.name])},
            forked={each.name for each in self._contenders if self._is_worth_forking(each)},
            shares_core=shares_core,
            leaves_out=leaves_out,
            probes_core=leaves_out and shares_core and are_busy and is_short,
            patience_s=PATIENCE_S / 5 if was_spoilt else PATIENCE_S,
        )

    def _reasons_against_turns(self) -> dict[str, str]:
        index = self._rules.index
        reasons = {}
        for contender in self._field:
            latest = index.latest(contender, "timing")
            reason = latest.mode_reason if latest and latest.mode == "sequential" else None
            if self._context.plan.turns == "off":
                reason = "turns are switched off"
            reason = reason or why_unstoppable(contender, self._full[contender.name]) or turn_bias(index, contender)
            if reason:
                reasons[contender.name] = reason
        if not self._context.parents:  # Those would count twice, and were found to fit.
            reasons |= crowded_out([trial for name, trial in self._full.items() if name not in reasons])
        return reasons

    def _is_worth_forking(self, contender: Contender) -> bool:
        trials = self._rules.index.all_of(contender)
        if any(trial.kind == "discarded" and trial.parent for trial in trials):
            return False
        if why_unstoppable(contender, self._full[contender.name]) or (contender.command and not contender.attach):
            return False
        return (
            contender.name in self._context.parents or (self._fresh[contender.name].startup_s or 0) >= WORTH_FORKING_S
        )

    def _with_starts(self, plan: RoundPlan) -> RoundPlan:
        """Start the first rounds' processes fresh and alone, for their start-up times, if the budget allows."""
        starts_s = sum(loop.startup_s or 0 for loop in self._fresh.values())
        fresh_rounds = LOOKS[0] - 1 if plan.forked and self._context.plan.rounds is None else LOOKS[0]
        if self._room_s() < AMPLE_STARTS * starts_s:
            fresh_rounds = 0
        if self._done < fresh_rounds:
            return replace(plan, renews_parents=True)
        crowd = frozenset(each.name for each in self._contenders if _can_start_in_a_crowd(each, self._full[each.name]))
        return replace(plan, crowd=crowd, renews_parents=self._needs_parents())

    def _needs_parents(self) -> bool:
        """True if the parents should be replaced. Their luck shows only among several."""
        parents = self._context.parents
        if not parents:
            return True
        times = [self._rules.round_times(contender, "step_s") for contender in self._contenders]
        pairs = [Pair.of(times[0], other) for other in times[1:]]
        if any(pair.shows_parents for pair in pairs):
            return True
        children = max(parent.children for parent in parents.values())
        since_s = sum(trial.spent_s for trials in self._rules.rounds[-children:] for trial in trials.values())
        fresh_s = self._fresh_start_s(together=True)
        is_last = self._context.plan.rounds == 2
        return is_last or (since_s > (PARENTS_LIFE + 1) * fresh_s and self._left_s > PARENTS_LIFE * fresh_s)

    def _fresh_start_s(self, together: bool) -> float:
        starts = [(loop.startup_s or 0) + compile_s(loop) for loop in self._fresh.values()]
        at_once = min(len(starts), len(machine.usable_cores())) if together else 1
        return max(*starts, sum(starts) / at_once)

    def _start_s(self, plan: RoundPlan) -> float:
        """Estimate what this round takes beside its turns."""
        stretches_s = (plan.warm_up + plan.stretch) * sum(self._step_s)
        if plan.renews_parents or not plan.forked:
            return stretches_s + self._fresh_start_s(together=len(plan.crowd) > 1)
        return self._usual_start_s(plan)

    def _usual_start_s(self, plan: RoundPlan) -> float:
        """Estimate the same for most rounds. The least so far had no new parents, and no waits for calm."""
        guess_s = self._fresh_start_s(together=True) * (0.5 if plan.forked else 1)
        guess_s += (plan.warm_up + plan.stretch) * sum(self._step_s)
        names = {contender.name for contender in self._contenders}
        measured = [
            sum(trial.spent_s - _timed_s(trial) for trial in trials.values()) * len(names) / len(trials)
            for trials in self._rules.rounds[1:]
        ]
        return max(0.0, min(measured, default=guess_s))

    def _turns(self, plan: RoundPlan, turn_s: float) -> int:
        first, *others = (self._rules.trials_in_rounds(contender) for contender in self._contenders)
        noises = [Noise.of(first, other) for other in others] or [Noise()]
        noise = max(noises, key=lambda each: each.turn_variance + each.luck_variance)
        seconds = min(self._timing_s + self._left_s, max(HORIZON_S, 2 * self._timing_s))
        start_s = self._usual_start_s(plan)
        turns = noise.best_turns(start_s, turn_s, max(seconds, min(self._left_s, LOOKS[2] * 2 * start_s)))
        rounds = self._context.plan.rounds
        if rounds is None:
            # A large field's first rounds are there to shed its clear losers.
            sheds_losers = len(self._contenders) >= LARGE_FIELD and self._done < LOOKS[0]
            return min(turns, FEW_TURNS) if sheds_losers else turns
        # Their number is given, so a tight budget shortens them.
        allowance_s = min(LONGEST_ROUND_S + start_s, self._left_s / max(1, rounds - self._done))
        usual = USUAL_TURNS * (TURN_S / SHORT_TURN_S if plan.shares_core else 1)
        return int(min(max(turns, usual), (allowance_s - start_s) / turn_s))

    def _whole_job_s(self, plan: RoundPlan) -> float:
        """Estimate all contenders' steps to the job's end, with the stalls that their full trials had."""
        stalls_s = sum(StepTimes.with_stalls_apart(loop).stalls_s() for loop in self._full_loops() if loop.stretches)
        return plan.job_steps * (sum(self._step_s) + stalls_s)

    def _full_loops(self) -> list[Loop]:
        return loops_of([self._full[contender.name] for contender in self._contenders])

    def _room_s(self) -> float:
        """Return the budget left, or what the default would leave where rounds are fixed and it cuts none."""
        return min(self._left_s, self._context.budget_s - self._rules.index.spent_s)


def _latest_step_s(loops: list[Loop]) -> float:
    calm = [loop for loop in loops if undisturbed(timed_legs(loop))]
    return steady_step_s(calm[-1]) if calm else min(map(steady_step_s, loops))


def _skip_for(steps: int, has_workers: bool) -> int:
    return max(math.ceil(steps / 5), min(steps, QUEUE_STEPS) if has_workers else 0)


def _steps_for(steps: int, turns: int, has_workers: bool) -> int:
    """Count a round's steps, with its stretch."""
    return SINGLE_STEPS + (turns + 1) * (_skip_for(steps, has_workers) + steps)


def _timed_s(trial: Trial) -> float:
    legs = (trial.loop.turns or trial.loop.stretches) if trial.loop else []
    return sum(leg.seconds + leg.skipped_s for leg in legs)


def _known_steps(trial: Trial) -> float:
    assert trial.loop is not None
    if trial.wall_s is not None:
        return max(trial.loop.steps - 1 if trial.loop.breaks else trial.loop.steps, MIN_STEPS)
    return max(trial.loop.total_steps or math.inf, MIN_STEPS)


def _can_start_in_a_crowd(contender: Contender, full: Trial) -> bool:
    # Without private writes, two scripts might prepare the same files at once.
    if contender.command and not contender.attach:
        return False
    # One that idles may wait for something that goes on while it is stopped. Only a stretch before any stop shows that.
    return _is_busy(full)


def _is_busy(trial: Trial) -> bool:
    return trial.loop is not None and (trial.loop.busy_cores or 0) > BUSY_CORES


def _has_lone_thread(trial: Trial) -> bool:
    loop = trial.loop
    # A brief helper process shows in its CPU time, and not among its threads.
    return trial.is_on_cpu and loop is not None and loop.busy_threads == 1 and (loop.busy_cores or 0) < 1.05


def _is_out_of_sight(contender: Contender, full: Trial) -> bool:
    return bool(contender.image or full.facts.get("helpers") or (full.loop and not full.loop.in_tree))
