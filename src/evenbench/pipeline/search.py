"""A tune: screen variants, race the close leaders, and confirm one winner on fresh trials.

What comes next follows from the stored variants, trials and choice, so resuming is running again.
"""

from __future__ import annotations

import shutil
import statistics
from contextlib import suppress

from evenbench.analysis.tuning import CLOSE, FEWEST_ROUNDS, Standing, Standings
from evenbench.analysis.verdicts import judge
from evenbench.pipeline.preparing import prepare_contender
from evenbench.records.plan import Contender
from evenbench.records.tuning import FOLDER_MARK, RECOMMENDED, Choice, HandOver
from evenbench.shapes.rounds import Rounds

#: The least and the most of the budget that is kept for confirming. Between them it goes by the winner's start-up.
CONFIRMING_SHARES = (0.2, 0.45)
#: The part that new variants leave for the race.
RACE_SHARE = 0.15
#: A round has about this part of the budget, beside the starts of its processes.
ROUND_SHARE = 0.02
#: The fresh rounds for a wide gain and for a narrow one, if the budget has room.
FEW_FRESH_ROUNDS = 5
MANY_FRESH_ROUNDS = 12


class Search:
    def __init__(self, rounds: Rounds) -> None:
        assert rounds.plan.tune
        self._rounds = rounds
        self._context = rounds.context
        self._has_limits = bool(rounds.plan.tune.max_p99_s or rounds.plan.tune.max_memory_bytes)

    def run(self) -> None:
        """Go on from the baseline's first trial, to the hand-over."""
        run = self._context.run
        try:
            if not run.choice or run.choice.budget_s != self._context.budget_s:
                self._search()
                self._choose()
            while not self._confirm():
                self._choose()
        finally:
            self._rounds.reserved_s = 0.0
            self._context.close_parents()
        if self._standings().baseline.seconds:
            self._rounds.after_rounds()
            self._hand_over()

    def _standings(self, choice: Choice | None = None) -> Standings:
        rules = self._rounds.rules()
        return Standings(self._rounds.plan, rules, judge(self._rounds.plan, rules)[0], choice)

    def _say(self, text: str) -> None:
        self._context.progress.line(f"{self._rounds.comparison.title}: {text}")

    # The search.

    def _search(self) -> None:
        """A race may show which variants are worth combining, so it can be followed by new ones."""
        while True:
            standings = self._with_limits_measured()
            if not standings.baseline.seconds:
                return
            self._rounds.reserved_s = self._confirming_s(standings)
            variants = self._untried(standings)
            racers = standings.racers()
            if variants and self._has_room_for_variant(len(standings.all)):
                self._try(variants[0])
            elif racers and self._race_round_s(racers) <= self._rounds.budget_left_s():
                if not self._run_round(racers, self._usual_round_s(racers, is_fresh=False)):
                    return
            else:
                return

    def _with_limits_measured(self) -> Standings:
        standings = self._standings()
        if not self._has_limits or not standings.baseline.seconds:
            return standings
        self._rounds.measure_limits([standing.contender for standing in standings.may_lead()])
        return self._standings()

    def _untried(self, standings: Standings) -> list[Contender]:
        if not standings.baseline.seconds:
            return []
        return [variant for variant in self._rounds.next_variants(standings.all) if not standings.named(variant.name)]

    def _try(self, variant: Contender) -> None:
        context = self._context
        context.close_parents()  # Their memory would count against it.
        context.run.add_variant(variant)
        context.progress.status(f"{self._rounds.comparison.title}: preparing {variant.name}")
        setup = context.new_trial(variant, "setup", 0, context.plan.seed)
        setup.spent_s = prepare_contender(self._rounds, variant)
        context.run.add_trial(setup)
        self._rounds.before_rounds()

    def _run_round(self, contenders: list[Contender], seconds: float, is_fresh: bool = False) -> bool:
        """Return False if the shape ran none."""
        context = self._context
        before = len(context.run.trials)
        context.entrants = [contender.name for contender in contenders]
        try:
            self._rounds.run_round_within(contenders, seconds, is_fresh)
        finally:
            context.entrants = []
        return len(context.run.trials) > before

    # The budget.

    def _usual_round_s(self, contenders: list[Contender], is_fresh: bool = True) -> float:
        start_s = self._rounds.fresh_start_s if is_fresh else self._rounds.start_s
        return sum(map(start_s, contenders)) + ROUND_SHARE * self._context.budget_s

    def _race_round_s(self, racers: list[Contender]) -> float:
        """Expect what each one's last round took."""
        rules = self._rounds.rules()
        last = [trial.spent_s for racer in racers for trial in rules.round_trials(racer)[-1:]]
        return sum(last) if len(last) == len(racers) else self._usual_round_s(racers, is_fresh=False)

    def _confirming_s(self, standings: Standings) -> float:
        least_s, most_s = (share * self._context.budget_s for share in CONFIRMING_SHARES)
        leader = standings.leader() or standings.baseline
        needed_s = FEW_FRESH_ROUNDS * self._usual_round_s([standings.baseline.contender, leader.contender])
        return min(max(least_s, needed_s), most_s)

    def _has_room_for_variant(self, tried: int) -> bool:
        index = self._context.index
        in_rounds_s = sum(trial.spent_s for trial in index.trials if trial.entrants)
        for_race_s = max(0.0, RACE_SHARE * self._context.budget_s - in_rounds_s)
        costs = [
            sum(trial.spent_s for trial in index.all_of(contender) if not trial.entrants)
            for contender in self._rounds.comparison.contenders[1:]
        ]
        # A tune that tried nothing would say nothing, so the first variant always runs.
        return tried == 1 or statistics.median(costs) <= self._rounds.budget_left_s() - for_race_s

    # The confirmation.

    def _choose(self) -> None:
        standings = self._standings()
        untried = [variant.name for variant in self._untried(standings)]
        choice = Choice(contender=None, budget_s=self._context.budget_s, untried=untried)
        if leader := standings.leader():
            rules = self._rounds.rules()
            numbers = [trial.round for each in self._rounds.comparison.contenders for trial in rules.round_trials(each)]
            choice.contender = leader.contender.name
            choice.first_round = max(numbers, default=-1) + 1
            choice.rounds = self._fresh_rounds(standings, leader)
            self._say(f"{choice.contender} leads, and is timed again in {choice.rounds} fresh rounds")
        self._context.run.add_choice(choice)

    def _fresh_rounds(self, standings: Standings, leader: Standing) -> int:
        self._rounds.reserved_s = 0.0
        wanted = FEW_FRESH_ROUNDS if (standings.gain_of(leader) or 0) > CLOSE else MANY_FRESH_ROUNDS
        room = self._rounds.budget_left_s() / self._usual_round_s([standings.baseline.contender, leader.contender])
        return max(FEWEST_ROUNDS, min(wanted, int(room)))

    def _confirm(self) -> bool:
        """Run the fresh rounds that the choice lacks. Return False if another variant should take its place."""
        choice = self._context.run.choice
        assert choice
        self._rounds.reserved_s = 0.0
        self._context.close_parents()
        while True:
            standings = self._standings(choice)
            chosen = standings.named(choice.contender)
            if not chosen or not standings.baseline.seconds:
                return True
            if not chosen.may_be_recommended:
                return self._rounds.budget_left_s() <= 0
            pair = [standings.baseline.contender, chosen.contender]
            lacking = choice.rounds - standings.fresh_pair().rounds
            if lacking <= 0 or not self._may_go_on(choice, chosen.contender):
                return True
            # Its processes' starts are paid anyway, so a tight budget does not shorten the timed part.
            usual_s = self._usual_round_s(pair)
            seconds = min(2 * usual_s, max(usual_s, self._rounds.budget_left_s() / lacking))
            if not self._run_round(pair, seconds, is_fresh=True):
                return True

    def _may_go_on(self, choice: Choice, chosen: Contender) -> bool:
        """Go by the rounds that were run, of which other programs may have spoilt some, and never by their times."""
        run = sum(trial.round >= choice.first_round for trial in self._rounds.rules().round_trials(chosen))
        return run < FEWEST_ROUNDS or (run < 2 * choice.rounds and self._rounds.budget_left_s() > 0)

    def _hand_over(self) -> None:
        run = self._context.run
        standings = self._standings(run.choice)
        tuning = standings.conclusion()
        folder = run.path / RECOMMENDED
        shutil.rmtree(folder, ignore_errors=True)
        recommended = standings.named(tuning.recommended)
        if not recommended or not tuning.ok:
            return
        folder.mkdir()
        lines = [
            line.replace(str(folder), FOLDER_MARK) for line in self._rounds.hand_over(recommended.contender, folder)
        ]
        run.add_hand_over(HandOver(contender=recommended.contender.name, lines=lines))
        with suppress(OSError):
            folder.rmdir()  # Only if it is empty.
