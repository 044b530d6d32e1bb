"""Reduces two contenders' updates to the few numbers that the check and its diagnosis need."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from evenbench.check.snapshots import FLOAT32_EPSILON, Array, Snapshots, dot, is_buffer, norm
from evenbench.check.tensor_matching import Pair
from evenbench.records.checks import TensorFigure

#: The largest relative error of an update between honest float32 implementations.
TOLERANCE = 3e-3
#: A tensor that moves less than this share of the model's typical step is judged against that share.
#: A tolerance above the default replaces this share.
FLOOR_SHARE = 1e-3


class ElementSteps(NamedTuple):
    """How far a tensor's elements moved, among those that moved at all."""

    median: float
    largest: float


@dataclass
class Difference:
    """How one tensor's update at one step differs between the baseline and a contender.

    u is the baseline's update, v the contender's, r = v − u, and w the initial weights. The fields with these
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
    floor: float = 0.0
    tolerance: float = TOLERANCE
    role: Literal["trained", "buffer", "noise"] = "trained"

    @property
    def error(self) -> float:
        return self.r / (max(self.u, self.floor, self.rounding / self.tolerance) or 1.0)

    @property
    def is_wrong(self) -> bool:
        return self.error > self.tolerance

    @property
    def scale(self) -> float:
        return self.u_dot_v / self.u**2 if self.u else 0.0

    @property
    def cosine(self) -> float:
        return self.u_dot_v / (self.u * self.v) if self.u and self.v else 0.0

    def figure(self) -> TensorFigure:
        return TensorFigure(
            name=self.pair.name,
            paired_with=self.pair.other,
            step=self.step,
            size=self.size,
            role=self.role,
            error=self.error,
            scale=self.scale,
            baseline_norm=self.u,
            norm=self.v,
        )


def differences(
    baseline: Snapshots, contender: Snapshots, pairs: list[Pair], steps: list[int], tolerance: float
) -> list[list[Difference]]:
    """Compare the updates of each pair of tensors, and return one list per step."""
    by_step = [[_difference(baseline, contender, pair, step) for pair in pairs] for step in steps]
    for tensor in itertools.chain(*by_step):
        tensor.tolerance = tolerance
    share = tolerance if tolerance > TOLERANCE else FLOOR_SHARE
    noisy = _noise_only(by_step[0], by_step[-1])
    for tensors in by_step:
        moving = [tensor for tensor in tensors if tensor.role == "trained" and tensor.u]
        typical = math.sqrt(sum(t.u**2 for t in moving) / max(1, sum(t.size for t in moving)))
        for tensor in tensors:
            tensor.floor = share * typical * math.sqrt(tensor.size)
            if tensor.pair in noisy:
                tensor.role = "noise"
    return by_step


def is_sign_like(steps: list[ElementSteps]) -> bool:
    """Did most tensors move nearly every element equally far, as Adam's first step does?"""
    moving = [step for step in steps if step.largest]
    even = [step for step in moving if step.median > 0.9 * step.largest]
    return 2 * len(even) > len(moving)


def _noise_only(first_step: list[Difference], last_step: list[Difference]) -> set[Pair]:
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


def _difference(baseline: Snapshots, contender: Snapshots, pair: Pair, step: int) -> Difference:
    w, u, v = pair.updates(baseline, contender, step)
    r = v - u
    return Difference(
        pair=pair,
        step=step,
        size=w.size,
        is_vector=sum(side > 1 for side in baseline.shapes[pair.name]) <= 1,
        u=norm(u),
        v=norm(v),
        r=norm(r),
        w=norm(w),
        u_dot_v=dot(u, v),
        r_dot_w=dot(r, w),
        r_dot_sign_w=dot(r, np.sign(w)),
        # The baseline's, or float32's: a contender can't widen its own tolerance by a coarser type.
        rounding=max(baseline.epsilon(pair.name), FLOAT32_EPSILON) * norm(w),
        u_steps=_element_steps(u),
        v_steps=_element_steps(v),
        r_opposed=norm(r[np.sign(u) * np.sign(v) < 0]),
        role="buffer" if is_buffer(pair.name) else "trained",
    )


def _element_steps(update: Array) -> ElementSteps:
    lengths = np.abs(update[update != 0])
    # With few elements, the median says nothing of how they spread.
    if lengths.size <= 1:
        return ElementSteps(0.0, 0.0)
    return ElementSteps(float(np.median(lengths)), float(lengths.max()))
