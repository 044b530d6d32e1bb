"""Finds the modules around an optimiser's tensors, and reads the settings of both."""

from __future__ import annotations

import gc
import re
from typing import Any

import torch
from torch import nn

from evenbench.attach.loop import MOST_FROZEN_VALUES

WRAPPERS = re.compile(r"\b(module|_orig_mod|_checkpoint_wrapped_module|_forward_module)\.")
DROPOUTS = (nn.modules.dropout._DropoutNd, nn.MultiheadAttention, nn.RNNBase)
PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16"}


def tensors_of(optimizers: list[Any]) -> list[Any]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return list({id(tensor): tensor for group in groups for tensor in group["params"]}.values())


class Model:
    """All that these tensors belong to. Finding it takes a search of the heap, so that is done during a pause."""

    def __init__(self, trained: list[Any]) -> None:
        self.outermost = _outermost_owners(trained)
        self.weights = _named(self.outermost, trained)
        modules = [module for top in self.outermost for module in top.modules()]
        self.dropouts = [module for module in modules if isinstance(module, DROPOUTS) and _rate(module)]
        self.norms = [module for module in modules if isinstance(module, nn.modules.batchnorm._BatchNorm)]
        #: True if a batch's first axis may be the sequence.
        self.has_sequence_first = any(getattr(module, "batch_first", True) is False for module in modules)
        self.uses_cudnn = any(isinstance(module, (nn.modules.conv._ConvNd, nn.RNNBase)) for module in modules)

    def settings(self) -> dict[str, Any]:
        modes = {module.training for module in self.dropouts + self.norms}
        return {
            "mode": sorted("train" if is_training else "eval" for is_training in modes),
            "dropout": sorted({_rate(module) for module in self.dropouts}),
            "frozen": sum([tensor.numel() for tensor in self.weights.values() if not tensor.requires_grad]),
        }

    def precision(self) -> str:
        """Return the lowest that its weights and the device's switches imply."""
        tensors = self.weights.values()
        for tensor in tensors:
            if tensor.dtype in PRECISIONS:
                return PRECISIONS[tensor.dtype]
        try:
            matmul = torch.get_float32_matmul_precision()
            cudnn_has_tf32 = self.uses_cudnn and torch.backends.cudnn.allow_tf32
        except RuntimeError:  # The script has set them by a newer interface, which only lowers them.
            matmul, cudnn_has_tf32 = "high", True
        if matmul == "medium":
            return "bf16"
        on_cuda = any(tensor.is_cuda for tensor in tensors)
        return "tf32" if on_cuda and (matmul == "high" or cudnn_has_tf32) else "fp32"


def optimizer_settings(optimizers: list[Any]) -> dict[str, Any]:
    """Give each setting's distinct values, which no grouping of tensors changes. None is read from a device."""
    groups = [group for optimizer in optimizers for group in optimizer.param_groups if group["params"]]
    settings: dict[str, Any] = {"weights": sum([tensor.numel() for tensor in tensors_of(optimizers)])}
    for name, key in (("learning_rate", "lr"), ("weight_decay", "weight_decay"), ("adam_epsilon", "eps")):
        values = [group[key] for group in groups if key in group]
        if all(isinstance(value, (int, float)) or getattr(value, "is_cpu", False) for value in values):
            settings[name] = sorted(set(map(float, values)))
    momenta = [group.get("betas") or [group.get("momentum") or 0] for group in groups]
    if all(isinstance(value, (int, float)) for values in momenta for value in values):
        settings["momentum"] = sorted({float(value) for values in momenta for value in values})
    return settings


def steps_counted_by(optimizer: Any) -> float | None:
    """Return the count in an optimiser's state, as Adam keeps it, unless that is on a device."""
    state = next(iter(getattr(optimizer, "state", {}).values()), None)
    count = state.get("step") if isinstance(state, dict) else None
    return float(count or 0) if isinstance(count, int) or getattr(count, "is_cpu", False) else None


def _rate(module: Any) -> float:
    return float(module.p if hasattr(module, "p") else module.dropout)


def _outermost_owners(trained: list[Any]) -> list[Any]:
    # By type, since `isinstance` would wake lazy objects.
    modules = [found for found in gc.get_objects() if issubclass(type(found), nn.Module)]
    modules = [module for module in modules if "_modules" in vars(module) and "_parameters" in vars(module)]
    children = {id(child) for module in modules for child in module._modules.values()}
    position = {id(tensor): index for index, tensor in enumerate(trained)}
    owners = []
    for module in modules:
        if id(module) not in children:
            held = [position[id(tensor)] for tensor in nn.Module.parameters(module) if id(tensor) in position]
            if held:
                owners.append((min(held), -len(held), type(module).__name__, module))
    return [owner[-1] for owner in sorted(owners, key=lambda owner: owner[:-1])]


def _named(outermost: list[Any], trained: list[Any]) -> dict[str, Any]:
    by_id: dict[int, tuple[str, Any]] = {}
    for number, module in enumerate(outermost):
        prefix = f"{type(module).__name__}." if number else ""
        for name, tensor in nn.Module.named_parameters(module):
            by_id.setdefault(id(tensor), (prefix + WRAPPERS.sub("", name), tensor))
    for number, tensor in enumerate(trained):
        by_id.setdefault(id(tensor), (f"tensor{number}", tensor))
    in_optimizer = set(map(id, trained))
    usable = [item for item in by_id.values() if not nn.parameter.is_lazy(item[1]) and item[1].is_floating_point()]
    frozen = {id(tensor): tensor.numel() for _, tensor in usable if not tensor.requires_grad}
    frozen = {key: size for key, size in frozen.items() if key not in in_optimizer}
    left_out = frozen if sum(frozen.values()) > MOST_FROZEN_VALUES else {}
    named: dict[str, Any] = {}
    for name, tensor in usable:
        if id(tensor) not in left_out:
            named[f"{name}.{len(named)}" if name in named else name] = tensor
    return named
