"""Has the loaded framework's profiler write its own trace."""

from __future__ import annotations

import sys
from typing import Any, Callable


def framework() -> str | None:
    backend = getattr(getattr(sys.modules.get("keras"), "backend", None), "backend", str)()
    # A JAX script may load its data with PyTorch, and Keras on TensorFlow imports JAX without using it.
    has_used_jax = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None)
    names = (backend, "jax" if has_used_jax else "", "torch", "tensorflow", "jax")
    return next((name for name in names if name in ("torch", "jax", "tensorflow") and name in sys.modules), None)


def start(folder: str) -> Callable[[], Any]:
    """Return the function that stops it."""
    name = framework()
    if name is None:
        return lambda: None
    profilers = sys.modules[name].profiler
    if name == "torch":
        profiler = profilers.profile(on_trace_ready=lambda done: done.export_chrome_trace(folder + "/trace.json.gz"))
        profiler.start()
        return lambda: profiler.stop()
    if name == "jax":
        profilers.start_trace(folder)
        return lambda: profilers.stop_trace()
    profilers.experimental.start(folder)
    return lambda: profilers.experimental.stop()
