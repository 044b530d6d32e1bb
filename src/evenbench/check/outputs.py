"""The same-work check by outputs: did the same inputs give the same logits, masks, latents or tokens?"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from evenbench.check.distances import HEADROOM, TOLERANCE, agreement_of
from evenbench.check.tensor_files import Array, norm, step_file
from evenbench.check.track import Evidence, coarsest
from evenbench.records.checks import UpdateCheck
from evenbench.records.plan import Checking
from evenbench.util.units import count_of

#: The output that holds generated tokens.
TOKENS = "tokens"
#: The output that holds how far each token's logit led the next one's, as a share of the logits' spread.
MARGINS = "margins"
#: A lead below this many tolerances is a near tie, which rounding may tip over.
NEAR_TIE = 5


def check_outputs(
    checking: Checking, baseline: Evidence, contender: Evidence, twin_of: Callable[[str], Evidence | None]
) -> UpdateCheck:
    """Compare the outputs by the workload's limit for the coarser precision, or else by one measured on a twin."""
    for side in (baseline, contender):
        if not side.track.notes.output_steps:
            advice = "For a check, give `trial.steps` a `predict` that returns the last ones."
            hint = f"{side.name} shows no outputs. {advice}"
            return UpdateCheck(status="unchecked", cause="no-outputs", hint=hint)
    precision = coarsest(baseline.precision, contender.precision)
    calibrated = {str(name): limit for name, limit in checking.tolerances.items()}
    check = compare_outputs(baseline, contender, calibrated.get(precision, TOLERANCE))
    if check.cause in ("precision", "outputs") and precision not in calibrated:
        twin = twin_of(precision)
        of_twin = compare_outputs(baseline, twin, np.inf).error if twin and twin.track.notes.output_steps else None
        if of_twin:
            check = compare_outputs(baseline, contender, max(TOLERANCE, HEADROOM * of_twin))
        elif precision != "fp32":
            hint = f"its outputs are {check.error:.1e} off, and no limit could be measured for them in {precision}."
            return UpdateCheck(status="unchecked", cause="no-limit", hint=hint)
    if check.status == "same":
        check.agreement = agreement_of(precision, has_error=bool(check.error))
    return check


def compare_outputs(baseline: Evidence, contender: Evidence, tolerance: float) -> UpdateCheck:
    """Compare a contender's outputs with the baseline's, at each step after which both were saved."""
    steps = sorted({*baseline.track.notes.output_steps} & {*contender.track.notes.output_steps})
    check = UpdateCheck(status="same", by="outputs", error=0.0, tolerance=min(tolerance, 1.0))
    values = tokens = 0
    for step in steps:
        check.step = step
        ours, theirs = _outputs(baseline.folder, step), _outputs(contender.folder, step)
        if lacking := sorted(ours.keys() - theirs.keys() - {MARGINS}):
            hint = f"its `predict` gives no {' or '.join(lacking)}, as {baseline.name}'s does."
            return UpdateCheck(status="unchecked", cause="no-outputs", hint=hint)
        for name in sorted(ours.keys() - {MARGINS}, key=lambda name: name == TOKENS):
            expected, actual = ours[name], theirs[name]
            if expected.shape != actual.shape:
                fact = f"its {name} have the shape {actual.shape}, not {expected.shape}."
                if name == TOKENS:
                    return _different(check, "length", f"{fact} Does it stop early?")
                return _different(check, "shape", f"{fact} Compare the models.")
            if not np.isfinite(actual).all():
                return _different(check, "not-finite", f"its {name} hold NaN or infinity. Does its precision overflow?")
            if not np.isfinite(expected).all() or not expected.any():
                hint = f"{baseline.name}'s {name} are zero or not finite, so matching them proves nothing."
                return UpdateCheck(status="unchecked", cause="no-outputs", hint=hint)
            if name == TOKENS:
                tokens += expected.size
                if divergence := _divergence(expected, actual, ours.get(MARGINS), tolerance):
                    return _different(check, "tokens", divergence)
                continue
            values += expected.size
            error = norm(actual - expected) / norm(expected)
            check.error = max(check.error or 0, error)
            if error > tolerance:
                return _different(check, *cause_of(name, error))
    check.step = None
    names = " and ".join(sorted(ours.keys() - {MARGINS, TOKENS}))
    check.covered = f"{count_of(values, 'value')} of {names}"
    if tokens:
        check.covered += f" and {tokens:,} greedy tokens"
    check.covered += f", from {count_of(len(steps), 'step')}"
    return check


def _outputs(folder: Path, step: int) -> dict[str, Array]:
    return {name: array.astype(np.float64) for name, array in load_file(step_file(folder, step)).items()}


def _different(check: UpdateCheck, cause: str, hint: str) -> UpdateCheck:
    return check.model_copy(update={"status": "different", "cause": cause, "hint": hint})


def cause_of(name: str, error: float) -> tuple[str, str]:
    fact = f"its {name} are {error:.1e} off."
    if error < 0.02:
        return "precision", f"{fact} Does one side compute in lower precision (TF32, bf16), or use another GELU?"
    return "outputs", f"{fact} Compare the weights, the padding and its mask, and the inputs' scaling."


def _divergence(expected: Array, actual: Array, margins: Array | None, tolerance: float) -> str | None:
    """Describe the first sequence of tokens that diverges from the baseline's other than at a near tie.

    After a near tie two sequences rightly diverge, so only a row's first difference counts.
    """
    for row in np.flatnonzero((expected != actual).any(axis=-1)):
        first = int(np.argmax(expected[row] != actual[row]))
        if margins is None or margins[row, first] > NEAR_TIE * tolerance:
            return (
                f"its sequence {row + 1} parts from the baseline's at new token {first + 1}, where that was no near "
                "tie. Does it sample, penalise repeats, or stop early and pad?"
            )
    return None
