"""Accelerators' peak TFLOPS, for dense matrices."""

from __future__ import annotations

import csv
import re
from functools import cache
from operator import itemgetter
from pathlib import Path

PRECISIONS = ("fp32", "tf32", "fp16", "bf16", "fp8", "fp4", "int8")
#: These bear a card's name without having its peak: a MIG slice, a virtual GPU such as A10-4Q, and relatives.
PART_OR_VARIANT = re.compile(
    r"\bMIG\b|\b\d+g\.\d+gb|-\d+[CQ]\b|\b(Laptop|Max-Q|Ti|v4 lite)\b|\b[45]090 D\b", re.IGNORECASE
)


@cache
def table() -> dict[str, dict[str, str]]:
    with Path(__file__).with_name("peaks.csv").open(encoding="utf-8") as file:
        return {row["accelerator"]: row for row in csv.DictReader(file)}


def accelerator_in(text: str) -> str | None:
    """Return the table's name for a device, such as H100 for "NVIDIA H100 80GB HBM3". The fullest match wins."""
    if PART_OR_VARIANT.search(text):
        return None
    words = _words(text)
    matches = [
        (len(_words(spelling)), name)
        for name, row in table().items()
        for spelling in (name, *row["spellings"].split("|"))
        if spelling and _words(spelling) <= words
    ]
    return max(matches, key=itemgetter(0))[1] if matches else None


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


def peak_tflops(accelerator: str, precision: str) -> float | None:
    name = accelerator_in(accelerator)
    if not name or precision not in PRECISIONS:
        return None
    value = table()[name][precision]
    return float(value) if value else None
