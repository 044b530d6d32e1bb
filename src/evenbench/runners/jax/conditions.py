"""Sets JAX's precision explicitly, and says which device it really uses."""

from __future__ import annotations

import os
import sys
from typing import Any

import jax

from evenbench import forks, trial
from evenbench.runners.devices import exit_without_gpu

#: JAX's names for the backend of an NVIDIA or AMD GPU.
GPU_BACKENDS = ("gpu", "cuda", "rocm")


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
    backend = _backend()
    trial.describe(device=backend, tf32=tf32, flush_denormals=True)
    devices = jax.devices()[:count]
    if len(devices) < count:
        sys.exit(f"RuntimeError: JAX finds {len(devices)} {backend} devices, and {count} are asked for")
    return list(devices)


def _backend() -> str:
    """Return the device in evenbench's words, or exit if a GPU is asked for and there is none."""
    wants_gpu = trial.job["device"] == "cuda"
    try:
        backend = str(jax.default_backend())
    except RuntimeError as error:  # Its plug-in is installed, and could not start.
        if not wants_gpu:
            raise
        exit_without_gpu(f"JAX {jax.__version__}", str(error))
    if backend in GPU_BACKENDS:
        return "cuda"
    if wants_gpu:
        exit_without_gpu(f"JAX {jax.__version__}")
    return backend
