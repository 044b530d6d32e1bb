"""The check of a runtime's answers against the model's own, by limits that are measured on that model."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from evenbench.check.distances import HEADROOM, agreement_of
from evenbench.check.tensor_files import Array
from evenbench.records.checks import Check
from evenbench.util.units import count_of

#: No limit is tighter than this, since runtimes add in other orders and approximate erf and exp.
LEAST_LIMIT = 1e-4
#: A limit is at most this share of how far two inputs' answers lie apart, or a wrong input's answer would pass.
SPREAD_SHARE = 0.25
#: Answers that vary less than this share of the model's are taken for one stored answer.
STUCK_SHARE = 0.02
#: A quantised model's error on one batch scatters widely.
INT8_HEADROOM = 10.0
LEAST_INT8_LIMIT = 0.1
#: Runtimes write a large number where a mask put infinity.
AS_INFINITE = 1e4
ADVICE = {
    "integers": "other values of its further integers. Was one frozen at export?",
    "padded": "a padded input. Was the mask lost?",
    "zeros": "an input padded with token 0. Was a mask or a branch on the tokens lost?",
    "other": "an input of another shape. Was a length or a branch on it frozen at export?",
    "usual": "the usual inputs. Was dropout left on, or does the model take another path when exported?",
}
UNUSUAL = "inputs with {} values. Was a branch on the values frozen at export?"


@dataclass(frozen=True)
class Answers:
    """Samples of a model's outputs, by case."""

    arrays: dict[str, Array]
    #: The error of each case on which the call failed, and the input that it changed in each.
    refused: dict[str, str]
    altered: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> Answers:
        with np.load(path) as file:
            arrays = dict(file)
        return cls(arrays, **json.loads(str(arrays.pop("notes"))))

    def shapes(self, case: str) -> list[tuple[int, ...]]:
        keys = takewhile(self.arrays.__contains__, (f"{case}/{output}/shape" for output in count()))
        return [tuple(self.arrays[key].tolist()) for key in keys]

    def values(self, case: str, output: int) -> Array:
        return self.arrays[f"{case}/{output}/values"]


