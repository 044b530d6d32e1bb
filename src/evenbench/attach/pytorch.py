"""Attaches to PyTorch, and so to whatever steps one of its optimisers: Lightning, Accelerate, the Trainer."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.imports import when_imported


def install() -> None:
    when_imported("torch", _hook)


@loop.guarded
def _hook(_: ModuleType) -> None:
    import_module("evenbench.attach.in_pytorch.training").install()
    if loop.wants_outputs:
        import_module("evenbench.attach.in_pytorch.inference").install()
    if trial.checking:
        import_module("evenbench.attach.in_pytorch.without_noise").install()
