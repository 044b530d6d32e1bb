"""Notes what a PyTorch script's outermost models return, until it turns out to train."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from evenbench import trial
from evenbench.attach import loop, outputs
from evenbench.attach.in_pytorch import compiler
from evenbench.attach.in_pytorch.compiler import is_compiling, untraced
from evenbench.attach.in_pytorch.model import PRECISIONS
from evenbench.attach.in_pytorch.training import training


class Inference:
    def __init__(self) -> None:
        self.hooks: list[Any] = []
        #: The outermost model whose call is open.
        self.running: Any = None
        self.nudged: weakref.WeakSet[Any] = weakref.WeakSet()

    def before_call(self, module: Any) -> None:
        if loop.is_scripts_own() or loop.current().begun:
            self.leave()
        elif self.running is None and not torch.jit.is_tracing() and _has_weights(module):
            self.running = module
            if trial.job.get("nudge") and module not in self.nudged:
                self.nudged.update(module.modules())
                _nudge(module, trial.job["nudge"])

    def after_call(self, module: Any, inputs: Any, result: Any) -> None:
        if module is not self.running:
            return
        self.running = None
        outputs.precision = _precision(module) or outputs.precision
        with suppress(Exception):  # While a model is exported, its tensors have no values.
            loop.note_outputs(result, inputs)

    def leave(self) -> None:
        while self.hooks:
            self.hooks.pop().remove()


def install() -> None:
    inference = Inference()
    before_call, after_call = untraced(inference.before_call), untraced(inference.after_call)

    def before(module: Any, _: Any) -> None:
        if not is_compiling():
            before_call(module)

    def after(module: Any, arguments: Any, *rest: Any) -> None:
        if not is_compiling():
            after_call(module, [arguments, *rest[:-1]], rest[-1])

    compiler.allow_global_hooks()
    training.when_training_shows.append(inference.leave)
    hooks = nn.modules.module
    inference.hooks.append(hooks.register_module_forward_pre_hook(before))
    shows_named_arguments = hasattr(hooks, "_global_forward_hooks_with_kwargs")
    options = {"with_kwargs": True, "always_call": True} if shows_named_arguments else {}
    inference.hooks.append(hooks.register_module_forward_hook(after, **options))


def _has_weights(module: Any) -> bool:
    return next(module.parameters(), None) is not None


def _precision(module: Any) -> str | None:
    """Return a precision below float32, if it computes in one."""
    weight = next(module.parameters())
    if any("quant" in type(inner).__module__ for inner in module.modules()):
        return "int8"
    lower = PRECISIONS.get(weight.dtype) or training.autocast
    return lower or ("tf32" if weight.is_cuda else None)


def _nudge(module: Any, share: float) -> None:
    dice = torch.Generator().manual_seed(0)
    for weight in module.parameters():
        if weight.is_floating_point():
            factors = 1 + share * (2 * torch.rand(weight.shape, generator=dice) - 1)
            weight.data.copy_(weight.data * factors.to(weight.device))
