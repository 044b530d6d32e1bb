"""Keeps hooks out of what `torch.compile` traces, so that its graphs stay as they would be."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any, Callable

import torch

from evenbench.attach import loop
from evenbench.attach.imports import when_imported

is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", bool)


def untraced(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Guard a hook, and have it run as plain Python wherever it is called from. The compiler is not imported for it."""
    versions = [loop.guarded(hook)]
    when_imported("torch._dynamo", lambda dynamo: versions.append(dynamo.disable(versions[0])))

    @functools.wraps(hook)
    def call(*arguments: Any, **named: Any) -> Any:
        return versions[-1](*arguments, **named)

    leave_untraced(call)
    return call


def leave_untraced(wrapper: Callable[..., Any]) -> None:
    """Keep the compiler from starting a graph at this function. What it calls is compiled as before."""
    when_imported("torch._dynamo", lambda dynamo: dynamo.eval_frame.skip_code(wrapper.__code__))


def before_compiling(hook: Callable[[], Any]) -> None:
    def register(dynamo: Any) -> None:
        if hasattr(dynamo, "on_compile_start"):
            dynamo.on_compile_start(loop.guarded(lambda *_: hook()))

    when_imported("torch._dynamo", register)


def has_compiled() -> bool:
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo is not None and bool(dynamo.utils.counters.get("frames") or dynamo.utils.counters.get("stats"))


def allow_global_hooks() -> None:
    warnings.filterwarnings("ignore", "Using `torch.compile\\(module\\)` when there are global hooks")
