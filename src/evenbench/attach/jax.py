"""Attaches to scripts that train with JAX: by hand, or with Optax, Flax or Equinox.

A step is a call that returns new weights. The modules that do the work import JAX, so they load only once it has.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

from evenbench.attach import loop
from evenbench.attach.imports import when_imported

LIBRARY_HOOKS = {"optax": "hook_optax", "flax.linen": "hook_flax", "flax.nnx": "hook_flax", "equinox": "hook_equinox"}


def install() -> None:
    when_imported("jax", _hook_jax)
    for library, hook in LIBRARY_HOOKS.items():
        when_imported(library, _library_hook(hook))


@loop.guarded
def _hook_jax(jax: Any) -> None:
    from evenbench.attach.in_jax import hooks

    hooks.install()


def _library_hook(name: str) -> Callable[[Any], None]:
    @loop.guarded
    def hook(library: Any) -> None:
        getattr(importlib.import_module("evenbench.attach.in_jax.libraries"), name)(library)

    return hook
