"""The check of a quantised model: by how far it agrees with the original, or by its accuracy on labelled rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from evenbench.check.answers import Answers
from evenbench.records.checks import Check
from evenbench.util.units import count_of

#: On made-up inputs no loss is judged, unless the outputs explain less than this share of the original's variance.
LEAST_EXPLAINED = 0.5


@dataclass(frozen=True)
class Loss:
    rows: int
    #: The share of the variance of the original's outputs that it explains, in its worst output.
    explained: float
    #: For a classifier: how often it picks the original's class, and how often each is right.
    same_class: float | None = None
    accuracy: float | None = None
    original_accuracy: float | None = None
    #: As `explained`, of the outputs beside the classes.
    others_explained: float = 1.0

    @classmethod
    def of(cls, expected: Answers, answers: Answers, grading: dict[str, Any], has_classes: bool) -> Loss:
        cases, rows, labels = grading["cases"], grading["rows"], grading["labels"]
        shares = [_explained(expected, answers, cases, output) for output in range(len(expected.shapes(cases[0])))]
        if not (has_classes or labels) or f"{cases[0]}/top" not in expected.arrays:
            return cls(rows, min(shares))
        theirs, ours = (
            np.concatenate([side.arrays[f"{case}/top"] for case in cases])[:rows] for side in (expected, answers)
        )
        loss = cls(rows, min(shares), float(np.mean(ours == theirs)), others_explained=min(shares[1:], default=1.0))
        if not labels or theirs.shape != (len(labels),):
            return loss
        return replace(
            loss, accuracy=float(np.mean(ours == labels)), original_accuracy=float(np.mean(theirs == labels))
        )

    @property
    def agreement(self) -> float:
        return self.explained if self.same_class is None else min(self.same_class, self.others_explained)

    def figures(self) -> dict[str, float]:
        if self.accuracy is None or self.original_accuracy is None:
            return {}
        return {"accuracy": self.accuracy, "accuracy_lost": self.original_accuracy - self.accuracy}

    def judge(self, margin: float, has_own_data: bool, chance: float) -> Check:
        rows = count_of(self.rows, "held-out row" if has_own_data else "made-up row")
        lost = 1 - self.explained
        found = f"explains {self.explained:.1%} of the variance of the model's outputs, on {rows}"
        if self.same_class is not None:
            lost = 1 - self.same_class
            found = f"picks the model's own class {self.same_class:.1%} of the time, on {rows}"
        # Labels that the original hardly gets right are not its labels, and would excuse anything.
        if self.accuracy is not None and self.original_accuracy and self.original_accuracy > chance + (1 - chance) / 5:
            lost = max(0.0, self.original_accuracy - self.accuracy)
            found = (
                f"has an accuracy of {self.accuracy:.1%} against the model's {self.original_accuracy:.1%}, on {rows}"
            )
        if 1 - self.others_explained > lost:
            lost = 1 - self.others_explained
            found += f", and explains {self.others_explained:.1%} of the variance of its other outputs"
        check = Check(status="unchecked", by="quality", error=lost, tolerance=margin, covered=f"it {found}")
        if not has_own_data and self.explained >= LEAST_EXPLAINED:
            check.cause, check.hint = "made-up", f"in int8 it {found}, which says little of real ones. Give `data`."
        elif not has_own_data:
            check.status, check.cause = "different", "quality"
            check.hint = f"in int8 its outputs have little to do with the model's, on {rows}. Calibrate it on `data`."
        elif lost > margin + 1e-12:
            check.status, check.cause = "different", "quality"
            check.hint = f"in int8 it {found}. To accept that loss, raise `quality_margin` from {margin:g}."
        elif self.rows * margin < 1:
            needed = f" It takes {math.ceil(1 / margin):,}." if margin else ""
            check.cause, check.hint = "few-rows", f"in int8 it {found}, too few to show a loss of {margin:g}.{needed}"
        else:
            check.status = "same"
        return check


def _explained(expected: Answers, answers: Answers, cases: list[str], output: int) -> float:
    original, found = (np.stack([side.values(case, output) for case in cases]) for side in (expected, answers))
    finite = np.isfinite(original).all(axis=0)
    original, found = original[:, finite], np.nan_to_num(found[:, finite])
    variance = float(original.var(axis=0, ddof=1).sum())
    error = float(np.square(found - original).mean(axis=0).sum())
    return max(0.0, 1 - error / variance) if variance else float(not error)
