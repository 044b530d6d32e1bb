"""Reduces two contenders' updates to the few numbers that the check and its diagnosis need."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evenbench.check.snapshots import Array, Snapshots, dot, is_buffer, norm
from evenbench.check.tensor_matching import Pair
from evenbench.records.checks import TensorFigure

#: The largest relative error of an update between honest float32 implementations.
TOLERANCE = 3e-3
#: A tensor that moves less than this share of the model's typical step is judged against that share.
#: A wide tolerance takes its place.
FLOOR_SHARE = 1e-3


@dataclass
class Difference:
    """One tensor at one step. With u the baseline's update, v the contender's, r = v − u and w the weights."""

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
    #: The median and the largest step of one element, for each side.
    u_steps: tuple[float, float]
    v_steps: tuple[float, float]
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
    """Return one list per step."""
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
            tensor.role = "noise" if tensor.pair in noisy else tensor.role
    return by_step


def is_sign_like(steps: list[tuple[float, float]]) -> bool:
    """Did most tensors move nearly every element equally far, as Adam's first step does?"""
    moving = [(median, largest) for median, largest in steps if largest]
    return 2 * sum(median > 0.9 * largest for median, largest in moving) > len(moving)


def _noise_only(first_step: list[Difference], last_step: list[Difference]) -> set[Pair]:
    """Find biases whose true gradient is zero, as before batch norm, where Adam blows rounding up to a step.

    Their gradients are as small as Adam's epsilon, so on both sides they fall short of the full step. Two sides
    that compute the first gradient alike have the same noise in it, and part only later.
    """
    trained = [tensor for tensor in first_step if tensor.role == "trained"]
    if not is_sign_like([tensor.u_steps for tensor in trained]):
        return set()
    full_step = max(tensor.u_steps[1] for tensor in trained)
    parted = {
        late.pair for early, late in zip(first_step, last_step, strict=True) if late.is_wrong and not early.is_wrong
    }
    return {
        tensor.pair
        for tensor in trained
        if tensor.is_vector
        and tensor.u > 0
        and tensor.v > 0
        and (abs(tensor.cosine) < 0.9 or (tensor.pair in parted and tensor.u_steps[0] < 0.5 * full_step))
        and max(tensor.u_steps[0], tensor.v_steps[0]) < 0.99 * full_step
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
        rounding=max(baseline.epsilon(pair.name), 2.0**-23) * norm(w),
        u_steps=_element_steps(u),
        v_steps=_element_steps(v),
        r_opposed=norm(r[np.sign(u) * np.sign(v) < 0]),
        role="buffer" if is_buffer(pair.name) else "trained",
    )


def _element_steps(update: Array) -> tuple[float, float]:
    lengths = np.abs(update[update != 0])
    # With few elements, the median says nothing of how they spread.
    return (float(np.median(lengths)), float(lengths.max())) if lengths.size > 1 else (0.0, 0.0)
