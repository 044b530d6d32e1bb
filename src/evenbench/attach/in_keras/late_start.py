"""Begins the loop of a model whose weights TensorFlow makes only while it traces the first step.

They have values once the trace is complete, and the step has still not run then.
"""

from __future__ import annotations

import sys
from typing import Any, Callable

from evenbench.attach import loop

#: What begins the loop, while that is put off.
waiting: Callable[[], None] | None = None
_variables: list[Any] = []


def put_off(begin: Callable[[], None]) -> None:
    global waiting
    waiting = begin


@loop.guarded
def on_update(variables: list[Any]) -> None:
    """Learn which variables the step trains."""
    if waiting is not None:
        _variables[:] = variables
        begin_if_ready()


@loop.guarded
def begin_if_ready() -> None:
    if waiting is not None and _variables:
        # This scope steps out of the trace.
        with sys.modules["tensorflow"].init_scope():
            if all(map(_has_value, _variables)):
                begin_now()


def begin_now() -> None:
    global waiting
    begin, waiting = waiting, None
    _variables.clear()
    if begin is not None:
        begin()


def _has_value(variable: Any) -> bool:
    held = getattr(variable, "_value", variable)  # Keras 3 wraps TensorFlow's variable.
    return not hasattr(held, "is_initialized") or bool(held.is_initialized())
