"""Sets in PyTorch what the other frameworks have by default, so that all run alike."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

import torch

from evenbench import forks, trial
from evenbench.runners.devices import exit_without_gpu

HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def set_conditions(device: str, precision: str, threads: int) -> Any:
    forks.offer()
    if device == "cuda" and not torch.cuda.is_available():  # A ROCm build has the same names for an AMD GPU.
        exit_without_gpu(f"PyTorch {torch.__version__}", _build())
    if device == "mps" and not torch.mps.is_available():
        sys.exit("RuntimeError: PyTorch finds no mps device. It needs Apple silicon and a recent macOS")
    # Before any worker thread exists, since each inherits the flag at its start.
    flushed = torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    tf32 = precision == "tf32"
    allow_tf32(tf32)
    torch.backends.cudnn.benchmark = True
    trial.describe(tf32=tf32, flush_denormals=flushed, cudnn_autotune=True)
    return torch.device(device)


def allow_tf32(is_allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = is_allowed
    torch.backends.cudnn.allow_tf32 = is_allowed


def _build() -> str:
    if torch.version.hip:
        return f"it is built for ROCm {torch.version.hip}"
    return f"it is built for CUDA {torch.version.cuda}" if torch.version.cuda else "it is built for CPUs only"


def torch_compile(function: Any, **settings: Any) -> Any:
    """Compile a function for fixed shapes, or exit if it would only be run eagerly under the name of a compiled one."""
    for switch in ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"):
        if os.environ.get(switch) == "1":
            sys.exit(f"RuntimeError: {switch} switches torch.compile off. Take it out of the contender's `env`")
    import_module("torch._dynamo").config.suppress_errors = False
    return torch.compile(function, dynamic=False, **settings)
