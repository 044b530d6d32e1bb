"""The search for the first bad version. The same answers lead to the same probes, which is how it resumes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from evenbench.errors import InputError
from evenbench.records.bisections import Bisection, Probe, Version
from evenbench.records.gates import Gate

#: How often the versions at a border that shows no step are measured again.
MOST_REVIEWS = 3


@dataclass(frozen=True)
class Question:
    base: str
    head: str
    #: In place of the usual threshold of this gate.
    raised: tuple[Gate, float] | None = None
    wants_why: bool = False


@dataclass(frozen=True)
class Border:
    """A bad version, the good one nearest before it, and those between them that don't run."""

    before: str
    after: str
    between: list[str]
    step: Probe
    is_gradual: bool = False


class Search:
    def __init__(self, good: str, versions: list[Version], ask: Callable[[Question], Probe]) -> None:
        self._good = good
        self._versions = {version.name: version for version in versions}
        self._ask = ask
        self._probes: list[Probe] = []
        self._skipped: set[str] = set()
        #: Each version's latest probe against the good one.
        self._latest: dict[str, Probe] = {}
        #: Each version with its ancestors, as bits.
        self._bits = {name: 1 << number for number, name in enumerate(self._versions)}
        self._ancestry: dict[str, int] = {}
        for version in versions:
            self._ancestry[version.name] = self._bits[version.name]
            for parent in version.parents:
                self._ancestry[version.name] |= self._ancestry.get(parent, 0)

    def run(self) -> Bisection:
        last = list(self._versions)[-1]
        overall = self._probe(Question(self._good, last))
        if overall.outcome == "skipped":
            raise InputError(f"the bad version does not run: {overall.deciding.note}. Name one that does.")
        if overall.outcome != "bad":
            return self._result("none" if overall.outcome == "good" else "undecided", overall)
        border = self._border_before(last, overall.deciding)
        has_later_step = False
        while earlier := self._earlier_step(border):
            border, has_later_step = self._border_before(border.before, earlier), True
        if border.is_gradual:
            return self._result("spread", overall, spread=True)
        candidates = [*border.between, border.after]
        if border.step.outcome != "bad":
            return self._result("undecided", overall, candidates=candidates)
        spread = has_later_step or self._has_later_step(border, overall)
        step = {"step": border.step.deciding, "why": border.step.why, "spread": spread}
        if border.between:
            return self._result("undecided", overall, candidates=candidates, **step)
        return self._result("found", overall, first_bad=border.after, title=self._versions[border.after].title, **step)

    def _border_before(self, bad: str, slowdown: Gate) -> Border:
        """Halve the versions, and then hold the two at the border against each other."""
        # Half way up the step is where a version is told soonest.
        cut = max(slowdown.threshold or 0, math.sqrt(1 + max(0.0, slowdown.change or 0)) - 1)
        raised = (slowdown, cut) if slowdown.change else None
        is_bad = {bad: True}
        for _ in range(MOST_REVIEWS):
            while name := self._middle(is_bad):
                self._label(name, is_bad, raised)
            before, after, between = self._border(is_bad)
            step = self._probe(Question(before, after, wants_why=True))
            if step.outcome == "bad":
                break
            # Noise may have put one of the two on the wrong side. If not, they lie on a slope.
            was_bad = dict(is_bad)
            for name in filter(self._versions.__contains__, (before, after)):
                if name != bad:
                    self._label(name, is_bad, raised)
            reached = self._latest[before].change_in(slowdown) if before in self._latest else 0.0
            is_on_slope = 0.25 < reached / (slowdown.change or math.inf) < 0.75
            if is_on_slope or is_bad == was_bad:
                is_gradual = step.outcome == "good" and reached > (slowdown.threshold or 0) / 2
                return Border(before, after, between, step, is_gradual=is_gradual)
        return Border(before, after, between, step)

    def _label(self, name: str, is_bad: dict[str, bool], raised: tuple[Gate, float] | None) -> None:
        probe = self._probe(Question(self._good, name, raised))
        is_bad.pop(name, None)
        if probe.outcome == "skipped":
            self._skipped.add(name)
        elif probe.outcome == "undecided":  # If its estimate misleads, the border will show no step.
            is_bad[name] = any((gate.change or 0) > (gate.threshold or 0) for gate in probe.gates if gate.next_step)
        else:
            is_bad[name] = probe.outcome == "bad"

    def _suspects(self, is_bad: dict[str, bool]) -> tuple[str, int]:
        """Return the earliest bad version, and those of its ancestors that are not known to be good."""
        earliest = min((name for name in is_bad if is_bad[name]), key=lambda name: self._ancestry[name].bit_count())
        suspects = self._ancestry[earliest]
        for name in is_bad:
            if not is_bad[name] and not self._ancestry[name] & self._bits[earliest]:
                suspects &= ~self._ancestry[name]
        return earliest, suspects

    def _middle(self, is_bad: dict[str, bool]) -> str | None:
        earliest, suspects = self._suspects(is_bad)
        untried = [
            name for name, bit in self._bits.items() if bit & suspects and name not in {earliest, *self._skipped}
        ]
        half = suspects.bit_count() / 2
        return min(untried, key=lambda name: abs((self._ancestry[name] & suspects).bit_count() - half), default=None)

    def _border(self, is_bad: dict[str, bool]) -> tuple[str, str, list[str]]:
        after, suspects = self._suspects(is_bad)
        between = [name for name, bit in self._bits.items() if bit & suspects and name != after]
        parents = self._versions[between[0] if between else after].parents
        return next((parent for parent in parents if parent in self._versions), self._good), after, between

    def _earlier_step(self, border: Border) -> Gate | None:
        """Look for a smaller slowdown before the border, over which the raised threshold would have passed."""
        probe = self._latest.get(border.before) if border.step.outcome == "bad" else None
        usual = border.step.deciding.threshold or 0
        if not probe or not any(
            (gate.threshold or 0) > usual and (gate.change or 0) > usual * 2 / 3 for gate in probe.gates
        ):
            return None
        again = self._probe(Question(self._good, border.before))
        return again.deciding if again.outcome == "bad" else None

    def _has_later_step(self, border: Border, overall: Probe) -> bool:
        total = overall.deciding
        left = (1 + (total.change or 0)) / (1 + border.step.change_in(total)) - 1
        if border.after == overall.head or not total.change or left <= (total.threshold or 0):
            return False
        return self._probe(Question(border.after, overall.head)).outcome == "bad"

    def _probe(self, question: Question) -> Probe:
        probe = self._ask(question)
        self._probes.append(probe)
        if question.base == self._good:
            self._latest[question.head] = probe
        return probe

    def _result(
        self, outcome: Literal["found", "none", "spread", "undecided"], overall: Probe, **found: object
    ) -> Bisection:
        return Bisection.model_validate(
            {
                "outcome": outcome,
                "exit_status": 3 if outcome == "undecided" else 0,
                "good": self._good,
                "bad": overall.head,
                "total": overall.deciding,
                "skipped": [name for name in self._versions if name in self._skipped],
                "probes": self._probes,
                **found,
            }
        )
