"""Puts the hooks into JAX itself."""

from __future__ import annotations

import atexit
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax

from evenbench.attach import loop
from evenbench.attach.in_jax import eager
from evenbench.attach.in_jax.calls import Compiled
from evenbench.attach.in_jax.graph import is_float, shape_of
from evenbench.attach.in_jax.roles import names_of
from evenbench.attach.in_jax.traces import Roles, Statics
from evenbench.attach.in_jax.training import training

#: Their own functions are never a script's step. Keras's `fit` is counted by its callbacks.
LIBRARIES = {"jax", "jaxlib", "keras", "optax"}


def install() -> None:
    jit = jax.jit
    replace(jax, "jit", _watching_jit)
    replace(jax, "pmap", functools.partial(_watching_pmap, jit))
    # `jax.grad` calls the private module's.
    replace(jax, "value_and_grad", _watching_gradients)
    jax._src.api.value_and_grad = jax.value_and_grad
    replace(jax.tree_util, "tree_map", _watching_map)
    if hasattr(jax, "tree"):
        replace(jax.tree, "map", _watching_map)
    loop.before_finish.append(training.give_up_without_steps)
    atexit.register(training.give_up_without_steps)


def replace(module: Any, name: str, wrap: Callable[[Any], Any]) -> None:
    """Wrap a module's function, so that it keeps its signature and can still be pickled by name."""
    original = getattr(module, name)
    wrapper = functools.wraps(original)(wrap(original))
    wrapper.__module__ = module.__name__
    wrapper.__qualname__ = name
    setattr(module, name, wrapper)


def _is_called_by_library(others: Any = ()) -> bool:
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    return package in LIBRARIES or package in others


def _watching_jit(jit: Any) -> Any:
    def watch(function: Any, jitted: Any, options: dict[str, Any]) -> Any:
        if not hasattr(jitted, "trace"):  # Before JAX 0.4.30.
            return jitted
        statics = Statics(function, options.get("static_argnums"), options.get("static_argnames"))
        return Compiled(jitted, Roles(jitted.trace, statics))

    def watching_jit(*args: Any, **options: Any) -> Any:
        jitted = jit(*args, **options)
        if _is_called_by_library() or len(args) > 1:
            return jitted
        if args or "fun" in options:
            return watch(args[0] if args else options["fun"], jitted, options)
        return lambda function: watch(function, jitted(function), options)

    return watching_jit


def _watching_pmap(jit: Any, pmap: Any) -> Any:
    def watching_pmap(*args: Any, **options: Any) -> Any:
        mapped = pmap(*args, **options)
        if _is_called_by_library() or options.get("in_axes", 0) != 0 or options.get("out_axes", 0) != 0:
            return mapped
        positions = options.get("static_broadcasted_argnums", ())
        outer = jit(mapped, static_argnums=positions)
        if not hasattr(outer, "trace"):
            return mapped
        return Compiled(mapped, Roles(outer.trace, Statics(mapped, positions, ()), has_device_axis=True))

    return watching_pmap


def _watching_gradients(value_and_grad: Any) -> Any:
    def watching_value_and_grad(fun: Any, argnums: Any = 0, has_aux: bool = False, *more: Any, **options: Any) -> Any:
        function = value_and_grad(fun, argnums, has_aux, *more, **options)

        @functools.wraps(function)
        def take_gradient(*args: Any, **kwargs: Any) -> Any:
            position = argnums if isinstance(argnums, int) else next(iter(argnums), len(args))
            if position < len(args) and not training.is_suspended:
                if eager.is_eager():
                    return eager.take_gradient(function, position, has_aux, args, kwargs)
                _learn_names(args[position])
            return function(*args, **kwargs)

        return take_gradient

    return watching_value_and_grad


@loop.guarded
def _learn_names(weights: Any) -> None:
    """Flax NNX and Equinox hand a compiled function bare lists of leaves, but a gradient named ones."""
    leaves = [item for item in jax.tree_util.tree_flatten_with_path(weights)[0] if is_float(item[1])]
    training.names[tuple(shape_of(leaf) for _, leaf in leaves)] = names_of([path for path, _ in leaves])


def _watching_map(tree_map: Any) -> Any:
    def watching_map(f: Any, tree: Any, *rest: Any, **options: Any) -> Any:
        # Without Optax, an update is commonly `jax.tree.map(lambda w, g: w - rate * g, weights, gradients)`.
        may_update = rest and training.differentiated is not None and not training.uses_optax and eager.is_eager()
        if may_update and not _is_called_by_library({"flax"}) and eager.are_differentiated(tree):
            return eager.update(lambda weights: tree_map(f, weights, *rest, **options), tree)
        return tree_map(f, tree, *rest, **options)

    return watching_map
