"""Wraps Keras's methods, and keeps track of which hook is in charge of a call."""

from __future__ import annotations

import functools
import sys
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Callable, Iterator

#: How many calls are open whose steps or outputs a hook has already taken care of, such as `fit`.
_open_calls = 0


def wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Have `hook(original, *arguments)` called in place of a method or a function."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        return hook(original, *arguments, **named)

    # Or AutoGraph would rewrite the hook, inside a `tf.function`.
    wrapper.autograph_info__ = None  # type: ignore[attr-defined]
    setattr(owner, name, wrapper)


def is_outermost() -> bool:
    return not _open_calls


@contextmanager
def in_charge() -> Iterator[None]:
    """Keep the other hooks, and those into JAX, from counting what happens inside."""
    global _open_calls
    _open_calls += 1
    _suspend_jax_hooks(True)
    try:
        yield
    finally:
        _open_calls -= 1
        _suspend_jax_hooks(_open_calls > 0)


def _suspend_jax_hooks(is_suspended: bool) -> None:
    module = sys.modules.get("evenbench.attach.in_jax.training")
    if module is not None:
        module.training.is_suspended = is_suspended


def is_keras_3(keras: Any) -> bool:
    return hasattr(keras, "ops")


def backend(keras: Any) -> str:
    return str(keras.backend.backend())


def private(keras: Any, name: str) -> Any:
    """Import one of Keras's own modules, which have been under `src` since version 2.13."""
    try:
        return import_module(f"{keras.__name__}.src.{name}")
    except ImportError:
        return import_module(f"{keras.__name__}.{name}")


def is_tracing(keras: Any) -> bool:
    """Tell whether this code is being turned into a graph, so that it runs once for many calls."""
    if backend(keras) == "tensorflow":
        return not sys.modules["tensorflow"].executing_eagerly()
    if backend(keras) == "jax":
        return not sys.modules["jax._src.core"].trace_state_clean()
    return backend(keras) == "torch" and bool(sys.modules["torch"].compiler.is_compiling())
