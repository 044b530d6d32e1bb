"""Sets the conditions of the framework under Keras."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any, cast

from evenbench import trial
from evenbench.runners.stepped_job import LoopJob

POLICIES = {"bf16": "mixed_bfloat16", "fp16": "mixed_float16"}


def set_conditions(backend: str, job: LoopJob, count: int = 1) -> AbstractContextManager[Any]:
    """Set the conditions, and return the scope in which a model for `count` devices is built."""
    conditions = import_module(f"evenbench.runners.{backend}.conditions")
    if backend == "torch":
        os.environ["KERAS_TORCH_DEVICE"] = job.device
        conditions.set_conditions(job.device, job.precision, job.threads)
        trial.describe(device=job.device)
    elif backend == "tensorflow":
        if mirrored := conditions.set_conditions(job.precision, job.threads, count):
            return cast(AbstractContextManager[Any], mirrored.scope())
    else:
        devices = conditions.set_conditions(job.precision, count)
        if len(devices) > 1:
            from keras import distribution

            distribution.set_distribution(distribution.DataParallel(devices=distribution.list_devices()[:count]))
    return nullcontext()
