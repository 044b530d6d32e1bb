"""Reduces two contenders' updates to the few numbers that the check and its diagnosis need."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from evenbench.check.alignment import Alignment, Interval, Pair
from evenbench.check.distances import floors_of
from evenbench.check.tensor_files import Array, dot, norm


class ElementSteps(NamedTuple):
    """How far a tensor's elements moved, among those that moved at all."""

    median: float
    largest: float


@dataclass
class Difference:
    """How the sample of one tensor's update differs between the baseline and a contender.

    u is the baseline's update, v the contender's, r = v − u, and w the weights before them. The fields with these
    names hold their norms.
    """

    pair: Pair
    step: int
    size: int
    is_vector: bool
    u: float
    v: float
    r: float
    w: float
    u_dot_v: float
    r_dot_w: float
    r_dot_sign_w: float
    #: How long a residual rounding alone can leave.
    rounding: float
    u_steps: ElementSteps
    v_steps: ElementSteps
    #: The part of r that comes from elements which moved opposite ways.
    r_opposed: float
    floor: float
    error: float
    tolerance: float
    role: Literal["trained", "buffer", "noise"]

    @property
    def is_wrong(self) -> bool:
        return self.error > self.tolerance

    @property
    def scale(self) -> float:
        return self.u_dot_v / self.u**2 if self.u else 0.0

    @property
    def cosine(self) -> float:
        return self.u_dot_v / (self.u * self.v) if self.u and self.v else 0.0


def differences(aligned: Alignment, interval: Interval, errors: Array, limits: Array, share: float) -> list[Difference]:
    """Look closely at one interval, whose tensors' errors and limits are known."""
    weights, ours, theirs = aligned.updates(interval)
    lengths = aligned.lengths(interval)
    floors = floors_of(aligned, lengths, share)
    found = []
    for index, pair in enumerate(aligned.pairs):
        span = aligned.span(index)
        w, u, v = weights[span], ours[span], theirs[span]
        r = v - u
        difference = Difference(
            pair=pair,
            step=interval[1],
            size=w.size,
            is_vector=sum(side > 1 for side in aligned.baseline.notes.shapes[pair.name]) <= 1,
            u=float(lengths.u[index]),
            v=float(lengths.v[index]),
            r=float(lengths.r[index]),
            w=norm(w),
            u_dot_v=dot(u, v),
            r_dot_w=dot(r, w),
            r_dot_sign_w=dot(r, np.sign(w)),
            rounding=float(lengths.rounding[index]),
            u_steps=_element_steps(u),
            v_steps=_element_steps(v),
            r_opposed=norm(r[u * v < 0]),
            floor=float(floors[index]),
            error=float(errors[index]),
            tolerance=float(limits[index]),
            role="trained" if aligned.is_trained[index] else "buffer",
        )
        found.append(difference)
    return found


def is_sign_like(steps: list[ElementSteps]) -> bool:
    """Did most tensors move nearly every element equally far, as Adam's first step does?"""
    moving = [step for step in steps if step.largest]
    even = [step for step in moving if step.median > 0.9 * step.largest]
    return 2 * len(even) > len(moving)


def noise_only(first_step: list[Difference], last_step: list[Difference]) -> set[Pair]:
    """Find biases whose true gradient is zero, as before batch norm, where Adam blows rounding up to a step.

    Their gradients are as small as Adam's epsilon, so on both sides they fall short of the full step. Two sides
    that compute the first gradient alike have the same noise in it, and diverge only later.
    """
    trained = [tensor for tensor in first_step if tensor.role == "trained"]
    if not is_sign_like([tensor.u_steps for tensor in trained]):
        return set()
    full_step = max(tensor.u_steps.largest for tensor in trained)
    diverged = {
        late.pair for early, late in zip(first_step, last_step, strict=True) if late.is_wrong and not early.is_wrong
    }
    return {
        tensor.pair
        for tensor in trained
        if tensor.is_vector
        and tensor.u > 0
        and tensor.v > 0
        and (abs(tensor.cosine) < 0.9 or (tensor.pair in diverged and tensor.u_steps.median < 0.5 * full_step))
        and max(tensor.u_steps.median, tensor.v_steps.median) < 0.99 * full_step
    }


def _element_steps(update: Array) -> ElementSteps:
    lengths = np.abs(update[update != 0])
    # With few elements, the median says nothing of how they spread.
    if lengths.size <= 1:
        return ElementSteps(0.0, 0.0)
    return ElementSteps(float(np.partition(lengths, lengths.size // 2)[lengths.size // 2]), float(lengths.max()))
