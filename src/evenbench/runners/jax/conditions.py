"""Sets JAX's precision explicitly, and says which device it really uses."""

from __future__ import annotations

import jax

from evenbench import trial


def set_conditions(precision: str) -> None:
    tf32 = precision == "tf32"
    if precision in ("fp32", "tf32"):
        jax.config.update("jax_default_matmul_precision", "tensorfloat32" if tf32 else "float32")
    backend = jax.default_backend()
    trial.describe(device="cuda" if backend == "gpu" else backend, tf32=tf32, flush_denormals=True)
