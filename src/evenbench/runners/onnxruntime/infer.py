"""Runs an ONNX model in ONNX Runtime."""

from __future__ import annotations

from typing import Any

import onnxruntime

from evenbench import trial
from evenbench.runners.devices import exit_without_gpu
from evenbench.runners.inference_job import Call, Inputs, serve

CUDA = "CUDAExecutionProvider"


def as_call(session: Any) -> Call:
    names = [each.name for each in session.get_inputs()]

    def call(inputs: Inputs) -> Any:
        return session.run(None, inputs if len(inputs) == len(names) else {name: inputs[name] for name in names})

    return call


def main() -> None:
    job = trial.job
    settings = onnxruntime.SessionOptions()
    # Left alone, it counts the machine's cores and not those that we may use.
    settings.intra_op_num_threads = job["threads"]
    settings.add_session_config_entry("session.set_denormal_as_zero", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if job["device"] == "cuda":
        onnxruntime.preload_dlls()
        providers.insert(0, (CUDA, {"use_tf32": int(job["precision"] == "tf32")}))  # It is on by default.
    session = onnxruntime.InferenceSession(job["model"]["file"], settings, providers)
    session.disable_fallback()
    if job["device"] == "cuda" and session.get_providers()[0] != CUDA:
        exit_without_gpu(f"ONNX Runtime {onnxruntime.__version__}")
    trial.describe(device=job["device"])
    serve(as_call(session))


if __name__ == "__main__":
    main()
