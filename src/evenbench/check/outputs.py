"""The same-work check by outputs: did the same inputs give the same logits, masks, latents or tokens?"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from evenbench.check.snapshots import Array, norm, snapshot_file
from evenbench.check.updates import Evidence
from evenbench.records.checks import UpdateCheck
from evenbench.util.units import count_of

#: Generated tokens, and for each how far its logit led the next one's, as a share of the logits' spread.
TOKENS, MARGINS = "tokens", "margins"
#: A lead of fewer tolerances is a near tie, which rounding may tip over.
NEAR_TIE = 5


def check_outputs(baseline: Evidence, contender: Evidence, tolerance: float) -> UpdateCheck:
    for one in (baseline, contender):
        if not one.loop or not one.loop.checked_steps:
            hint = (
                f"{one.name} shows no outputs. For a check, give `trial.steps` a `predict` that returns the last ones."
            )
            return UpdateCheck(status="unchecked", cause="no-outputs", hint=hint)
    assert baseline.loop
    steps = baseline.loop.checked_steps
    check = UpdateCheck(status="same", by="outputs", error=0.0, tolerance=tolerance)
    values = tokens = 0
    for step in steps:
        ours, theirs = _outputs(baseline.folder, step), _outputs(contender.folder, step)
        if lacking := sorted(ours.keys() - theirs.keys() - {MARGINS}):
            hint = f"its `predict` gives no {' or '.join(lacking)}, as {baseline.name}'s does."
            return UpdateCheck(status="unchecked", cause="no-outputs", hint=hint)
        for name in sorted(ours.keys() - {MARGINS}, key=lambda name: name == TOKENS):
            standard, own = ours[name], theirs[name]
            if standard.shape != own.shape:
                cause, advice = (
                    ("length", "Does it stop early?") if name == TOKENS else ("shape", "Compare the models.")
                )
                return _different(
                    check, cause, f"its {name} have the shape {own.shape}, not {standard.shape}. {advice}"
                )
            if not np.isfinite(own).all():
                return _different(check, "not-finite", f"its {name} hold NaN or infinity. Does its precision overflow?")
            if not np.isfinite(standard).all() or not standard.any():
                hint = f"{baseline.name}'s {name} are zero or not finite, so matching them proves nothing."
                return UpdateCheck(status="unchecked", cause="no-outputs", hint=hint)
            if name == TOKENS:
                tokens += standard.size
                if parting := _parting(standard, own, ours.get(MARGINS), tolerance):
                    return _different(check, "tokens", parting)
                continue
            values += standard.size
            check.error = max(check.error or 0, error := norm(own - standard) / norm(standard))
            if error > tolerance:
                return _different(check, *_cause(name, error))
    names = " and ".join(sorted(ours.keys() - {MARGINS, TOKENS}))
    check.covered = f"{count_of(values, 'value')} of {names}" + f" and {tokens:,} greedy tokens" * bool(tokens)
    check.covered += f", from {count_of(len(steps), 'step')}"
    return check


def _outputs(folder: Path, step: int) -> dict[str, Array]:
    return {name: array.astype(np.float64) for name, array in load_file(snapshot_file(folder, step)).items()}


def _different(check: UpdateCheck, cause: str, hint: str) -> UpdateCheck:
    return check.model_copy(update={"status": "different", "cause": cause, "hint": hint})


def _cause(name: str, error: float) -> tuple[str, str]:
    fact = f"its {name} are {error:.1e} off."
    if error < 0.02:
        return "precision", f"{fact} Does one side compute in lower precision (TF32, bf16), or use another GELU?"
    return "outputs", f"{fact} Compare the weights, the padding and its mask, and the inputs' scaling."


def _parting(standard: Array, own: Array, margins: Array | None, tolerance: float) -> str | None:
    """After a near tie two sequences rightly go their own ways, so only a row's first difference counts."""
    for row in np.flatnonzero((standard != own).any(axis=-1)):
        first = int(np.argmax(standard[row] != own[row]))
        if margins is None or margins[row, first] > NEAR_TIE * tolerance:
            return (
                f"its sequence {row + 1} parts from the baseline's at new token {first + 1}, where that was no near "
                "tie. Does it sample, penalise repeats, or stop early and pad?"
            )
    return None
