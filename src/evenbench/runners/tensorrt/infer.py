"""Runs a TensorRT engine, through NVIDIA's Polygraphy."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from polygraphy.backend.trt import TrtRunner, engine_from_bytes

from evenbench import trial
from evenbench.runners.inference_job import Inputs, serve


def main() -> None:
    with TrtRunner(engine_from_bytes(Path(trial.job["model"]["file"]).read_bytes())) as runner:
        names = list(runner.get_input_metadata())

        def call(inputs: Inputs) -> Any:
            return list(runner.infer({name: inputs[name] for name in names}, check_inputs=False).values())

        trial.describe(device="cuda")
        serve(call)


if __name__ == "__main__":
    main()
