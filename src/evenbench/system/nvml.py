"""NVIDIA GPUs, through NVML. A reading that a device or a container does not give is None."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import pynvml


class Gpu:
    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def ask(self, function: str) -> Any:
        try:
            return getattr(pynvml, f"nvmlDeviceGet{function}")(self.handle)
        except pynvml.NVMLError:
            return None

    def describe(self) -> dict[str, Any]:
        memory = self.ask("MemoryInfo")
        driver = pynvml.nvmlSystemGetDriverVersion()
        return {"name": self.ask("Name"), "memory_bytes": memory and memory.total, "driver": driver}

    def used_bytes(self) -> int | None:
        memory = self.ask("MemoryInfo")
        return None if memory is None else int(memory.used)

    def free_bytes(self) -> int | None:
        memory = self.ask("MemoryInfo")
        return None if memory is None else int(memory.free)

    def bytes_by_process(self) -> dict[int, int]:
        processes = self.ask("ComputeRunningProcesses") or []
        return {process.pid: process.usedGpuMemory for process in processes if process.usedGpuMemory}

    def utilization(self) -> float | None:
        rates = self.ask("UtilizationRates")
        return None if rates is None else rates.gpu / 100

    def energy_j(self) -> float | None:
        millijoules = self.ask("TotalEnergyConsumption")
        return None if millijoules is None else millijoules / 1000


def visible_gpus() -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES leaves, by index or UUID."""
    gpus = []
    try:
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError_NoPermission):  # The count includes those, and CUDA's numbering does not.
                gpus.append(Gpu(pynvml.nvmlDeviceGetHandleByIndex(index)))
    except pynvml.NVMLError:
        return []
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return gpus
    visible = []
    for name in map(str.strip, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
        if name.startswith("MIG-"):
            with suppress(pynvml.NVMLError):
                visible.append(Gpu(pynvml.nvmlDeviceGetHandleByUUID(name)))
                continue
            return gpus  # A slice that NVML can't name is read as the whole card.
        matches = [
            gpu
            for index, gpu in enumerate(gpus)
            if name == str(index) or (name.startswith("GPU-") and (gpu.ask("UUID") or "").startswith(name))
        ]
        if not matches:
            break  # As CUDA does.
        visible.append(matches[0])
    return visible