class AnswerKey:
    """The model's own answers, and those of its twins, whose weights and inputs are off by a rounding error."""

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        self._folder = folder
        self.expected = Answers.read(folder / "expected.npz")
        self.cases: list[str] = facts["cases"]
        self.usual = [case for case in self.cases if case.startswith("usual")]
        self.other_shapes: list[str] = facts["other_shapes"]
        self._names: list[str] = facts["output_names"]
        #: Errors are relative to an output's usual size, since one answer may be near zero.
        self._sizes = [
            statistics.fmean(_size(self.expected.values(case, output)) for case in self.usual)
            for output in range(len(self._names))
        ]

    def judge(self, answers: Answers, cases: Sequence[str], precision: str) -> Check:
        """Compare the answers to these cases. Quantised ones are held only to what no loss of precision excuses."""
        answered = [case for case in cases if case not in answers.refused]
        if flaw := self._flaw(answers, cases, answered) or self._randomness():
            return flaw
        check = Check(status="same", by="outputs", covered=self._covered(answered))
        if precision == "int8":
            check = self._against_own_loss(answers, answered) or check
        else:
            check = self._against_limits(answers, answered, precision, check)
        if check.status == "same" and answers.refused:
            hint = "it takes only the timed shape, and the model takes others. If yours never vary, set shapes=fixed."
            return Check(status="unchecked", cause="fixed-shape", hint=hint)
        return check

    def _flaw(self, answers: Answers, cases: Sequence[str], answered: list[str]) -> Check | None:
        for case in cases:
            if case in answers.refused and case not in self.other_shapes:
                return _different("refused", f"it fails on an input that the model takes: {answers.refused[case]}")
        if answers.altered and not self.expected.altered:
            return _different("inputs", f"it changes its input {next(iter(answers.altered.values()))}. Work on a copy.")
        for case in answered:
            expected, found = self.expected.shapes(case), answers.shapes(case)
            if found != expected:
                return _different("shape", f"its outputs have the shapes {found}, not {expected}, on {_advice(case)}")
            for output, name in enumerate(self._names):
                ours, theirs = answers.values(case, output), self.expected.values(case, output)
                if (np.isfinite(theirs) > np.isfinite(ours)).any():
                    return _different("not-finite", f"its {name} hold NaN or infinity. Does its precision overflow?")
                if not (ours[np.isinf(theirs)] * np.sign(theirs[np.isinf(theirs)]) >= AS_INFINITE).all():
                    return _different("outputs", f"its {name} lack the model's infinities, on {_advice(case)}")
        usual = [case for case in answered if case in self.usual]
        for output, name in enumerate(self._names):
            spread = self._spread(self.expected, usual, output)
            if spread > LEAST_LIMIT and self._spread(answers, usual, output) < STUCK_SHARE * spread:
                return _different("cached", f"it gives one {name} for different inputs. Does it keep an old answer?")
        return None

    def _randomness(self) -> Check | None:
        again = Answers.read(self._folder / "again.npz")
        if max(self._worst(again, self.cases, output)[0] for output in range(len(self._names))) <= LEAST_LIMIT:
            return None
        hint = "the model itself answers one input in different ways. Switch off its dropout, sampling or state."
        return Check(status="unchecked", cause="random", hint=hint)

    def _against_limits(self, answers: Answers, cases: list[str], precision: str, same: Check) -> Check:
        twin = Answers.read(self._folder / f"twin-{precision}.npz")
        findings = []
        for output, name in enumerate(self._names):
            error, _ = self._worst(answers, cases, output)
            limit = max(LEAST_LIMIT, HEADROOM * self._worst(twin, self.cases, output)[0])
            if error > limit:
                where = _advice(next(case for case in cases if self._worst(answers, [case], output)[0] > limit))
                check = _different(
                    "outputs", f"its {name} are {error:.1e} off, over the limit of {limit:.1e}, on {where}"
                )
                return check.model_copy(update={"error": error, "tolerance": limit})
            alike = [each for each in self.cases if each not in self.other_shapes]
            spread = self._spread(self.expected, alike, output)
            findings.append((error, min(limit, SPREAD_SHARE * spread) if spread else limit, spread))
        error, limit, _ = max(findings, key=lambda finding: finding[0] / finding[1])
        if error > limit or not any(spread for _, _, spread in findings):
            hint = (
                f"the model's answers to different inputs lie too close to be told apart in {precision}. Give `data`."
            )
            return Check(status="unchecked", cause="no-limit", hint=hint, error=error)
        agreement = agreement_of(precision, has_error=bool(error))
        return same.model_copy(update={"error": error, "tolerance": limit, "agreement": agreement})

    def _against_own_loss(self, answers: Answers, cases: list[str]) -> Check | None:
        """Find an input on which it is much further off than on the usual ones. Extreme values are rightly clipped."""
        others = [case for case in cases if case in self.other_shapes or case == "padded"]
        for output, name in enumerate(self._names):
            usual_error, _ = self._worst(answers, [case for case in cases if case in self.usual], output)
            error, case = self._worst(answers, others, output)
            if error > max(INT8_HEADROOM * usual_error, LEAST_INT8_LIMIT):
                return _different(
                    "outputs", f"its {name} are {error:.1e} off, not {usual_error:.1e}, on {_advice(case)}"
                )
        return None

    def _worst(self, answers: Answers, cases: Sequence[str], output: int) -> tuple[float, str]:
        """Return an output's largest error, and its case. A twin that picks other boxes or tokens gives none there."""
        alike = [case for case in cases if answers.shapes(case) == self.expected.shapes(case)]
        errors = [
            (self._error(self.expected.values(case, output), answers.values(case, output), output), case)
            for case in alike
        ]
        return max(errors, default=(0.0, ""))

    def _error(self, expected: Array, found: Array, output: int) -> float:
        finite = np.isfinite(expected)
        size = max(self._sizes[output], _size(expected))
        distance = _size(found[finite] - expected[finite])
        return distance / size if size else distance

    def _spread(self, answers: Answers, cases: list[str], output: int) -> float:
        """Return how far the answers typically lie from the first one."""
        first, *others = (answers.values(case, output) for case in cases)
        distances = [self._error(first, other, output) for other in others if other.shape == first.shape]
        return statistics.median(list(filter(None, distances)) or [0.0])

    def _covered(self, cases: list[str]) -> str:
        kinds = ["padded"] if "padded" in cases else []
        kinds += ["of other shapes"] if set(cases) & set(self.other_shapes) else []
        some = f", some {' or '.join(kinds)}" if kinds else ""
        names = " and ".join(self._names) if len(self._names) < 3 else count_of(len(self._names), "output")
        return f"{names} on {len(cases)} batches that no export saw{some}"


def _size(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return math.sqrt(float(np.mean(np.square(finite)))) if finite.size else 0.0


def _advice(case: str) -> str:
    return ADVICE.get(case.partition("-")[0]) or UNUSUAL.format(case)


def _different(cause: str, hint: str) -> Check:
    return Check(status="different", by="outputs", cause=cause, hint=hint)
