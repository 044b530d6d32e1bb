"""What the analysis asks of a shape: its metrics, its check, what ranks it, and its own gates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats.pairs import RoundTimes
from evenbench.analysis.work import work_settings
from evenbench.records.checks import Check, CheckRound
from evenbench.records.index import TrialIndex
from evenbench.records.metrics import quantity_of
from evenbench.records.plan import Contender
from evenbench.records.results import Result
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial

#: By contender.
ResultsByName = dict[str, Result]
Round = dict[str, Trial]
#: Stands in for a time of zero, since ratios are taken of times.
LEAST_S = 1e-9


class Rules(ABC):
    """Judge one comparison's trials. The defaults suit jobs that run to their end and are ranked on wall time."""

    #: Completes "NAME ..., so OTHER is the baseline", where the first contender finished and `baseline` passed it over.
    unfit_baseline = "did not do the whole work"
    #: True if its step times go into the mean over several workloads.
    counts_in_suite = False
    #: True if a full trial's wall time is the time of a job, which the gate then watches beside the primary metric.
    gates_wall_time = True

    def __init__(self, index: TrialIndex, checks: CheckRound | None) -> None:
        self.index = index
        self.comparison = index.comparison
        #: What its check round found, if it has had one.
        self.checks = checks
        self._round_times: dict[tuple[str, str | None, bool], RoundTimes] = {}

    # Rounds.

    @property
    def active_contenders(self) -> list[Contender]:
        """Those that can take part in the next round."""
        return self.index.working_contenders

    @property
    def ranks_whole_runs(self) -> bool:
        """True if a round is a full trial of each contender, and False if it is a timing trial of each."""
        return True

    @cached_property
    def rounds(self) -> list[Round]:
        """The rounds that every entrant finished, but for those that have failed since."""
        active = {contender.name for contender in self.active_contenders}
        by_number: dict[int, Round] = defaultdict(dict)
        for contender in self.active_contenders:
            for trial in self.round_trials(contender):
                by_number[trial.round][contender.name] = trial

        def is_whole(trials: Round) -> bool:
            entrants = next(iter(trials.values())).entrants or active
            return active.intersection(entrants) <= trials.keys()

        return [trials for _, trials in sorted(by_number.items()) if is_whole(trials)]

    def round_trials(self, contender: Contender) -> list[Trial]:
        """Return those of its trials that finish its part of a round."""
        full = self.index.of(contender, "full")
        return [trial for trial in full if trial.wall_s is not None and self.index.has_finished(contender, trial.round)]

    def trials_in_rounds(self, contender: Contender) -> list[Trial]:
        return [trials[contender.name] for trials in self.rounds if contender.name in trials]

    def counted_trials(self, contender: Contender) -> list[Trial]:
        """Return those of them that its verdict rests on."""
        return self.trials_in_rounds(contender)

    def must_start_again(self, contender: Contender) -> bool:
        """True if its rounds so far can't be trusted."""
        return False

    def is_too_disturbed(self, contender: Contender) -> bool:
        """True if other programs have spoilt so many of its rounds that more would be of no use."""
        return False

    # Metrics.

    @abstractmethod
    def fill(self, result: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        """Give a contender that finished its metrics, its `primary_metric`, its notes and its warnings."""

    def add_extras(self, result: Result, contender: Contender) -> None:  # noqa: B027
        """Add what its untimed trials found. It may have failed in the timed ones."""

    def add_relative_metrics(
        self, baseline: Contender, results: ResultsByName, times: dict[str, RoundTimes]
    ) -> list[str]:
        """Add the metrics that relate contenders, and return any warnings. `times` has the ranked ones."""
        return []

    def useful_share(self, result: Result) -> float:
        """Return the share of the paid time in which it works at the rate that its metrics give."""
        return 1.0

    # The same-work check.

    def baseline(self, working: list[Contender]) -> Contender:
        """Choose the contender that the others are checked and timed against."""
        sound = [contender for contender in working if not self.flaw(contender)] or working
        checks = self.checks.checks if self.checks else {}
        different = {name for name, check in checks.items() if check.status == "different"}
        return next((contender for contender in sound if contender.name not in different), sound[0])

    @abstractmethod
    def check(self, baseline: Contender, contender: Contender, results: ResultsByName) -> Check:
        """Decide whether a contender did the same work as its run's baseline."""

    def own_check(self, contender: Contender) -> Check | None:
        """Return its check against an answer key, where the shape has one. It holds for the baseline too."""
        return None

    def flaw(self, contender: Contender) -> Check | None:
        """Return what shows, with no other contender's help, that it did not do the work."""
        return None

    def settings_of(self, run: StoredRun, contender: Contender) -> dict[str, Any]:
        """Return the settings that define a contender's work, with its data by hash."""
        return work_settings(run, self.comparison, contender)

    def work_of(self, run: StoredRun, baseline: ResultRow) -> list[object]:
        """Return what must be equal for this comparison to be ranked with one from another run."""
        return [self.comparison.use, baseline.settings, quantity_of(baseline.result.primary_metric)]

    def hidden_difference(self) -> str:
        """Name what keeps two runs with equal settings from being ranked together."""
        return "what was timed" if self.comparison.workload else "commands or scripts"

    def check_by_samples(self, first: Ranking, other: Ranking) -> dict[ResultRow, Check]:
        """Check those of another run's rows that the samples kept by both runs can settle."""
        return {}

    def check_across_runs(self, baseline: ResultRow, row: ResultRow) -> Check:
        """Decide whether a row from another run, with the same `work_of`, did the same work as the baseline."""
        hint = "only its settings could be matched with the baseline's."
        return Check(status="unchecked", cause="no-quality", hint=hint)

    # Verdicts and gates.

    def primary_metric(self, ranked: list[Result]) -> str | None:
        """Choose the metric that all are ranked on."""
        return ranked[0].primary_metric

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        """Return the primary metric of each round as seconds, so that less is better. Empty if it can't be ranked."""
        return [trial.wall_s or LEAST_S for trial in trials]

    def paid_times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        """Return the machine's seconds for a unit of work, in each round."""
        return self.times(contender, trials, metric)

    def round_times(self, contender: Contender, metric: str | None, are_paid: bool = False) -> RoundTimes:
        """Return `times` or `paid_times` by round."""
        key = contender.name, metric, are_paid
        if key not in self._round_times:
            self._round_times[key] = self._times_by_round(contender, metric, are_paid)
        return self._round_times[key]

    def _times_by_round(self, contender: Contender, metric: str | None, are_paid: bool) -> RoundTimes:
        trials = self.counted_trials(contender)
        times = (self.paid_times if are_paid else self.times)(contender, trials, metric)
        if len(times) != len(trials):  # A log that was only read is cut into parts, which stand for rounds.
            return RoundTimes(dict(enumerate(times)))
        seconds = {trial.round: each for trial, each in zip(trials, times, strict=True)}
        return RoundTimes(seconds, {trial.round: trial.parent for trial in trials if trial.parent})

    def margin(self, asked: float) -> float:
        """Return the difference within which two contenders tie."""
        return asked

    def review(self, ranking: Ranking) -> None:  # noqa: B027
        """Withdraw from the summary what the verdicts don't support."""

    def why_not_recommended(self, contender: Contender) -> str | None:
        """Complete "it ...", for a variant that a tune must not recommend even if its work is the same."""
        return None

    def reported_in(self, trial: Trial) -> dict[str, float]:
        """Return the figures that a job gave of its own result. One that was cut short has none."""
        return trial.reported if trial.wall_s is not None else {}

    def have_trained_alike(self, old: ResultRow, new: ResultRow) -> bool:
        """True if two runs' qualities can be compared."""
        return True

    def regressions(self, old: ResultRow, new: ResultRow) -> list[str]:
        """Say what got worse since an old run, beside time, memory and quality."""
        return []


RulesFor = Callable[[TrialIndex, CheckRound | None], Rules]
