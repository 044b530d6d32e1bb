"""Starts `vllm serve`."""

from __future__ import annotations

from typing import Any

from evenbench.runners import cuda_engines
from evenbench.runners.serving_job import DTYPES, MODEL, ServingJob


def main() -> None:
    job = ServingJob()
    cuda_engines.set_conditions(job.threads)
    flags: dict[str, Any] = {
        "--served-model-name": MODEL,
        "--dtype": DTYPES[job.precision],
        "--max-model-len": job.context_tokens,
        "--tensor-parallel-size": job.options["gpus"],
        "--max-num-seqs": job.options["slots"] or None,
        "--max-num-batched-tokens": job.options.get("batch_tokens") or None,
        "--kv-cache-dtype": job.options.get("cache_type") or None,
        "--quantization": job.options["quantization"] or None,
        # A model's own sampling defaults, such as a repetition penalty, would change its greedy answers.
        "--generation-config": "vllm",
        "--enable-prompt-tokens-details": True,
    }
    job.serve(["vllm", "serve", MODEL], flags)


if __name__ == "__main__":
    main()
