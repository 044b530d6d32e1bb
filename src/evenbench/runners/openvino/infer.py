"""Runs a model in OpenVINO."""

from __future__ import annotations

import sys
from typing import Any

import openvino

from evenbench import trial
from evenbench.runners.inference_job import Inputs, serve

HINTS = {"fp32": "f32", "bf16": "bf16", "fp16": "f16", "int8": "f32"}


def main() -> None:
    job = trial.job
    hint = HINTS[job["precision"]]
    # Without the hint it takes bf16 or fp16 wherever the CPU has them.
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": job["threads"],
        "INFERENCE_PRECISION_HINT": hint,
    }
    model = openvino.Core().compile_model(job["model"]["file"], "CPU", settings)
    used = model.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    if used != hint:
        sys.exit(f"RuntimeError: OpenVINO would compute in {used} here, and not in {hint}")
    trial.describe(device=model.get_property("EXECUTION_DEVICES")[0].lower())
    request = model.create_infer_request()
    names = [next(name for name in each.get_names() if name in job["model"]["input_names"]) for each in model.inputs]

    def call(inputs: Inputs) -> Any:
        return request.infer([inputs[name] for name in names], share_inputs=True, share_outputs=True).to_tuple()

    serve(call)


if __name__ == "__main__":
    main()
