"""Accelerators' peak TFLOPS, for dense matrices."""

from __future__ import annotations

import csv
import re
from functools import cache
from pathlib import Path

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp8", "fp4", "int8")


@cache
def table() -> dict[str, dict[str, str]]:
    with Path(__file__).with_name("peaks.csv").open(encoding="utf-8") as file:
        return {row["accelerator"]: row for row in csv.DictReader(file)}


def accelerator_in(text: str) -> str | None:
    """Return the table's name for a device, such as H100 for "NVIDIA H100 80GB HBM3"."""

    def words(name: str) -> set[str]:
        return set(re.findall(r"[a-z0-9]+", name.lower())) - {"tpu"}

    return max((name for name in table() if words(name) <= words(text)), key=len, default=None)


def peak_tflops(accelerator: str, precision: str) -> float | None:
    name = accelerator_in(accelerator)
    if not name or precision not in PRECISIONS:
        return None
    value = table()[name][precision]
    return float(value) if value else None
