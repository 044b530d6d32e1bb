"""Machines with NVIDIA GPUs, as NVML's reference describes their answers."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml

from evenbench.system import nvml

GB = 10**9
RESERVED = 870 * 2**20
#: By a short name: NVML's name, the compute capability and the memory. A GB10 has none of its own.
KINDS = {
    "P100": ("Tesla P100-PCIE-16GB", (6, 0), 16 * GB),
    "V100": ("Tesla V100-SXM2-32GB", (7, 0), 32 * GB),
    "T4": ("Tesla T4", (7, 5), 16 * GB),
    "A100": ("NVIDIA A100-SXM4-40GB", (8, 0), 40 * GB),
    "H100": ("NVIDIA H100 80GB HBM3", (9, 0), 80 * GB),
    "B200": ("NVIDIA B200", (10, 0), 180 * GB),
    "GB10": ("NVIDIA GB10", (12, 1), None),
}
CUDA_OF_DRIVER = {470: 11040, 525: 12000, 535: 12020, 550: 12040, 570: 12080, 580: 13000}


@dataclass
class Card:
    uuid: str
    name: str
    capability: tuple | None
    total: int | None
    used: int = 0
    #: Bytes by process, and the processes that run kernels. None where the driver does not tell.
    pids: dict = field(default_factory=dict)
    working: set | None = None
    busy: int | None = 0
    millijoules: int | None = 5000
    mode: int | None = pynvml.NVML_COMPUTEMODE_DEFAULT
    slices: list = field(default_factory=list)

    def divide(self, count):
        """A slice tells only its name, its memory and its processes."""
        name = f"{self.name} MIG 1g.5gb"
        self.slices = [
            Card(f"MIG-{index}{self.uuid[4:]}", name, None, 5 * GB, busy=None, millijoules=None, mode=None)
            for index in range(count)
        ]


def install(monkeypatch, *kinds, driver=580):
    """Make NVML answer for one card of each kind, and return them."""
    cards = [Card(f"GPU-{chr(ord('a') + index) * 2}", *KINDS[kind]) for index, kind in enumerate(kinds)]

    def told(value, error=pynvml.NVML_ERROR_NOT_SUPPORTED):
        if value is None:
            raise pynvml.NVMLError(error)
        return value

    def memory(card, version=None):
        if card.slices:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        used = card.used if version else card.used + RESERVED
        return SimpleNamespace(total=told(card.total), used=used, free=max(0, card.total - card.used - RESERVED))

    def working(card, since):
        samples = [SimpleNamespace(pid=pid, smUtil=50) for pid in told(card.working)]
        return told(samples or None, pynvml.NVML_ERROR_NOT_FOUND)

    of_device = {
        "Count": lambda: len(cards),
        "HandleByIndex": cards.__getitem__,
        "UUID": lambda card: card.uuid,
        "Name": lambda card: card.name,
        "CudaComputeCapability": lambda card: told(card.capability),
        "ComputeMode": lambda card: told(card.mode),
        "MemoryInfo": memory,
        "UtilizationRates": lambda card: SimpleNamespace(gpu=told(card.busy)),
        "TotalEnergyConsumption": lambda card: told(card.millijoules),
        "ComputeRunningProcesses": lambda card: [
            SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in card.pids.items()
        ],
        "ProcessUtilization": working,
        "MigMode": lambda card: [int(bool(card.slices))] * 2,
        "MaxMigDeviceCount": lambda card: 7,
        "MigDeviceHandleByIndex": lambda card, index: told(dict(enumerate(card.slices)).get(index)),
        "GpuInstanceId": lambda part: 7 + int(part.uuid[4]),
        "ComputeInstanceId": lambda part: 0,
    }
    for name, answer in of_device.items():
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: f"{driver}.54.03")
    monkeypatch.setattr(pynvml, "nvmlSystemGetCudaDriverVersion_v2", lambda: CUDA_OF_DRIVER[driver])
    monkeypatch.setattr(nvml, "_was_taken", {})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return cards
