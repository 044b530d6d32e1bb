"""The same-work check by updates: did the same steps move the same weights the same way?"""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evenbench.check.diagnosis import Context, diagnose, list_names
from evenbench.check.differences import Difference, differences
from evenbench.check.snapshots import Snapshots, is_buffer, norm
from evenbench.check.tensor_matching import Pairing, pair_tensors
from evenbench.records.checks import UpdateCheck
from evenbench.records.plan import Precision
from evenbench.records.trials import Loop
from evenbench.util.units import count_of

CHECKED_STEPS = 2
#: Up to this many tolerances, a failure with no exact pattern may be one ReLU or max-pool that rounding tipped over.
MARGINAL = 10
GIVE_WEIGHTS = "For a check, wrap the loop in `trial.steps(batches, weights=…)`."


@dataclass(frozen=True)
class Evidence:
    """What one contender's check trial left."""

    name: str
    loop: Loop | None
    folder: Path
    params: dict[str, Any]
    precision: Precision = "fp32"


def check_updates(baseline: Evidence, contender: Evidence, tolerance: float, by_name: bool) -> UpdateCheck:
    """Compare a contender's first weight updates with the baseline's.

    With `by_name` the workload names the tensors, so that a tensor without a partner means other work.
    """
    ours, theirs = baseline.loop, contender.loop
    if theirs is None or not theirs.has_weights:
        return _unchecked("no-weights", f"it shows no weights. {GIVE_WEIGHTS}")
    if ours is None or not ours.has_weights:
        return _unchecked("no-weights", f"{baseline.name} shows no weights. {GIVE_WEIGHTS}")
    steps = ours.checked_steps
    if len(steps) < CHECKED_STEPS:
        return _unchecked(
            "too-little-moved",
            f"{baseline.name}'s weights moved too little in its first {count_of(ours.steps, 'step')} to prove "
            "anything. While `trial.checking`, use float32 weights and a full learning rate, and let "
            "`weights` return the current ones.",
        )
    if theirs.checked_steps != steps:
        hint = f"it ended after {count_of(theirs.steps, 'step')}, where {baseline.name} went on."
        return UpdateCheck(status="different", by="updates", cause="steps", hint=hint)
    if ours.batch_size and theirs.batch_size and ours.batch_size != theirs.batch_size:
        sizes = f"its batches hold {theirs.batch_size} examples, and {baseline.name}'s {ours.batch_size}."
        result = _compare(baseline, contender, tolerance, by_name)
        if result.status == "same":
            return result
        return result.model_copy(
            update={
                "status": "different",
                "by": "updates",
                "cause": "batch-size",
                "hint": f"{sizes} Use one batch size.",
            }
        )
    return _compare(baseline, contender, tolerance, by_name)


def is_marginal(check: UpdateCheck) -> bool:
    """Is this failure so small and unspecific that rounding alone may have caused it?"""
    vague = check.cause in ("precision", "momentum", "gradient")
    return check.by == "updates" and vague and (check.error or 0) < MARGINAL * (check.tolerance or 0)


def _compare(baseline: Evidence, contender: Evidence, tolerance: float, by_name: bool) -> UpdateCheck:
    ours, theirs = baseline.loop, contender.loop
    assert ours and theirs
    steps = ours.checked_steps
    base, other = Snapshots(baseline.folder), Snapshots(contender.folder)
    pairing = pair_tensors(base, other, steps[0])
    renamed = _other_names(base, other, baseline.name) if by_name else None
    if renamed:
        return renamed
    if unmatched := _unmatched(pairing, base, other, steps[-1], baseline.name):
        return unmatched

    by_step = differences(base, other, pairing.pairs, steps, tolerance)
    trained = [tensor for tensors in by_step for tensor in tensors if tensor.role == "trained"]
    result = UpdateCheck(
        status="same",
        by="updates",
        error=max(tensor.error for tensor in trained),
        tolerance=tolerance,
        covered=_coverage(by_step[-1], steps),
        tensors=[tensor.figure() for tensors in by_step for tensor in tensors],
    )
    context = Context(baseline.name, ours.batch_size, max(ours.ranks, theirs.ranks), baseline.params)
    cause = diagnose(by_step, context)
    if cause is None:
        return result
    if not cause.exact and _batches_differ(ours, theirs):
        return _unchecked(
            "other-batches",
            f"its first batches are not {baseline.name}'s, so the updates can't be compared. Draw the samples "
            "in the order of `trial.order(n)`, scale them alike, and don't augment while `trial.checking`.",
        )
    return result.model_copy(update={"status": "different", "cause": cause.word, "hint": cause.hint})


