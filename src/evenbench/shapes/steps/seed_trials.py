"""Untimed trials of the baseline under other seeds, whose scatter is the margin of the check by quality."""

from __future__ import annotations

from itertools import count

from evenbench.check.quality_margins import MAX_SEEDS, MIN_SEEDS
from evenbench.records.plan import Contender
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.steps.final_figures import trials_over_seeds
from evenbench.shapes.steps.rules import StepRules
from evenbench.shapes.steps.solo_trial import run_solo_trial

#: The part of what the full trials left of the budget that seeds may take, where timing rounds follow.
SEED_SHARE = 0.5


def run_seed_trials(rounds: Rounds) -> None:
    """Run them one at a time, for as long as another could change some contender's check."""
    tried: set[int] = set()
    while baseline := _baseline_in_want_of_seeds(rounds):
        trials = rounds.context.index.all_of(baseline)
        tried |= {trial.round for trial in trials if trial.kind == "seed"}
        finished = {trial.round for trial in trials_over_seeds(baseline, trials)}
        if tried - finished:  # The next would fail or be cut short as well.
            return
        if len(finished) >= MAX_SEEDS or not _has_room(rounds, baseline, max(1, MIN_SEEDS - len(finished))):
            return
        if not tried:
            why = f"a contender ends worse, so {baseline.name} runs with other seeds to show how much is chance"
            rounds.context.progress.line(f"{rounds.comparison.title}: {why}")
        number = next(number for number in count(1) if number not in finished)
        tried.add(number)
        run_solo_trial(rounds, baseline, "seed", number)


def _baseline_in_want_of_seeds(rounds: Rounds) -> Contender | None:
    rules = rounds.rules()
    assert isinstance(rules, StepRules)
    working = [contender for contender in rules.active_contenders if rules.index.of(contender, "full")]
    if not working or rounds.comparison.division == "open":
        return None
    baseline = rules.baseline(working)
    qualities = (rules.final_quality(baseline, contender) for contender in working if contender is not baseline)
    return baseline if any(quality and quality.wants_seeds for quality in qualities) else None


def _has_room(rounds: Rounds, baseline: Contender, trials: int) -> bool:
    index = rounds.context.index
    spent_s = sum(trial.spent_s for trial in index.of(baseline, "seed"))
    share = 1.0 if rounds.plan.rounds == 0 else SEED_SHARE
    return spent_s + trials * index.of(baseline, "full")[0].spent_s <= share * (rounds.budget_left_s() + spent_s)
