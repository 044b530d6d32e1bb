"""The hardware's speeds, which are timed in steps. The inputs follow from the seed, so nothing is prepared."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evenbench.errors import SettingError
from evenbench.records.plan import Checking, Contender, Precision
from evenbench.util.progress import Progress
from evenbench.util.units import count_of
from evenbench.workloads import Settings, Size, SteppedJob, Workload

SIDES = {"full": 8192, "tiny": 1024}
#: A few times each format's rounding.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1e-2}
FLOAT_BYTES = 4


class DeviceSettings(Settings):
    devices_per_node: int | None = Field(None, ge=1, le=1024, description="By default, all its GPUs")


class HardwareSettings(DeviceSettings):
    steps: int = Field(20, ge=4, le=10**9, description="Of a full trial")


class MatmulSettings(HardwareSettings):
    size: Literal["auto", "tiny", "full"] = Field("auto", description="A side of 1,024, or on a GPU 8,192")
    side: int | None = Field(None, ge=16, le=2**16, description="Of the square matrices. By default, the size's")


class CollectiveSettings(HardwareSettings):
    message_bytes: Size = Field(ge=4, le=2**36, description="On each device")


class CopySettings(HardwareSettings):
    buffer_bytes: Size = Field(2**29, ge=4, le=2**36, description="On each device. Keep it far above its caches")


class Hardware(Workload):
    tests_hardware = True

    def resolve(self, settings: Any, folder: Path) -> dict[str, Any]:
        if settings.target:
            raise SettingError(("target",), "is an accuracy, and nothing is trained here. Use `expect`.")
        params = dict(settings.model_dump())
        for key in ("message_bytes", "buffer_bytes"):
            if params.get(key, 0) % FLOAT_BYTES:
                raise SettingError((key,), f"must be a multiple of {FLOAT_BYTES}, the size of a float.")
        return params

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        return {"inputs": "seeded"}

    def checking(self, params: dict[str, Any]) -> Checking:
        return Checking(by="outputs", tolerances=TOLERANCES)

    def reason_to_skip(self, contender: Contender, gpus: int | None) -> str | None:
        asked = contender.params.get("devices_per_node") or 1
        present = {"cuda": gpus, "mps": 1}.get(contender.device or "")
        if present and asked > present:
            return f"devices_per_node is {asked}, and a node has {count_of(present, 'GPU')}"
        return None


class Matmul(Hardware):
    sizes = ("full", "tiny")

    def resolve(self, settings: MatmulSettings, folder: Path) -> dict[str, Any]:
        return super().resolve(settings, folder) | {"side": settings.side or SIDES[settings.size]}

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        return "bf16"

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        spec = params | {"task": "matmul", "tolerances": TOLERANCES}
        return SteppedJob(spec, {}, params["steps"], None, flops_per_step=2 * params["side"] ** 3)


class Collective(Hardware):
    """Its sizes and bandwidths mean what they do in nccl-tests."""

    def reason_to_skip(self, contender: Contender, gpus: int | None) -> str | None:
        if contender.device == "mps":
            return f"PyTorch has no {self.name} on mps. With `device: cpu` it runs between processes"
        devices = contender.params["devices_per_node"] or (gpus if contender.device == "cuda" else None)
        if contender.nodes == 1 and devices == 1:
            return f"an {self.name} needs two devices, and it would have one. Give it more, or several `nodes`"
        return super().reason_to_skip(contender, gpus)

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        spec = params | {"task": self.name}
        passes = 2 if self.name == "all-reduce" else 1
        return SteppedJob(spec, {}, params["steps"], None, reduced_bytes=params["message_bytes"], bus_passes=passes)


class Copy(Hardware):
    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        # Within one memory, each byte is both read and written. STREAM counts it so too.
        passes = 2 if self.name == "memory-bandwidth" else 1
        spec = params | {"task": self.name}
        return SteppedJob(spec, {}, params["steps"], None, copied_bytes=passes * params["buffer_bytes"])
