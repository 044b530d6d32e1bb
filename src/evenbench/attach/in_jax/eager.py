"""Sees the gradients and updates that a JAX script computes outside any compiled function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax._src.core import trace_state_clean

from evenbench.attach import loop
from evenbench.attach.in_jax.graph import is_float, shape_of
from evenbench.attach.in_jax.roles import Role, names_of
from evenbench.attach.in_jax.training import training


def is_eager() -> bool:
    return bool(trace_state_clean()) and not training.is_suspended


def take_gradient(function: Callable[..., Any], position: int, has_aux: bool, args: Any, kwargs: Any) -> Any:
    """Call what `jax.value_and_grad` made."""
    role = _before(args[position], is_update=False)
    result = function(*map(training.replaced, args), **kwargs)
    if role is not None:
        _after_gradient(role, training.replaced(args[position]), result[0][0] if has_aux else result[0])
    return result


def update(function: Callable[[Any], Any], weights: Any) -> Any:
    """Call a function that makes new weights from these."""
    role = _before(weights, is_update=True)
    training.is_suspended = True  # It may call another hook.
    try:
        result = function(training.replaced(weights))
    finally:
        training.is_suspended = False
    if role is not None:
        _after_update(role, weights, result)
    return training.replaced(result)


def are_differentiated(tree: Any) -> bool:
    """Tell whether a tree holds just the weights whose gradient was last taken."""
    return {id(training.replacement(leaf)) for leaf in jax.tree_util.tree_leaves(tree)} == training.differentiated_ids()


@loop.guarded
def _before(weights: Any, is_update: bool) -> Role:
    leaves = jax.tree_util.tree_flatten_with_path(weights)[0]
    floats = [index for index, (_, leaf) in enumerate(leaves) if isinstance(leaf, float) or is_float(leaf)]
    shapes = tuple(shape_of(leaves[index][1]) for index in floats)
    names = [] if shapes in training.models else names_of([leaves[index][0] for index in floats])
    role = Role(weights=floats, new_weights=floats if is_update else [], names=names, shapes=shapes)
    training.before(role, weights)
    return role


@loop.guarded
def _after_gradient(role: Role, weights: Any, loss: Any) -> None:
    role.loss = (None, 0)
    role.settings = training.collect_settings(of_gradient=True)
    training.after(role, weights, loss)


@loop.guarded
def _after_update(role: Role, weights: Any, result: Any) -> None:
    if tuple(shape_of(leaf) for leaf in jax.tree_util.tree_leaves(result) if is_float(leaf)) == role.shapes:
        role.settings = training.collect_settings()
        training.after(role, weights, result)
