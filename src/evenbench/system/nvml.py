"""NVIDIA GPUs, through NVML. A reading that a device or a container does not give is None."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil
import pynvml

VISIBLE = "CUDA_VISIBLE_DEVICES"
#: A device with less in use holds no CUDA context, only what its driver and a display keep.
LEAST_CONTEXT_BYTES = 700 * 2**20
BUSY_UTILIZATION = 0.1
#: By UUID, as it was when it was first asked, so that all of a run's trials get the same GPUs.
_was_taken: dict[str, bool] = {}


class Gpu:
    """A card, or one MIG slice of a card."""

    def __init__(self, handle: Any, cuda_name: str, card: Gpu | None = None) -> None:
        self.handle = handle
        #: What CUDA_VISIBLE_DEVICES calls it.
        self.cuda_name = cuda_name
        self.card = card or self

    def ask(self, function: str, *arguments: Any) -> Any:
        try:
            return getattr(pynvml, f"nvmlDeviceGet{function}")(self.handle, *arguments)
        except pynvml.NVMLError:
            return None

    @property
    def name(self) -> str:
        return str(self.ask("Name"))

    def describe(self) -> dict[str, Any]:
        return {"name": self.ask("Name"), "memory_bytes": self.total_bytes(), "driver": driver_version()}

    def capability(self) -> float | None:
        version = self.card.ask("CudaComputeCapability")
        return version and float("{}.{}".format(*version))

    def is_exclusive(self) -> bool:
        """True if only one process at a time may use it."""
        return bool(self.card.ask("ComputeMode") == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)

    def has_unified_memory(self) -> bool:
        """True if it has no memory of its own and uses the machine's, as a GB10 does."""
        try:
            pynvml.nvmlDeviceGetMemoryInfo(self.handle)
        except pynvml.NVMLError as error:
            return bool(error.value == pynvml.NVML_ERROR_NOT_SUPPORTED)
        return False

    def total_bytes(self) -> int | None:
        return psutil.virtual_memory().total if self.has_unified_memory() else self._memory("total")

    def free_bytes(self) -> int | None:
        return psutil.virtual_memory().available if self.has_unified_memory() else self._memory("free")

    def used_bytes(self) -> int | None:
        """The older form of the reading also counts what the driver reserves, which is most of a gigabyte."""
        memory = self.ask("MemoryInfo", pynvml.nvmlMemory_v2)
        return self._memory("used") if memory is None else int(memory.used)

    def bytes_by_process(self) -> dict[int, int]:
        processes = self.ask("ComputeRunningProcesses") or []
        return {process.pid: process.usedGpuMemory for process in processes if process.usedGpuMemory}

    def working_processes(self, since: float) -> set[int] | None:
        """Return those that ran kernels since a time of day."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self.handle, int(since * 1e6))
        except pynvml.NVMLError as error:
            return set() if error.value == pynvml.NVML_ERROR_NOT_FOUND else None
        return {sample.pid for sample in samples if sample.smUtil}

    def is_taken(self) -> bool:
        return bool(self.bytes_by_process()) or (self.used_bytes() or 0) > LEAST_CONTEXT_BYTES

    def is_busy(self) -> bool:
        """Utilisation alone would not do, since it lags behind a process that has just ended."""
        return (self.utilization() or 0) >= BUSY_UTILIZATION and self.is_taken()

    def utilization(self) -> float | None:
        rates = self.ask("UtilizationRates")
        return None if rates is None else rates.gpu / 100

    def energy_j(self) -> float | None:
        millijoules = self.ask("TotalEnergyConsumption")
        return None if millijoules is None else millijoules / 1000

    def slices(self) -> list[Gpu]:
        mode = self.ask("MigMode")
        count = self.ask("MaxMigDeviceCount") if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE else 0
        handles = [self.ask("MigDeviceHandleByIndex", index) for index in range(count or 0)]
        return [Gpu(handle, pynvml.nvmlDeviceGetUUID(handle), self) for handle in handles if handle is not None]

    def _memory(self, part: str) -> int | None:
        memory = self.ask("MemoryInfo")
        return None if memory is None else int(getattr(memory, part))


def driver_version() -> str:
    return str(pynvml.nvmlSystemGetDriverVersion())


def driver_cuda() -> int | None:
    """Return the newest major version of CUDA that the driver runs, with any package for forward compatibility."""
    with suppress(pynvml.NVMLError):
        return int(pynvml.nvmlSystemGetCudaDriverVersion_v2()) // 1000
    return None


def visible_gpus(env: Mapping[str, str] = os.environ) -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES leaves, by index or UUID. CUDA takes only one MIG slice."""
    cards = _cards()
    named = _named(cards, env[VISIBLE]) if VISIBLE in env else cards
    slices = [gpu for gpu in named if gpu.card is not gpu] or [part for gpu in named for part in gpu.slices()]
    return slices[:1] or named


def preferred_gpus(env: Mapping[str, str] = os.environ) -> list[Gpu]:
    """Order the visible GPUs: the largest kind or the first that the user named, and of it the free ones first."""
    gpus = visible_gpus(env)
    if len(gpus) < 2:
        return gpus
    kind = gpus[0].name if VISIBLE in env else max(gpus, key=lambda gpu: gpu.total_bytes() or 0).name
    return sorted(gpus, key=lambda gpu: (gpu.name != kind, _was_taken.setdefault(gpu.ask("UUID"), gpu.is_taken())))


def _cards() -> list[Gpu]:
    cards: list[Gpu] = []
    try:
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError_NoPermission):  # The count includes those, and CUDA's numbering does not.
                cards.append(Gpu(pynvml.nvmlDeviceGetHandleByIndex(index), str(len(cards))))
    except pynvml.NVMLError:
        return []
    return cards


def _named(cards: list[Gpu], names: str) -> list[Gpu]:
    found = []
    for name in map(str.strip, names.split(",")):
        if name.startswith("MIG-"):
            matches = _slices_named(cards, name)
        elif name.startswith("GPU-"):
            matches = [Gpu(card.handle, name) for card in cards if (card.ask("UUID") or "").startswith(name)]
        else:
            matches = [card for card in cards if card.cuda_name == name]
        if not matches:
            break  # As CUDA does.
        found.append(matches[0])
    return found


def _slices_named(cards: list[Gpu], name: str) -> list[Gpu]:
    """A slice has a UUID of its own or, in the older form, is its card's with two numbers."""

    def names(part: Gpu) -> tuple[str, str]:
        return (
            part.cuda_name,
            f"MIG-{part.card.ask('UUID')}/{part.ask('GpuInstanceId')}/{part.ask('ComputeInstanceId')}",
        )

    return [part for card in cards for part in card.slices() if name in names(part)]
