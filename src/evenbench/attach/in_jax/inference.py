"""Notes what a JAX script's compiled models return, until it turns out to train."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from evenbench import trial
from evenbench.attach import loop, outputs
from evenbench.attach.in_jax.graph import is_float
from evenbench.attach.in_jax.roles import Role
from evenbench.attach.in_jax.training import training


def is_checked(role: Role) -> bool:
    trains = training.begun or training.gradients or loop.is_scripts_own()
    return loop.wants_outputs and bool(role.outputs) and not trains


def note(role: Role, arguments: Any, result: Any) -> None:
    leaves = jax.tree_util.tree_leaves(result)
    inputs = None if role.inputs is None else jax.tree_util.tree_leaves(arguments)[role.inputs]
    if isinstance(inputs, jax.Array) and inputs.is_deleted():
        inputs = None
    if role.precision != "fp32":
        outputs.precision = role.precision
    loop.note_outputs([leaves[index] for index in role.outputs], inputs)


def nudge(role: Role, arguments: Any) -> None:
    """In the twin's trial, put the weights off by rounding errors."""
    if not trial.job.get("nudge"):
        return
    for index, leaf in enumerate(jax.tree_util.tree_leaves(arguments)):
        if index != role.inputs and is_float(leaf) and id(leaf) not in training.replacements:
            training.replace(leaf, _nudged(np.asarray(leaf), trial.job["nudge"], index))


def _nudged(values: Any, share: float, seed: int) -> Any:
    return values * (1 + share * (2 * np.random.Generator(np.random.PCG64(seed)).random(values.shape) - 1))
