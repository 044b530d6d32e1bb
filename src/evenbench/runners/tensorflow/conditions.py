"""Sets TensorFlow's threads and precision explicitly, and says which device it really uses."""

from __future__ import annotations

import tensorflow as tf

from evenbench import trial


def set_conditions(precision: str, threads: int) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf32 = precision == "tf32"
    tf.config.experimental.enable_tensor_float_32_execution(tf32)
    device = "cuda" if tf.config.list_physical_devices("GPU") else "cpu"
    trial.describe(device=device, tf32=tf32, flush_denormals=True)