def _other_names(base: Snapshots, other: Snapshots, baseline: str) -> UpdateCheck | None:
    """Fail the check if the two sides share some tensor names, but not all names and shapes.

    A script with names of its own shares none, and is paired by values.
    """
    unlike = sorted(name for name, _ in base.shapes.items() ^ other.shapes.items())
    if not unlike or not base.shapes.keys() & other.shapes.keys():
        return None
    hint = (
        f"it trains other tensors than {baseline}: only one side has {list_names(unlike)}, or their shapes differ. "
        "Is a part frozen, or LoRA's target or rank another?"
    )
    return UpdateCheck(status="different", by="updates", cause="missing", hint=hint)


def _unmatched(pairing: Pairing, base: Snapshots, other: Snapshots, step: int, baseline: str) -> UpdateCheck | None:
    """Judge the trained tensors that found no partner."""
    only_ours = [name for name in pairing.only_in_baseline if not is_buffer(name)]
    only_theirs = [name for name in pairing.only_in_contender if not is_buffer(name)]
    missing = [name for name in only_ours if norm(base.update(step, name))]
    extra = [name for name in only_theirs if norm(other.update(step, name))]
    if not other.shapes:
        return _unchecked("no-weights", "its `weights` returned no floating-point tensors.")
    only_buffers_paired = all(is_buffer(pair.name) for pair in pairing.pairs)
    if (missing and only_theirs) or (extra and only_ours) or only_buffers_paired:
        their_size, our_size = sum(map(other.size, only_theirs)), sum(map(base.size, only_ours))
        counts = "" if their_size == our_size else f" ({their_size:,} unpaired values against {our_size:,})"
        return _unchecked(
            "other-start",
            f"it starts from other initial weights than {baseline}, in {list_names(only_theirs or only_ours)}{counts}. "
            "For a check, let every script load what `trial.start(weights)` returns.",
        )
    if missing:
        hint = f"{baseline} trains {list_names(missing)}, which is missing here. Is a bias or a layer left out?"
        return UpdateCheck(status="different", by="updates", cause="missing", hint=hint)
    if extra:
        hint = f"it trains {list_names(extra)}, which is missing in {baseline}. Has it an extra bias or layer?"
        return UpdateCheck(status="different", by="updates", cause="missing", hint=hint)
    return None


def _batches_differ(ours: Loop, theirs: Loop) -> bool:
    """Do the sums of the first batches show that the two sides saw other data?

    Only arrays of equal size are compared, since one script may loop over data and the other over indices.
    """
    for step, arrays in ours.batch_sums.items():
        others = theirs.batch_sums.get(step, [])
        if sorted(array[0] for array in arrays) != sorted(array[0] for array in others):
            continue
        for size, total, squares in arrays:
            slack = 1e-5 * math.sqrt(size * squares)
            if not any(
                size == other[0] and abs(total - other[1]) <= slack and math.isclose(squares, other[2], rel_tol=1e-5)
                for other in others
            ):
                return True
    return False


def _coverage(tensors: list[Difference], steps: list[int]) -> str:
    trained = [tensor for tensor in tensors if tensor.role == "trained" and tensor.u]
    values = count_of(sum(tensor.size for tensor in trained), "value")
    text = f"{count_of(len(trained), 'trained tensor')} ({values}) after steps {' and '.join(map(str, steps))}"
    if noise := [tensor.pair.name for tensor in tensors if tensor.role == "noise"]:
        text += f"; set aside, as holding only rounding noise: {list_names(noise)}"
    if buffers := [tensor.error for tensor in tensors if tensor.role == "buffer"]:
        text += f"; {count_of(len(buffers), 'buffer')} judged apart, up to {max(buffers):.1%} off"
    return text


def _unchecked(cause: str, hint: str) -> UpdateCheck:
    return UpdateCheck(status="unchecked", cause=cause, hint=hint)
