"""Attaches to Keras 3 on any backend, and to Keras 2: to `fit`, to loops of a script's own, and to `predict`."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from evenbench import trial
from evenbench.attach import loop
from evenbench.attach.imports import when_imported


def install() -> None:
    for package in ("keras", "tf_keras"):
        when_imported(package, _hook)


@loop.guarded
def _hook(keras: ModuleType) -> None:
    parts = ["fit", "own_loops"]
    if loop.wants_outputs:
        parts.append("inference")
    if trial.checking:
        parts += ["without_noise", "shared_shuffle"]
    for part in parts:
        import_module(f"evenbench.attach.in_keras.{part}").install(keras)
