"""Sets the conditions of the framework under Keras."""

from __future__ import annotations

import os
from importlib import import_module

from evenbench import trial
from evenbench.runners.stepped_job import SteppedJob

POLICIES = {"bf16": "mixed_bfloat16", "fp16": "mixed_float16"}


def set_conditions(backend: str, job: SteppedJob) -> None:
    conditions = import_module(f"evenbench.runners.{backend}.conditions")
    if backend == "torch":
        os.environ["KERAS_TORCH_DEVICE"] = job.device
        conditions.set_conditions(job.device, job.precision, job.threads)
        trial.describe(device=job.device)
    elif backend == "tensorflow":
        conditions.set_conditions(job.precision, job.threads)
    else:
        conditions.set_conditions(job.precision)
