"""Whether two servers give the same embeddings, or the same scores in a reranking."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from evenbench.records.checks import Check

#: Of the spread among the baseline's own outputs. See docs/serving-check.md.
TOLERANCE = 0.07
#: Beyond these a probability in half precision says little of its logit.
LOGIT_RANGE = (-12, 5)
Matrix = NDArray[np.float64]


def compare_scores(baseline_name: str, expected: list[list[float]], found: list[list[float]], endpoint: str) -> Check:
    if not expected or not found:
        return Check(status="unchecked", cause="no-answers", hint="no outputs were stored. Run both in one study.")
    noun = "embeddings" if endpoint == "embeddings" else "scores"
    count = min(len(expected), len(found))
    widths = sorted({len(values) for values in expected}), sorted({len(values) for values in found})
    if widths[0] != widths[1] or len(widths[0]) > 1:
        hint = f"its {noun} have {widths[1][-1]:,} numbers each, and {baseline_name}'s {widths[0][0]:,}."
        return Check(status="different", by="outputs", cause="outputs", hint=f"{hint} Is it another model?")
    comparable = _directions if endpoint == "embeddings" else _logits
    error = distance(comparable(np.array(expected[:count])), comparable(np.array(found[:count])))
    if error is None:
        hint = f"{baseline_name} gives all texts the same {noun}, so a match would show nothing. Check its model."
        return Check(status="unchecked", cause="no-answers", hint=hint)
    covered = f"the embeddings of {count} texts" if endpoint == "embeddings" else f"{count * widths[0][0]} scores"
    check = Check(status="same", by="outputs", error=error, tolerance=TOLERANCE, covered=covered)
    if error <= TOLERANCE:
        return check
    hint = (
        f"its {noun} are off {baseline_name}'s by {error:.0%} of their spread (limit: {TOLERANCE:.0%}). "
        "Compare the models, their pooling and their prefixes. If it is quantised on purpose, say `check: none`."
    )
    return check.model_copy(update={"status": "different", "cause": "outputs", "hint": hint})


def distance(expected: Matrix, found: Matrix) -> float | None:
    """Return the error over the spread among the rows, since some models put all texts close together."""
    spread = float(np.linalg.norm(expected - expected.mean(axis=0)))
    return float(np.linalg.norm(found - expected)) / spread if spread > 1e-9 else None


def _directions(vectors: Matrix) -> Matrix:
    """Some servers scale a vector to the length 1, and some don't."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))


def _logits(scores: Matrix) -> Matrix:
    """Some servers give a model's logit, and some its sigmoid."""
    if scores.min() >= 0 and scores.max() <= 1:
        scores = np.clip(scores, 1e-9, 1 - 1e-9)
        scores = np.log(scores / (1 - scores))
    return np.clip(scores, *LOGIT_RANGE).reshape(-1, 1)
