"""Says why two contenders' updates differ, from the shape of the difference."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from evenbench.check.differences import Difference, is_sign_like
from evenbench.util.words import first_few


@dataclass(frozen=True)
class Cause:
    """Why two contenders' updates differ."""

    #: What is stored as the check's `cause`.
    word: str
    hint: str
    #: True when other batches could not have given this pattern.
    exact: bool = True


@dataclass(frozen=True)
class Context:
    """What a diagnosis needs to know besides the updates."""

    baseline: str
    batch_size: int | None
    ranks: int
    #: The baseline's settings, where `lr`, `momentum` and `nesterov` sharpen a hint.
    params: dict[str, Any]

    def number(self, key: str) -> float | None:
        value = self.params.get(key)
        return float(value) if isinstance(value, int | float) else None


def diagnose(by_step: list[list[Difference]], context: Context) -> Cause | None:
    """Return the cause, or None when the trained tensors agree."""
    first = [tensor for tensor in by_step[0] if tensor.role == "trained"]
    last = [tensor for tensor in by_step[-1] if tensor.role == "trained"]
    wrong = [tensor for tensor in first if tensor.is_wrong]
    wrong_later = [tensor for tensor in last if tensor.is_wrong]
    if not wrong:
        # A small decay hides under the tolerance, but nothing else lies exactly along the weights.
        return _weight_decay(first, context) or (_second_step(last, context) if wrong_later else None)
    return (
        _frozen(first, wrong, context)
        or _scaled(first, wrong, context)
        or _weight_decay(first, context)
        or _optimiser(first, wrong, context)
        or _noise_or_gradient(wrong, context)
    )


def diagnose_late(by_interval: list[list[Difference]], context: Context) -> Cause | None:
    """Find an exact pattern where updates begin to diverge, or just after: a change may start within an interval."""
    for differences in by_interval:
        tensors = [tensor for tensor in differences if tensor.role == "trained"]
        wrong = [tensor for tensor in tensors if tensor.is_wrong]
        if not any(tensor.size >= 16 for tensor in wrong):  # A few values are parallel by chance.
            continue
        cause = _frozen(tensors, wrong, context) or _scaled(tensors, wrong, context) or _weight_decay(tensors, context)
        if cause and cause.word == "nesterov":
            return Cause("learning-rate", f"{cause.hint.partition(' Nesterov')[0]} Compare the schedules.")
        if cause and cause.exact:
            return cause
    return None


def list_names(names: list[str]) -> str:
    return first_few(names, 3)


def _names(tensors: list[Difference]) -> str:
    return list_names([tensor.pair.other for tensor in tensors])


def _frozen(tensors: list[Difference], wrong: list[Difference], context: Context) -> Cause | None:
    """Recognise tensors that moved on one side only."""
    step = f"step {tensors[0].step}"
    if not any(tensor.v for tensor in tensors):
        return Cause(
            "no-update",
            f"{step}: no tensor moved. Is the optimiser's step missing, are gradients accumulated over more "
            "batches, or does `weights` return a stale copy?",
        )
    if frozen := [tensor for tensor in wrong if not tensor.v]:
        return Cause("frozen", f"{step}: {_names(frozen)} did not move. Frozen, or not given to the optimiser?")
    if thawed := [tensor for tensor in wrong if not tensor.u]:
        return Cause("frozen", f"{step}: {_names(thawed)} moved here, but is frozen in {context.baseline}.")
    return None


def _scaled(tensors: list[Difference], wrong: list[Difference], context: Context) -> Cause | None:
    """Recognise updates with the right direction and the wrong length."""

    # Weight decay, which a scaled loss leaves as it was, bends the direction a little.
    def is_scaled(tensor: Difference) -> bool:
        sideways = math.sqrt(max(0.0, 1 - tensor.cosine**2))
        return sideways < min(0.25, 0.25 * abs(tensor.scale - 1) / max(1.0, abs(tensor.scale)))

    if not all(map(is_scaled, wrong)):
        return None
    scale = min(wrong, key=lambda tensor: 1 - abs(tensor.cosine)).scale
    step = f"step {wrong[0].step}"
    agreeing = [t for t in tensors if t.error <= t.tolerance < abs(scale - 1) / 2 and t.u > t.floor]
    if agreeing or not all(_near(tensor.scale, scale, 0.1) for tensor in wrong):
        return Cause(
            "tensor-learning-rate",
            f"{step}: {_names(wrong)} moved the same way, but {scale:.3g} times as far. "
            "Do these tensors have a learning rate of their own?",
        )
    fact = f"{step}, every tensor: the same direction, {scale:.3g} times as far."
    batch = context.batch_size or 1
    if scale < 0:
        return Cause("sign", f"{step}, every tensor: the opposite direction. Is the loss's sign flipped?")
    if batch > 1 and (_near(scale, batch) or _near(1 / scale, batch)):
        here, there = ("summed", "takes its mean") if scale > 1 else ("averaged", "takes its sum")
        question = f"Is the loss {here} over the batch where {context.baseline} {there}?"
        return Cause("summed-loss", f"{fact} The batch holds {batch} examples. {question}")
    if context.ranks > 1 and (_near(scale, context.ranks) or _near(1 / scale, context.ranks)):
        question = "Are gradients summed over them on one side and averaged on the other?"
        return Cause("summed-ranks", f"{fact} There are {context.ranks} ranks. {question}")
    momentum = context.number("momentum")
    lookahead = 1 + (0.9 if momentum is None else momentum)
    if lookahead > 1 and (_near(scale, lookahead) or _near(1 / scale, lookahead)):
        return Cause(
            "nesterov",
            f"{fact} Nesterov momentum of {lookahead - 1:.3g} does that: does one side have plain momentum, "
            "or no momentum? If not, compare the learning rates.",
        )
    return Cause("learning-rate", f"{fact} Is the learning rate different, the loss scaled, or a gradient clipped?")


