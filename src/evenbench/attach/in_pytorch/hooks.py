"""Puts the hooks into PyTorch that tell the training what the script does."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from evenbench.attach import loop
from evenbench.attach.in_pytorch import compiler
from evenbench.attach.in_pytorch.compiler import is_compiling, untraced
from evenbench.attach.in_pytorch.model import PRECISIONS
from evenbench.attach.in_pytorch.training import journal, training


def install() -> None:
    before_update, after_update = untraced(training.before_update), untraced(training.after_update)
    register_optimizer_step_pre_hook(lambda optimizer, *_: before_update(optimizer))
    register_optimizer_step_post_hook(lambda optimizer, *_: after_update(optimizer))
    compiler.before_compiling(training.on_compiling)
    _hook_optimizers()
    _hook_backward()
    _hook_modes()
    _hook_scaler()
    _hook_ending()
    if journal.is_kept:
        _hook_autocast()
        _hook_loaders()
        _hook_clipping("clip_grad_norm_")
        _hook_clipping("clip_grad_value_")


def _hook_optimizers() -> None:
    original = Optimizer.__init__
    on_new_optimizer = untraced(training.on_new_optimizer)

    @functools.wraps(original)
    def construct(self: Any, *arguments: Any, **named: Any) -> None:
        original(self, *arguments, **named)
        on_new_optimizer(self)

    Optimizer.__init__ = construct


def _hook_backward() -> None:
    original = torch.autograd.backward
    on_backward = untraced(training.on_backward)

    @functools.wraps(original)
    def backward(tensors: Any, *arguments: Any, **named: Any) -> Any:
        if not is_compiling():
            on_backward(tensors)
        return original(tensors, *arguments, **named)

    compiler.leave_untraced(backward)
    torch.autograd.backward = backward


def _hook_modes() -> None:
    original = nn.Module.train
    on_mode = untraced(training.on_mode)

    @functools.wraps(original)
    def train(self: Any, mode: bool = True) -> Any:
        if not is_compiling() and training.has_begun and mode != self.training:
            on_mode(self, mode)
        return original(self, mode)

    nn.Module.train = train


def _hook_scaler() -> None:
    scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
    scale, step = scaler.scale, scaler.step
    on_skipped_update = untraced(training.on_skipped_update)

    @functools.wraps(scale)
    def scale_and_remember(self: Any, outputs: Any) -> Any:
        if not is_compiling() and isinstance(outputs, torch.Tensor):
            training.unscaled_loss = outputs.detach()
        return scale(self, outputs)

    @functools.wraps(step)
    def step_or_skip(self: Any, optimizer: Any, *arguments: Any, **named: Any) -> Any:
        updates = training.updates
        result = step(self, optimizer, *arguments, **named)
        if training.updates == updates:
            on_skipped_update(optimizer)
        return result

    scaler.scale, scaler.step = scale_and_remember, step_or_skip


def _hook_ending() -> None:
    end_open_step = untraced(training.end_open_step)
    loop.before_finish.append(end_open_step)
    if not torch.distributed.is_available():
        return
    original = torch.distributed.destroy_process_group

    @functools.wraps(original)
    def destroy(group: Any = None, *arguments: Any, **named: Any) -> Any:
        # Shards can't be gathered without the group.
        if group is None and any(hasattr(tensor, "full_tensor") for tensor in training.trained):
            loop.finish()
        return original(group, *arguments, **named)

    torch.distributed.destroy_process_group = destroy


def _hook_autocast() -> None:
    original = torch.autocast.__enter__

    @functools.wraps(original)
    def enter(self: Any) -> Any:
        if getattr(self, "_enabled", False):
            training.autocast = PRECISIONS.get(self.fast_dtype, training.autocast)
        return original(self)

    torch.autocast.__enter__ = enter


def _hook_clipping(name: str) -> None:
    original = getattr(nn.utils, name)

    @functools.wraps(original)
    def clip(parameters: Any, *arguments: Any, **named: Any) -> Any:
        if not is_compiling() and not isinstance(parameters, torch.Tensor):
            parameters = list(parameters)
            limit = next(iter(arguments), named.get("max_norm", named.get("clip_value")))
            if parameters and training.has_gradients and isinstance(limit, (int, float)) and limit < math.inf:
                training.clipping.add(float(limit))
        return original(parameters, *arguments, **named)

    compiler.leave_untraced(clip)
    setattr(nn.utils, name, clip)


def _hook_loaders() -> None:
    original = torch.utils.data.DataLoader.__iter__

    @functools.wraps(original)
    def iterate(self: Any) -> Any:
        if self.num_workers:
            training.workers.add((self.num_workers, self.persistent_workers))
        return original(self)

    torch.utils.data.DataLoader.__iter__ = iterate
