"""Sets TensorFlow's threads and precision explicitly, and says which device it really uses."""

from __future__ import annotations

import sys
from typing import Any

import tensorflow as tf

from evenbench import forks, trial
from evenbench.runners.devices import exit_without_gpu


def set_conditions(precision: str, threads: int, count: int = 1) -> Any:
    """Set the conditions, and return the strategy for `count` devices, or None for one."""
    forks.offer()
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf32 = precision == "tf32"
    tf.config.experimental.enable_tensor_float_32_execution(tf32)
    device = "cuda" if tf.config.list_physical_devices("GPU") else "cpu"
    if device == "cpu" and trial.job["device"] == "cuda":
        exit_without_gpu(f"TensorFlow {tf.__version__}")
    trial.describe(device=device, tf32=tf32, flush_denormals=True)
    if count == 1:
        return None
    if device == "cpu":
        whole, *_ = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(whole, [tf.config.LogicalDeviceConfiguration()] * count)
    devices = tf.config.list_logical_devices("CPU" if device == "cpu" else "GPU")[:count]
    if len(devices) < count:
        sys.exit(f"RuntimeError: TensorFlow finds {len(devices)} {device} devices, and {count} are asked for")
    return tf.distribute.MirroredStrategy(devices)
