"""What a runner says when its framework does not find the device that it was given."""

from __future__ import annotations

import sys
from typing import NoReturn

NO_GPU_ADVICE = (
    "The likely cause is an NVIDIA driver that is too old for this build: see `evenbench doctor`. "
    "Also mind CUDA_VISIBLE_DEVICES. For an AMD GPU, give `python` an environment with a ROCm build"
)


def exit_without_gpu(framework: str, detail: str = "") -> NoReturn:
    """`detail` is what the framework knows of the cause."""
    cause = f" ({' '.join(detail.split())[:200]})" if detail else ""
    sys.exit(f"RuntimeError: {framework} finds no cuda device{cause}. {NO_GPU_ADVICE}")
