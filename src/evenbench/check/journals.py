"""Compares two trials' records of every step. They name the step and the cause where the weights diverge."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from evenbench.check.track import Evidence
from evenbench.records.journal import JournalRow

#: Each setting with its cause, what it is called, and what to look at. The first of one step is the likeliest.
SETTINGS = {
    "weights": ("weights", "the number of weights that it updates is", "Compare the layers and their widths."),
    "mode": ("mode", "its dropout and batch norm are in the mode", "Is `train()` called again after evaluating?"),
    "frozen": ("frozen", "the number of its frozen weights is", "Compare `requires_grad` or `trainable`."),
    "dropout": ("dropout", "its dropout rate is", "Compare the layers' rates."),
    "dropout_drawn": ("dropout", "the dropout that it applies is", "Compare the rates, and their `training` flags."),
    "randomness": ("randomness", "its random layers are", "Compare the noise and the augmentation."),
    "learning_rate": ("learning-rate", "its learning rate is", "Compare the schedules, and when they are stepped."),
    "weight_decay": ("weight-decay", "its weight decay is", "Compare the optimisers' groups."),
    "optimiser": ("optimiser", "its optimiser is", "Compare the optimisers."),
    "momentum": ("momentum", "its momentum is", "Compare momentum, or Adam's betas."),
    "adam_epsilon": ("adam-epsilon", "its epsilon is", "Compare the optimisers' settings."),
    "restarts": (
        "optimiser",
        "the number of times that its optimiser lost its state is",
        "Is that loaded on resuming?",
    ),
    "clipping": (
        "gradient-scale",
        "the limit of its gradients is",
        "Are they clipped before the step, and all of them?",
    ),
}
#: So many steps in a row must have come before, for batches to count as repeated.
REPEATED_STEPS = 3
#: In standard errors: how far apart two runs' mean batches must be to come from other data.
OTHER_DATA = 6.0


@dataclass(frozen=True)
class Mismatch:
    """The first step at which one entry of two journals differs."""

    step: int
    cause: str
    hint: str
    #: True if the entry was equal before. One that differs from the start may only be another convention.
    agreed_before: bool

    @property
    def only_explains(self) -> bool:
        """True for a name or a call that the same work could do without."""
        return self.cause in ("optimiser", "gradient-scale") and not self.agreed_before


class Journals:
    def __init__(self, baseline: Evidence, contender: Evidence) -> None:
        self.baseline = baseline
        self.contender = contender
        theirs = {row.step: row for row in contender.track.notes.journal}
        self.rows = [(row, theirs[row.step]) for row in baseline.track.notes.journal if row.step in theirs]

    @cached_property
    def mismatches(self) -> list[Mismatch]:
        """The earliest first, and within a step the likeliest."""
        found = [self._samples(), self._tokens(), *self._settings(), self._batches()]
        return sorted(filter(None, found), key=lambda mismatch: mismatch.step)

    def first(self, *causes: str) -> Mismatch | None:
        return next((mismatch for mismatch in self.mismatches if mismatch.cause in causes), None)

    @cached_property
    def has_skipped_steps(self) -> bool:
        return any(ours.skipped != theirs.skipped for ours, theirs in self.rows)

    @cached_property
    def has_other_workers(self) -> bool:
        return bool(last_setting(self.baseline, "workers", []) != last_setting(self.contender, "workers", []))

    @cached_property
    def sees_dice(self) -> bool:
        return bool(self._having("dice"))

    def drew_alike(self, step: int) -> bool:
        """False if the two are known to have drawn other random numbers by this step."""
        rows = [pair for pair in self._having("python_dice") if pair[0].step <= step]
        has_other_dice = self.have_other_dice(step) or any(
            ours.python_dice != theirs.python_dice for ours, theirs in rows
        )
        return not (has_other_dice or self.has_other_workers or self.has_skipped_steps)

    def have_other_dice(self, step: int) -> bool:
        """True if their framework's own random numbers are known to be out of step by then."""
        return any(ours.dice != theirs.dice for ours, theirs in self._having("dice") if ours.step <= step)

    def first_other_loss(self, tolerance: float) -> tuple[int, float, float] | None:
        """Return the first step with another loss, and both losses."""
        for ours, theirs in self._having("loss"):
            assert ours.loss is not None and theirs.loss is not None
            if not math.isclose(ours.loss, theirs.loss, rel_tol=tolerance, abs_tol=1e-9):
                return ours.step, ours.loss, theirs.loss
        return None

    def leap_of_loss(self) -> Mismatch | None:
        """Find a loss that parts at once from one that it had matched to rounding, which chaos does not do."""
        first = self.first_other_loss(1e-5)
        if not first or first != self.first_other_loss(1e-2) or not self.sees_dice or not self.drew_alike(first[0]):
            return None
        step, ours, theirs = first
        hint = f"step {step}: its loss leaps to {theirs:.5g}, where {self.baseline.name}'s is {ours:.5g}."
        return Mismatch(step, "loss", f"{hint} Compare the model, the data and the loss there.", step > 1)

    def repeated(self) -> Mismatch | None:
        """Find that one side goes through the same batches or random numbers again, where the other does not."""
        found = [
            self._repeated("sums", "batches", "batches", should_vary=bool(self.first("batches"))),
            self._repeated("dice", "randomness", "random numbers", should_vary=self._should_draw_anew()),
        ]
        return min(filter(None, found), key=lambda mismatch: mismatch.step, default=None)

    def _repeated(self, entry: str, cause: str, what: str, should_vary: bool) -> Mismatch | None:
        rows = self._having(entry)
        ours, theirs = (_first_repeat([pair[side] for pair in rows], entry) for side in (0, 1))
        if should_vary:
            ours, theirs = _stuck_from(rows, 0, entry) or ours, _stuck_from(rows, 1, entry) or theirs
        if ours and not theirs:
            hint = f"{self.baseline.name} repeats earlier {what} from step {ours}, and this one does not."
            return Mismatch(ours, cause, f"{hint} Compare the shuffling and the seeds.", True)
        if theirs and not ours:
            hint = f"from step {theirs} it repeats earlier {what}, which {self.baseline.name} does not."
            return Mismatch(theirs, cause, f"{hint} Does it shuffle and draw anew each time?", True)
        return None

    def other_data(self) -> Mismatch | None:
        """Find that the batches differ by more than another order or other random numbers would explain."""
        rows = [(ours.sums, theirs.sums) for ours, theirs in self._comparable_sums() if ours.sums and theirs.sums]
        if len(rows) < 8 or self.baseline.library != self.contender.library:
            return None
        for moment in (0, 1):
            ours, theirs = ([pair[side][0][moment] for pair in rows] for side in (0, 1))
            gap = abs(statistics.fmean(ours) - statistics.fmean(theirs))
            error = math.sqrt((statistics.variance(ours) + statistics.variance(theirs)) / len(rows))
            if gap > OTHER_DATA * error + 1e-3 * abs(statistics.fmean(ours)):
                hint = f"its batches hold other values than {self.baseline.name}'s, on average over the run."
                return Mismatch(1, "batches", f"{hint} Compare the data, its scaling and its augmentation.", False)
        return None

    def _should_draw_anew(self) -> bool:
        """True if both have dropout on, or began with the same random numbers."""
        if self.sees_dice and self.drew_alike(self._having("dice")[0][0].step):
            return True
        sides = (self.baseline, self.contender)
        return all(last_setting(side, "dropout", []) and last_setting(side, "mode", []) == ["train"] for side in sides)

    def _having(self, entry: str) -> list[tuple[JournalRow, JournalRow]]:
        return [pair for pair in self.rows if all(getattr(row, entry) is not None for row in pair)]

    def _samples(self) -> Mismatch | None:
        if any(last_setting(side, "sequence_first", False) for side in (self.baseline, self.contender)):
            return None

        def hint(ours: JournalRow, theirs: JournalRow) -> str:
            fact = f"its batches hold {theirs.samples} examples, and {self.baseline.name}'s {ours.samples}."
            return f"{fact} Compare the batch sizes, and how many batches make one update."

        rows = self._having("samples")
        if not self.rows:  # A runner keeps no journal, and its job says how large its batches are.
            sizes = [side.loop.batch_size if side.loop else None for side in (self.baseline, self.contender)]
            rows = [(JournalRow(step=1, samples=sizes[0]), JournalRow(step=1, samples=sizes[1]))] if all(sizes) else []
        return _first(rows, "batch-size", lambda a, b: a.samples == b.samples, hint)

    def _tokens(self) -> Mismatch | None:
        def hint(ours: JournalRow, theirs: JournalRow) -> str:
            fact = f"its batches hold {theirs.tokens:,.0f} tokens, and {self.baseline.name}'s {ours.tokens:,.0f}."
            return f"{fact} Compare the sequences' lengths, and where they are cut."

        # Padding and another order change the count as well, and then by less.
        rows = self._having("tokens")
        found = _first(rows, "tokens", lambda ours, theirs: ours.tokens == theirs.tokens, hint)
        later = [pair for pair in rows if found and pair[0].step >= found.step]
        totals = [sum(pair[side].tokens or 0 for pair in later) for side in (0, 1)]
        is_steady = all(len({pair[side].tokens for pair in later}) <= 2 for side in (0, 1))
        return found if is_steady or not math.isclose(*totals, rel_tol=0.05) else None

    def _comparable_sums(self) -> list[tuple[JournalRow, JournalRow]]:
        """One script may loop over data and the other over indices, so the numbers of arrays must be equal."""
        return [pair for pair in self._having("sums") if len(pair[0].sums or ()) == len(pair[1].sums or ())]

    def _batches(self) -> Mismatch | None:
        slack = 1e-4 if self.baseline.precision == self.contender.precision == "fp32" else 2e-3

        def are_equal(ours: JournalRow, theirs: JournalRow) -> bool:
            return all(
                abs(total - other_total) <= slack * (abs(total) + 10 * math.sqrt(squares))
                and math.isclose(squares, other_squares, rel_tol=10 * slack)
                for (total, squares), (other_total, other_squares) in zip(
                    ours.sums or (), theirs.sums or (), strict=True
                )
            )

        hint = f"its batch is not {self.baseline.name}'s. Compare the shuffling, the sampler and the augmentation."
        return _first(self._comparable_sums(), "batches", are_equal, lambda *_: hint)

    def _settings(self) -> Iterator[Mismatch]:
        if self.baseline.library != self.contender.library:
            return
        changes = [(row.step, 0, row.settings) for row in self.baseline.track.notes.journal if row.settings]
        changes += [(row.step, 1, row.settings) for row in self.contender.track.notes.journal if row.settings]
        by_step: dict[int, list[tuple[int, dict[str, Any]]]] = {}
        for step, side, settings in sorted(changes, key=lambda change: change[:2]):
            by_step.setdefault(step, []).append((side, settings))
        common = {ours.step for ours, _ in self.rows}
        current: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
        agreed: set[str] = set()
        waiting = list(SETTINGS)
        for step, changed in by_step.items():
            for side, settings in changed:
                current[side].update(settings)
            for name in [name for name in waiting if step in common and name in current[0] and name in current[1]]:
                ours, theirs = current[0][name], current[1][name]
                if _are_close(ours, theirs):
                    agreed.add(name)
                    continue
                waiting.remove(name)
                cause, what, advice = SETTINGS[name]
                if cause == "learning-rate" and isinstance(ours, list) and len(ours) != len(theirs):
                    cause = "tensor-learning-rate"
                hint = f"step {step}: {what} {_shown(theirs)}, and {self.baseline.name}'s {_shown(ours)}. {advice}"
                yield Mismatch(step, cause, hint, name in agreed)


