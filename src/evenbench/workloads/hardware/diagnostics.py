"""The tests of a machine that run to their end: a burn-in, a sweep of the links, and NVIDIA's own tools."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from evenbench.records.diagnoses import Diagnosis
from evenbench.records.plan import Contender, Precision
from evenbench.workloads import DiagnosticWorkload, Duration, GradingError, Job, Settings, Size
from evenbench.workloads.hardware.dcgm import read_dcgm
from evenbench.workloads.hardware.nccl_tests import read_nccl_tests
from evenbench.workloads.hardware.workloads import SIDES, TOLERANCES, DeviceSettings, Hardware

#: By level: about twice what NVIDIA gives for eight GPUs.
DCGM_PATIENCE_S = {1: 300, 2: 1500, 3: 4500, 4: 18_000}


class BurnInSettings(DeviceSettings):
    duration: Duration = Field(600.0, ge=1, le=7 * 86_400)
    size: Literal["auto", "tiny", "full"] = Field("auto", description="A side of 1,024, or on a GPU 8,192")
    memory_share: float = Field(0.8, gt=0, le=0.95, description="Of a GPU's free memory, filled with results")


class LinkSettings(DeviceSettings):
    message_bytes: Size = Field(2**26, ge=4, le=2**34, description="That each device sends and receives")
    partners: int = Field(16, ge=1, le=100_000, description="How many others each node is paired with")


class NcclTestsSettings(DeviceSettings):
    test: Literal["all_reduce", "all_gather", "reduce_scatter", "alltoall", "broadcast", "sendrecv"] = "all_reduce"
    message_bytes: Size = Field(2**30, ge=1024, le=2**36)


class DcgmSettings(Settings):
    level: int = Field(2, ge=1, le=4, description="From 1, which takes seconds, to 4, which takes hours")


class Diagnostic(Hardware, DiagnosticWorkload):
    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        return Job(params | {"task": self.name}, {})

    def diagnose(self, output: Path, log: str) -> Diagnosis:
        try:
            return Diagnosis.model_validate_json(output.read_bytes())
        except (OSError, ValidationError):
            raise GradingError("it left no diagnosis. This workload is for the built-in `torch`") from None


class OneNodeDiagnostic(Diagnostic):
    def reason_to_skip(self, contender: Contender, gpus: int | None) -> str | None:
        if contender.nodes > 1:
            return "it runs only on each node alone, as under `each_node`"
        return super().reason_to_skip(contender, gpus)


class BurnIn(OneNodeDiagnostic):
    sizes = ("full", "tiny")

    def gpu_precision(self, params: dict[str, Any]) -> Precision:
        return "bf16"

    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        return Job(params | {"task": self.name, "side": SIDES[params["size"]], "tolerances": TOLERANCES}, {})


class LinkSweep(Diagnostic):
    def reason_to_skip(self, contender: Contender, gpus: int | None) -> str | None:
        if contender.nodes < 2:
            return "it runs only on several nodes together, as in the last job of `each_node`"
        return super().reason_to_skip(contender, gpus)

    def diagnose(self, output: Path, log: str) -> Diagnosis:
        diagnosis = super().diagnose(output, log)
        if diagnosis.links:
            rates = [rate for of_pair in diagnosis.links.bytes_per_s for rate in of_pair]
            diagnosis.figures = {"link_bytes_per_s": statistics.median(rates), "slowest_link_bytes_per_s": min(rates)}
        return diagnosis


class VendorsTool(OneNodeDiagnostic):
    """It is read from what it printed, so a contender's own `command` may run it too, as under mpirun."""

    def reason_to_skip(self, contender: Contender, gpus: int | None) -> str | None:
        if contender.device != "cuda":
            return f"{self.name} is for NVIDIA's GPUs, and this would run on {contender.device}"
        return super().reason_to_skip(contender, gpus)


class NcclTests(VendorsTool):
    repeats = True

    def reason_to_skip(self, contender: Contender, gpus: int | None) -> str | None:
        if contender.nodes > 1:
            return "across nodes nccl-tests needs MPI. Give a contender the `command` that starts it there"
        if contender.device == "cuda" and (contender.params["devices_per_node"] or gpus) == 1:
            return "nccl-tests needs two GPUs, and it would have one"
        return super().reason_to_skip(contender, gpus)

    def diagnose(self, output: Path, log: str) -> Diagnosis:
        return read_nccl_tests(log)


class DcgmDiag(VendorsTool):
    def job(self, params: dict[str, Any], seed: int, folder: Path) -> Job:
        return Job(params | {"task": self.name, "patience_s": DCGM_PATIENCE_S[params["level"]]}, {})

    def diagnose(self, output: Path, log: str) -> Diagnosis:
        return read_dcgm(log)
