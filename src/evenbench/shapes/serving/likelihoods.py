"""Whether two servers give their tokens the same probabilities. That shows far smaller changes than their texts do."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from evenbench.records.loads import Answer, Service

#: The least limit on the error of a log-probability, by the lower precision of the two. See docs/serving-check.md.
LEAST_LIMITS = {"fp32": 0.012, "fp16": 0.012, "bf16": 0.15}
#: Two servers may be this many times as far apart as the baseline is from itself.
OWN_ERRORS = 3
FEWEST_VALUES = 50
#: Every bfloat16 of 4 or more is a multiple of this, as the logits of the best choices usually are.
BFLOAT16_STEP = 1 / 32
#: Rounding tips a choice only where the best two lie within this many limits.
NEAR_TIE = 3


@dataclass(frozen=True)
class Likelihoods:
    error: float
    limit: float
    values: int


def has_log_probabilities(service: Service) -> bool:
    return sum(len(best) for answer in service.answers for best in answer.log_probabilities) >= FEWEST_VALUES


def limit_for(baseline: Service, precisions: tuple[str, str]) -> float:
    own_error = _root_mean_square(list(_differences(baseline.answers, baseline.repeats)))
    if _has_bfloat16_logits(baseline):
        precisions = "bf16", precisions[1]
    return max(OWN_ERRORS * own_error, *(LEAST_LIMITS.get(name, LEAST_LIMITS["bf16"]) for name in precisions))


def compare_likelihoods(baseline: Service, server: Service, precisions: tuple[str, str]) -> Likelihoods | None:
    """Return None unless both gave enough of them."""
    differences = list(_differences(baseline.answers, server.answers))
    if len(differences) < FEWEST_VALUES:
        return None
    if _has_bfloat16_logits(server):
        precisions = precisions[0], "bf16"
    return Likelihoods(_root_mean_square(differences), limit_for(baseline, precisions), len(differences))


def clear_partings(scored: Service, other: Service, precisions: tuple[str, str]) -> int:
    """Count the answers in which a server without log-probabilities parts from one with them before any near tie."""
    near_tie = NEAR_TIE * limit_for(scored, precisions)
    pairs = zip(scored.answers, other.answers, strict=False)
    return sum(_least_lead(ours, theirs) > near_tie for ours, theirs in pairs if not theirs.failure)


def _has_bfloat16_logits(service: Service) -> bool:
    """Then the choices for one place lie whole steps apart. By chance, a fifteenth of the gaps would."""
    places = [best for answer in service.answers for best in answer.log_probabilities]
    gaps = [best[0] - value for best in places for value in best[1:]]
    return sum(abs(math.remainder(gap, BFLOAT16_STEP)) < 1e-3 for gap in gaps) > len(gaps) / 2


def _differences(expected: list[Answer], found: list[Answer]) -> Iterator[float]:
    """Pair the best choices by rank, as servers spell tokens differently. Where two answers part, the pairs end."""
    for first, second in zip(expected, found, strict=False):
        for place, best in enumerate(zip(first.log_probabilities, second.log_probabilities, strict=False)):
            yield from (ours - theirs for ours, theirs in zip(*best, strict=False))
            if first.tokens[place] != second.tokens[place]:
                break


def _least_lead(scored: Answer, other: Answer) -> float:
    """Return the best choice's smallest lead up to where the texts part, or 0 if they can't be seen to."""
    ours, theirs = scored.text.lstrip(), other.comparable_text
    least = math.inf
    for text, best in zip(accumulate(scored.tokens), scored.log_probabilities, strict=True):
        so_far = text.lstrip()
        if len(best) < 2 or not ours.startswith(so_far) or so_far.startswith(theirs):
            return 0.0
        least = min(least, best[0] - best[1])
        if not theirs.startswith(so_far):
            return least
    return 0.0


def _root_mean_square(values: list[float]) -> float:
    return math.hypot(*values) / math.sqrt(max(1, len(values)))