def last_setting(evidence: Evidence, name: str, default: Any) -> Any:
    rows = reversed(evidence.track.notes.journal)
    return next((row.settings[name] for row in rows if name in row.settings), default)


def _first(
    rows: list[tuple[JournalRow, JournalRow]],
    cause: str,
    are_equal: Callable[[JournalRow, JournalRow], bool],
    hint: Callable[[JournalRow, JournalRow], str],
) -> Mismatch | None:
    for index, (ours, theirs) in enumerate(rows):
        if not are_equal(ours, theirs):
            return Mismatch(ours.step, cause, f"step {ours.step}: {hint(ours, theirs)}", agreed_before=index > 0)
    return None


def _first_repeat(rows: list[JournalRow], entry: str) -> int | None:
    """Return the first of several steps in a row, each unlike the others, that came just so before."""
    values = [str(getattr(row, entry)) for row in rows]
    seen = set()
    for index in range(len(values) - REPEATED_STEPS + 1):
        run = tuple(values[index : index + REPEATED_STEPS])
        if len(set(run)) == REPEATED_STEPS and run in seen:
            return rows[index].step
        seen.add(run)
    return None


def _stuck_from(rows: list[tuple[JournalRow, JournalRow]], side: int, entry: str) -> int | None:
    """Return the second step, if one side has two values at most, and the other a new one at most steps."""
    ours, theirs = (len({str(getattr(pair[each], entry)) for pair in rows}) for each in (side, 1 - side))
    is_stuck = len(rows) >= 8 and ours <= 2 and theirs > len(rows) / 2
    return rows[1][side].step if is_stuck else None


def _are_close(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_are_close, ours, theirs))
    if isinstance(ours, float | int) and isinstance(theirs, float | int):
        return math.isclose(ours, theirs, rel_tol=1e-5, abs_tol=1e-15)
    return bool(ours == theirs)


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " and ".join(map(_shown, value[:4])) or "none"
    return f"{value:.6g}" if isinstance(value, float) else str(value)[:60]
