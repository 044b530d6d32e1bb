"""Starts llama-server."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys

from evenbench.runners.serving_job import HOST, MODEL, ServingJob

OPEN_LOOP_SLOTS = 16
CACHE_TYPES = {"fp32": "f32", "bf16": "bf16", "fp16": "f16"}
BACKENDS = {"cuda": "CUDA", "mps": "MTL|Metal"}


def require_backend(device: str) -> None:
    """Exit if this build lacks the device. It would run on the CPU, and say so only in its log."""
    listed = subprocess.run(["llama-server", "--list-devices"], capture_output=True, text=True).stdout
    if not re.search(BACKENDS[device], listed):
        sys.exit(f"This build has no {device}. Name one that has under `packages`, or set `device: cpu`.")


def log_instructions() -> None:
    """It names them only at a level of logging that would slow it down, so start it once with no model."""
    command = ["llama-server", "--verbosity", "4", "--offline", "--host", HOST, "--port", "0", "--model", os.devnull]
    said = subprocess.run(command, capture_output=True, text=True, errors="replace").stderr
    print(*re.findall("system_info: .*", said), flush=True)


def main() -> None:
    job = ServingJob()
    if shutil.which("llama-server"):
        if job.device == "cpu":
            log_instructions()
        else:
            require_backend(job.device)
    slots = int(job.options["slots"] or job.concurrency or OPEN_LOOP_SLOTS)
    # The cache is as others' are. Its own f16 stays for other weights, and on a GPU, whose flash attention needs it.
    is_like_others = not job.options["quantization"] and not job.is_gguf and job.device == "cpu"
    cache_type = job.options.get("cache_type") or (CACHE_TYPES[job.precision] if is_like_others else None)
    batch_tokens = job.options.get("batch_tokens") or None
    flags = {"--model": MODEL, "--alias": MODEL, "--threads": job.threads, "--offline": True, "--metrics": True}
    # The context is divided among the slots.
    flags |= {"--parallel": slots, "--ctx-size": slots * job.context_tokens}
    flags |= {"--repeat-penalty": 1}  # A GGUF file may bring one of its own, which would change its greedy answers.
    flags |= {"--cache-type-k": cache_type, "--cache-type-v": cache_type}
    flags |= {"--batch-size": batch_tokens, "--ubatch-size": batch_tokens}
    job.serve(["llama-server"], flags | {"--gpu-layers": 0 if job.device == "cpu" else "all"})


if __name__ == "__main__":
    main()
