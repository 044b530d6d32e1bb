"""What depends on the shape of a comparison's jobs: its metrics, what ranks it, and how its work is checked."""

from __future__ import annotations

import statistics

from evenbench.analysis import answers, cautions, pretraining, serving
from evenbench.analysis.answers import Served
from evenbench.analysis.ladders import time_to_target
from evenbench.analysis.metrics import first_reached_s, metrics_of, reached_target, steady_step_s
from evenbench.analysis.same_work import DECLARED, check_steps, check_target, compare_quality, method, unequal_counts
from evenbench.analysis.stats.intervals import summarise
from evenbench.records.checks import Check, CheckRound
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Contender
from evenbench.records.results import Metric, Result, Source
from evenbench.records.trials import Trial

Rows = dict[str, Result]


class Stepped:
    """Training loops, and commands that may be one."""

    def __init__(self, ledger: TrialIndex, updates: CheckRound | None) -> None:
        self.ledger, self.comparison, self.updates = ledger, ledger.comparison, updates

    def fill(self, row: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        row.primary_metric = "wall_s" if self.ledger.is_batch else "step_s"
        to_target = [first_reached_s(trial, self.comparison.quality_target) for trial in full if trial.grades]
        row.metrics = metrics_of(self.comparison, timing, full, to_target, "measured")
        row.target, row.reached_target = self.comparison.quality_target, reached_target(self.comparison, full)
        row.warnings = cautions.about_contender(self.ledger, contender)

    def baseline(self, working: list[Contender]) -> Contender:
        checks = self.updates.checks if self.updates else {}
        fit = (one for one in working if one.name not in checks or checks[one.name].status != "different")
        return next(fit, working[0])

    def check(self, baseline: Contender, contender: Contender, rows: Rows) -> Check:
        by = method(self.comparison.checking, baseline, contender)
        if by == "steps":
            return check_steps(self.ledger, baseline, contender, self.updates)
        return DECLARED if by == "none" else self._by_quality(baseline, contender, rows)

    def flaw(self, contender: Contender) -> Check | None:
        """Return what shows, with no other contender's help, that it did not do the work."""
        return None

    def primary_metric(self, ranked: list[Result]) -> str | None:
        """A step says little where a batch grows with the devices."""
        grown = {row.params["devices"] if row.params.get("batch_per") == "device" else 1 for row in ranked}
        has_rates = all("samples_per_s" in row.metrics for row in ranked)
        return "samples_per_s" if len(grown) > 1 and has_rates else ranked[0].primary_metric

    def margin(self, asked: float) -> float:
        return asked

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        """The primary metric from each round, as seconds, of which fewer are better. Empty if it can't be ranked."""
        times = [steady_step_s(t.loop) if t.kind == "timing" and t.loop else t.wall_s or 1e-9 for t in trials]
        if metric == "samples_per_s" and (loop := self.ledger.of(contender, "full")[0].loop):
            return [seconds / (loop.batch_size or 1) for seconds in times]
        return times

    def paid_times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        """The machine's seconds for each unit of work."""
        return self.times(contender, trials, metric)

    def _by_quality(self, baseline: Contender, contender: Contender, rows: Rows) -> Check:
        full, ours, theirs = self.ledger.of(baseline, "full"), rows[baseline.name], rows[contender.name]
        return compare_quality(self.comparison, baseline.name, full, ours.metrics, theirs.metrics)


class Open(Stepped):
    """Each contender trains a net of its own, and they race to the target."""

    def baseline(self, working: list[Contender]) -> Contender:
        return next((one for one in working if not self.flaw(one)), working[0])

    def check(self, baseline: Contender, contender: Contender, rows: Rows) -> Check:
        return check_target(self.comparison, self.ledger.of(contender, "full"))

    def flaw(self, contender: Contender) -> Check | None:
        check = check_target(self.comparison, self.ledger.of(contender, "full"))
        return check if check.status == "different" else None

    def primary_metric(self, ranked: list[Result]) -> str | None:
        return "time_to_quality_s"

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        return [first_reached_s(trial, self.comparison.quality_target) or 1e-9 for trial in trials]


class Batch(Stepped):
    """Jobs that run to their end, each followed by shorter ones."""

    def fill(self, row: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        super().fill(row, contender, timing, full)
        to_target = [self._time_to_target(contender, trial) for trial in full if trial.grades]
        row.metrics = metrics_of(self.comparison, timing, full, to_target, "derived")
        shortest = [trial for trial in self.ledger.of(contender, "full", "short") if not trial.has_shorter]
        if row.target and any(grade.quality >= row.target for trial in shortest for grade in trial.grades):
            row.warnings.insert(0, "even its shortest job reached the target, so its time to it is an upper bound.")

    def check(self, baseline: Contender, contender: Contender, rows: Rows) -> Check:
        if (by := method(self.comparison.checking, baseline, contender)) == "none":
            return DECLARED
        ours, theirs = (self.ledger.of(one, "full")[0] for one in (baseline, contender))
        counts = by != "quality" and unequal_counts(baseline.name, ours, theirs)
        return counts or self._by_quality(baseline, contender, rows)

    def primary_metric(self, ranked: list[Result]) -> str | None:
        return "time_to_quality_s" if all("time_to_quality_s" in row.metrics for row in ranked) else "wall_s"

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        if metric == "time_to_quality_s":
            return [self._time_to_target(contender, trial) or 1e-9 for trial in trials]
        return super().times(contender, trials, metric)

    def _time_to_target(self, contender: Contender, trial: Trial) -> float | None:
        return time_to_target(self.ledger.ladder(contender, trial.round), self.comparison.quality_target)


class Service(Stepped):
    """Servers under load."""

    def fill(self, row: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        services = serving.services_of(full)
        row.primary_metric = serving.primary_metric(services[0])
        row.metrics = serving.metrics_of(full, self.comparison.quality_metric, self.ledger.of(contender, "full"))
        if services[0].search and len(kept := {service.capacity is not None for service in services}) == 1:
            row.reached_target = kept.pop()
        row.facts = row.facts | {"dialect": services[0].dialect}
        row.notes, row.warnings = row.notes + serving.notes_of(full), serving.cautions_of(full)

    def baseline(self, working: list[Contender]) -> Contender:
        return answers.standard_of(list(map(self._served, working))).contender

    def check(self, baseline: Contender, contender: Contender, rows: Rows) -> Check:
        ours, theirs = self._served(baseline), self._served(contender)
        check = answers.check(ours, theirs, lambda: self._by_quality(baseline, contender, rows))
        others = [self._served(one) for one in self.ledger.live if one not in (baseline, contender)]

        def allies(served: Served) -> list[str]:
            return [one.name for one in others if answers.compare_answers(served, one).status == "same"]

        if check.cause == "outputs" and allies(theirs) and not allies(ours):
            check.hint = f"{check.hint} It agrees with {allies(theirs)[0]}, so {baseline.name} may be the odd one out."
        return check

    def margin(self, asked: float) -> float:
        """Equal capacities can come out a whole step of the search apart, round after round."""
        return max([asked, *(one.search.resolution for one in serving.services_of(self.ledger.trials) if one.search)])

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        services = serving.services_of(trials)
        values = [serving.figures_of(service).get(metric or "", 0.0) for service in services]
        if not all(values) or any(map(serving.is_client_bound, services)):
            return []
        return [1 / value for value in values] if str(metric).endswith("_per_s") else values

    def paid_times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        return self.times(contender, trials, "output_tokens_per_s")

    def _served(self, contender: Contender) -> Served:
        return Served(contender.name, contender, self.ledger.of(contender, "full"))


class Tracked(Stepped):
    """Jobs that run to their end through failures, and mark their steps."""

    def fill(self, row: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        row.primary_metric = "step_s"
        row.metrics = metrics_of(self.comparison, [], full, [], "measured") | pretraining.metrics_of(full)
        if (recovery := self._recovery(contender)) and recovery.covered:
            row.notes = [*row.notes, f"ended with {recovery.covered}"]
        if contender.device == "cpu" and row.work["devices"] > contender.nodes * len(row.facts["cores"]):
            row.warnings.append("it has more ranks than cores, so its speed says little.")

    def baseline(self, working: list[Contender]) -> Contender:
        return super().baseline([one for one in working if not self.flaw(one)] or working)

    def check(self, baseline: Contender, contender: Contender, rows: Rows) -> Check:
        ours, theirs = rows[baseline.name], rows[contender.name]
        rates = [row.metrics["tokens_per_s"].value / row.work["devices"] for row in (ours, theirs)]
        if ours.work["devices"] != theirs.work["devices"]:
            theirs.metrics["scaling_efficiency"] = Metric(value=rates[1] / rates[0], source="derived")
        if "none" in (baseline.check, contender.check):
            return DECLARED
        if keys := [key for key in ours.work if key != "devices" and ours.work[key] != theirs.work[key]]:
            return Check(status="different", by="updates", cause="steps", hint=f"it differs in {', '.join(keys)}.")
        check = check_steps(self.ledger, baseline, contender, self.updates)
        if check.status == "same" and baseline.precision != contender.precision:
            hint = f"it matches in float32, but trains in {contender.precision}, which made-up tokens can't judge."
            return Check(status="unchecked", cause="no-quality", hint=hint)
        return check

    def flaw(self, contender: Contender) -> Check | None:
        recovery = self._recovery(contender)
        return recovery if recovery and recovery.status == "different" else None

    def primary_metric(self, ranked: list[Result]) -> str | None:
        return "step_s" if all(row.metrics["goodput_fraction"].value == 1 for row in ranked) else "wall_s"

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        return [one.timeline.step_s if one.timeline and metric == "step_s" else one.wall_s or 1e-9 for one in trials]

    def _recovery(self, contender: Contender) -> Check | None:
        disturbed, calm = (
            pretraining.timelines_of(self.ledger.of(contender, kind)) for kind in ("full", "undisturbed")
        )
        return pretraining.check_recovery(disturbed, calm[0]) if calm and disturbed else None


class Imported(Stepped):
    """Jobs that are measured by their logs."""

    def fill(self, row: Result, contender: Contender, timing: list[Trial], full: list[Trial]) -> None:
        records = [trial.imported for trial in full if trial.imported]
        row.metrics = metrics_of(self.comparison, [], full, [], "measured")
        sources: tuple[Source, ...] = ("reported", "derived")
        for source in sources:
            for name in getattr(records[0], source):
                values = [figures[name] for record in records if name in (figures := getattr(record, source))]
                row.metrics[name] = summarise(values, source, positive=min(values) >= 0)
        row.primary_metric = "step_s" if "step_s" in row.metrics else "output_tokens_per_s"
        row.mode, row.warnings = row.mode if full[0].wall_s else None, list(records[0].warnings)

    def times(self, contender: Contender, trials: list[Trial], metric: str | None) -> list[float]:
        records = [trial.imported for trial in trials if trial.imported]
        if self.comparison.use:  # It was run, and so has rounds.
            return [statistics.fmean(one.times) for one in records]
        return [time for one in records for time in one.times or [1 / (one.reported["output_tokens_per_s"] or 1e-9)]]


def shape_of(ledger: TrialIndex, updates: CheckRound | None) -> Stepped:
    shapes = {"stepped": Stepped, "batch": Batch, "service": Service, "tracked": Tracked, "imported": Imported}
    return (Open if ledger.comparison.division == "open" else shapes[ledger.comparison.shape])(ledger, updates)
