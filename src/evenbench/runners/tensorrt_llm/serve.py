"""Starts `trtllm-serve`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from evenbench.runners import cuda_engines
from evenbench.runners.serving_job import DTYPES, MODEL, ServingJob


def main() -> None:
    job = ServingJob()
    cuda_engines.set_conditions(job.threads)
    Path("options.yaml").write_text(f"dtype: {DTYPES[job.precision]}\n", encoding="utf-8")  # It has no flag.
    flags: dict[str, Any] = {
        "--backend": "pytorch",
        "--max_seq_len": job.context_tokens,
        "--tp_size": job.options["gpus"],
        "--max_batch_size": job.options["slots"] or None,
        "--extra_llm_api_options": "options.yaml",
    }
    job.serve(["trtllm-serve", MODEL], flags)


if __name__ == "__main__":
    main()
