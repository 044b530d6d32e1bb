"""Checks that two contenders train the same tensors from the same initial values."""

from __future__ import annotations

import numpy as np

from evenbench.check.alignment import Alignment
from evenbench.check.diagnosis import list_names
from evenbench.check.tensor_files import is_buffer
from evenbench.check.track import Track
from evenbench.records.checks import UpdateCheck

#: Two draws from one initialiser have spreads within this factor, given so many values.
SPREAD_FACTOR = 1.5
FEWEST_VALUES = 128


def other_names(base: Track, other: Track, baseline: str) -> UpdateCheck | None:
    """Fail the check if the two sides share some of a workload's tensor names, but not all names and shapes.

    A script with names of its own shares none, and is paired by values.
    """
    ours, theirs = base.notes.shapes, other.notes.shapes
    unlike = sorted(name for name, _ in ours.items() ^ theirs.items())
    if not unlike or not ours.keys() & theirs.keys():
        return None
    hint = (
        f"it trains other tensors than {baseline}: only one side has {list_names(unlike)}, or their shapes differ. "
        "Is a part frozen, or LoRA's target or rank another?"
    )
    return _different("missing", hint)


def unmatched(aligned: Alignment, baseline: str) -> UpdateCheck | None:
    """Judge the trained tensors that found no partner."""
    base, other = aligned.baseline, aligned.contender
    ours, theirs = ([name for name in track.notes.counts if not is_buffer(name)] for track in (base, other))
    paired, their_paired = {pair.name for pair in aligned.pairs}, {pair.other for pair in aligned.pairs}
    only_ours = [name for name in ours if name not in paired]
    only_theirs = [name for name in theirs if name not in their_paired]
    missing, extra = list(filter(base.has_moved, only_ours)), list(filter(other.has_moved, only_theirs))
    if (missing and only_theirs) or (extra and only_ours) or not aligned.is_trained.any():
        our_size, their_size = sum(map(base.size, ours)), sum(map(other.size, theirs))
        if our_size != their_size and sum(map(base.size, missing)) != sum(map(other.size, extra)):
            hint = f"it has {their_size:,} weights, and {baseline} {our_size:,}. Compare the layers and their widths."
            return _different("weights", hint)
        hint = (
            f"it starts from other initial weights than {baseline}, in {list_names(only_theirs or only_ours)}. "
            "For a check, let every script load what `trial.start(weights)` returns."
        )
        other_start = UpdateCheck(status="unchecked", cause="other-start", hint=hint)
        return _other_initialiser(base, other, only_theirs, baseline) or other_start
    if missing:
        hint = f"{baseline} trains {list_names(missing)}, which is missing here. Is a bias or a layer left out?"
        return _different("missing", hint)
    if extra:
        hint = f"it trains {list_names(extra)}, which is missing in {baseline}. Has it an extra bias or layer?"
        return _different("missing", hint)
    return None


def _other_initialiser(base: Track, other: Track, names: list[str], baseline: str) -> UpdateCheck | None:
    """Where both have the same tensors, tell other draws from draws of another size."""
    if base.notes.shapes != other.notes.shapes:
        return None
    for name in names:
        ours, theirs = (float(np.sqrt(np.mean(track.start[track.spans[name]] ** 2))) for track in (base, other))
        if base.notes.counts[name] >= FEWEST_VALUES and max(ours, theirs) > SPREAD_FACTOR * min(ours, theirs):
            hint = f"its {name} starts with values of about {theirs:.2g}, and {baseline}'s with {ours:.2g}."
            return _different("initial-weights", f"{hint} Compare the initialisers, and which weights are loaded.")
    return None


def _different(cause: str, hint: str) -> UpdateCheck:
    return UpdateCheck(status="different", by="updates", cause=cause, hint=hint, step=1)