def _weight_decay(tensors: list[Difference], context: Context) -> Cause | None:
    """Recognise a difference between the updates that lies along the weights themselves."""
    clear = [t for t in tensors if t.w and t.r > max(2 * t.rounding, t.tolerance / 30 * t.u) and t.size >= 16]
    residual = math.sqrt(sum(t.r**2 for t in clear))
    if not residual:
        return None
    along = sum(t.r_dot_w for t in clear)
    squared_weights = sum(t.w**2 for t in clear)
    side = "more" if along < 0 else "less"
    fact = f"step {tensors[0].step}: the updates differ along the weights themselves"
    if abs(along) > 0.9 * residual * math.sqrt(squared_weights):
        shrink = abs(along) / squared_weights
        amount = f"learning rate × decay = {shrink:.2g}"
        if lr := context.number("lr"):
            momentum = context.number("momentum") or 0
            lookahead = 1 + momentum if context.params.get("nesterov") else 1
            amount = f"by about {shrink / lr / lookahead:.2g}"
        return Cause("weight-decay", f"{fact}: {side} weight decay than {context.baseline} ({amount}).")
    # Through Adam, L2 pushes only the elements with small gradients, but always towards zero.
    towards_zero = abs(sum(t.r_dot_sign_w for t in clear))
    is_adam = is_sign_like([t.u_steps for t in tensors])
    if is_adam and any(t.is_wrong for t in clear) and towards_zero > 8 * residual:
        return Cause("weight-decay", f"{fact}: {side} L2 weight decay than {context.baseline}.", exact=False)
    return None


def _optimiser(tensors: list[Difference], wrong: list[Difference], context: Context) -> Cause | None:
    """Recognise Adam against SGD, or two Adams with different epsilons."""
    baseline_is_adam = is_sign_like([t.u_steps for t in tensors])
    contender_is_adam = is_sign_like([t.v_steps for t in tensors])
    step = f"step {tensors[0].step}"
    if not (baseline_is_adam or contender_is_adam) or any(tensor.r_opposed > 0.1 * tensor.r for tensor in wrong):
        return None
    baseline_longest = max(t.u_steps.largest for t in tensors)
    contender_longest = max(t.v_steps.largest for t in tensors)
    if _near(baseline_longest, contender_longest, 0.1):
        return Cause(
            "adam-epsilon",
            f"{step}: every element moved the same way, but those with small gradients by other amounts. "
            "Compare Adam's epsilon, and its formula: Keras and TensorFlow place it unlike PyTorch and Optax.",
        )
    if baseline_is_adam == contender_is_adam:
        return None
    adam, plain = (context.baseline, "this one") if baseline_is_adam else ("this one", context.baseline)
    return Cause(
        "optimiser",
        f"{step}: {adam} moved all elements about equally far, as Adam does, and {plain} by their gradients, "
        "as SGD does. Are the optimisers the same?",
    )


def _noise_or_gradient(wrong: list[Difference], context: Context) -> Cause:
    """Tell rounding noise from other gradients, where no exact pattern fits."""
    worst = max(wrong, key=lambda tensor: tensor.error)
    fact = f"step {worst.step}: {worst.pair.other} is {worst.error:.1%} off"
    # In a tensor of a few values, noise has a direction by chance.
    large = [tensor for tensor in wrong if tensor.size >= 64] or wrong
    if worst.error < 0.2 and all(abs(tensor.scale - 1) < 0.4 * worst.error for tensor in large):
        return Cause(
            "precision",
            f"{fact}, by small noise with no direction. Does one side compute in lower precision (bf16, fp16, "
            "TF32), or use a slightly different activation?",
            exact=False,
        )
    return Cause(
        "gradient",
        f"{fact}, in another direction, so the gradients differ from {context.baseline}'s. Compare the loss "
        "(a softmax applied twice, label smoothing), the layers and the batches. A script that uses `trial` must "
        "switch dropout off while `trial.checking`.",
        exact=False,
    )


def _second_step(tensors: list[Difference], context: Context) -> Cause:
    """Explain updates that agree at first and diverge later."""
    worst = max(tensors, key=lambda tensor: tensor.error)
    return Cause(
        "momentum",
        f"the first update agrees with {context.baseline}'s, but after step {worst.step} {worst.pair.other} is "
        f"{worst.error:.1%} off. Compare momentum (or Adam's betas) and the learning-rate schedule. Are the "
        "gradients zeroed between steps?",
        exact=False,
    )


def _near(value: float, target: float, share: float = 0.02) -> bool:
    return abs(value - target) <= share * abs(target)
