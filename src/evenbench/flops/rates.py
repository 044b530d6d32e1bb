"""TFLOPS and MFU, for timed loops, distributed jobs and logs alike."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from evenbench.flops.peaks import peak_tflops


def peak_of(facts: Mapping[str, Any]) -> float | None:
    return peak_tflops(str(facts.get("accelerator")), str(facts.get("precision")))


def device_rates(flops_per_s: float, devices: int, peak: float | None) -> dict[str, float]:
    """Return TFLOPS per device and, given a peak, MFU, by the names of their metrics."""
    tflops = flops_per_s / devices / 1e12
    rates = {"tflops_per_device": tflops}
    if peak:
        rates["mfu"] = tflops / peak
    return rates
