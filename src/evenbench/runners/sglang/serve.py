"""Starts SGLang's server."""

from __future__ import annotations

import sys
from typing import Any

from evenbench.runners import cuda_engines
from evenbench.runners.serving_job import DTYPES, MODEL, ServingJob

NO_COMPILER = (
    "RuntimeError: SGLang compiles kernels as it starts, and finds no nvcc. "
    "Install nvidia-cuda-nvcc beside it, or set CUDA_HOME to a CUDA toolkit"
)


def main() -> None:
    job = ServingJob()
    cuda_engines.set_conditions(job.threads)
    if not cuda_engines.find_nvcc():
        sys.exit(NO_COMPILER)
    cuda_engines.number_gpus()
    flags: dict[str, Any] = {
        "--model-path": MODEL,
        "--served-model-name": MODEL,
        "--dtype": DTYPES[job.precision],
        "--context-length": job.context_tokens,
        "--tp-size": job.options["gpus"],
        "--max-running-requests": job.options["slots"] or None,
        "--chunked-prefill-size": job.options.get("batch_tokens") or None,
        "--kv-cache-dtype": job.options.get("cache_type") or None,
        "--quantization": job.options["quantization"] or None,
        # A model's own sampling defaults, such as a repetition penalty, would change its greedy answers.
        "--sampling-defaults": "openai",
        "--enable-cache-report": True,
    }
    job.serve([sys.executable, "-m", "sglang.launch_server"], flags)


if __name__ == "__main__":
    main()
