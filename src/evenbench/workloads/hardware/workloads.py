"""The settings and jobs of matmul and all-reduce. The inputs follow from the seed, so nothing is prepared."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from evenbench.errors import SettingError
from evenbench.records.plan import Checking, Precision
from evenbench.util.progress import Progress
from evenbench.workloads import Settings, Size, SteppedJob, Workload

SIDES = {"full": 8192, "tiny": 1024}
#: A few times each format's rounding.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1e-2}


class HardwareSettings(Settings):
    devices_per_node: int | None = Field(None, ge=1, le=1024, description="By default, all its GPUs")
    steps: int = Field(20, ge=4, le=10**9, description="Of a full trial")


class MatmulSettings(HardwareSettings):
    size: Literal["auto", "tiny", "full"] = Field("auto", description="A side of 1,024, or on a GPU 8,192")
    side: int | None = Field(None, ge=16, le=2**16, description="Of the square matrices. By default, the size's")


class AllReduceSettings(HardwareSettings):
    message_bytes: Size = Field(ge=4, le=2**36, description="On each device")


class Hardware(Workload):
    def resolve(self, settings: Any, folder: Path) -> dict[str, Any]:
        if settings.target:
            raise SettingError(("target",), "is an accuracy, and nothing is trained here. Use `expect`.")
        return dict(settings.model_dump())

    def prepare(self, params: dict[str, Any], progress: Progress) -> dict[str, str]:
        return {"inputs": "seeded"}

    def checking(self, params: dict[str, Any]) -> Checking:
        return Checking(by="outputs", tolerances=TOLERANCES)


class Matmul(Hardware):
    sizes = ("full", "tiny")

    def resolve(self, settings: MatmulSettings, folder: Path) -> dict[str, Any]:
        return super().resolve(settings, folder) | {"side": settings.side or SIDES[settings.size]}

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        return "bf16"

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        spec = params | {"task": "matmul", "tolerances": TOLERANCES}
        return SteppedJob(spec, {}, params["steps"], None, flops_per_step=2 * params["side"] ** 3)


class AllReduce(Hardware):
    def resolve(self, settings: AllReduceSettings, folder: Path) -> dict[str, Any]:
        if settings.message_bytes % 4:
            raise SettingError(("message_bytes",), "must be a multiple of 4, the size of a float.")
        return super().resolve(settings, folder)

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> SteppedJob:
        spec = params | {"task": "all-reduce"}
        return SteppedJob(spec, {}, params["steps"], None, reduced_bytes=params["message_bytes"])
