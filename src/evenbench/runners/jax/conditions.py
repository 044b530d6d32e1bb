"""Sets JAX's precision explicitly, and says which device it really uses."""

from __future__ import annotations

import os
import sys
from typing import Any

import jax

from evenbench import forks, trial


def set_conditions(precision: str, count: int = 1) -> list[Any]:
    """Set the conditions, and return `count` devices."""
    forks.offer()
    if count > 1 and trial.job["device"] == "cpu":
        jax.config.update("jax_num_cpu_devices", count)
        # An all-reduce blocks a thread of XLA's pool while it waits. With none to spare, the devices deadlock.
        os.environ["PJRT_NPROC"] = str(trial.job["threads"] + count)
    tf32 = precision == "tf32"
    if precision in ("fp32", "tf32"):
        jax.config.update("jax_default_matmul_precision", "tensorfloat32" if tf32 else "float32")
    backend = jax.default_backend()
    trial.describe(device="cuda" if backend == "gpu" else backend, tf32=tf32, flush_denormals=True)
    devices = jax.devices()[:count]
    if len(devices) < count:
        sys.exit(f"RuntimeError: JAX finds {len(devices)} {backend} devices, and {count} are asked for")
    return list(devices)
