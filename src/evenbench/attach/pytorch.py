"""Attaches to PyTorch, and so to whatever steps one of its optimisers: Lightning, Accelerate, the Trainer."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import Any

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.imports import when_imported


def install() -> None:
    when_imported("torch", _hook)


@loop.guarded
def _hook(torch: ModuleType) -> None:
    if torch.__version__.startswith(("0.", "1.")):
        _give_up_on_training(torch.optim.Optimizer)
        return
    import_module("evenbench.attach.in_pytorch.hooks").install()
    if trial.job.get("is_tuned"):
        import_module("evenbench.attach.in_pytorch.knobs").install()
    if loop.wants_outputs:
        import_module("evenbench.attach.in_pytorch.inference").install()
    if trial.checking:
        import_module("evenbench.attach.in_pytorch.without_noise").install()


def _give_up_on_training(optimizer: Any) -> None:
    add_group = optimizer.add_param_group

    def give_up_and_add(self: Any, group: Any) -> None:
        loop.give_up("trains with PyTorch 1, whose optimisers have no hooks")
        add_group(self, group)

    optimizer.add_param_group = give_up_and_add
