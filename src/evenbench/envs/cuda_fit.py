"""Whether a lock's CUDA libraries run on this machine's driver and GPU, and which older ones do."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker
from packaging.version import InvalidVersion, Version

from evenbench.envs import lines
from evenbench.envs.locks import requirements_of
from evenbench.errors import UnavailableError
from evenbench.system.nvml import Gpu, driver_cuda, driver_version, preferred_gpus

#: The first driver of each major version of CUDA. Within a major version, any of its drivers serves.
FIRST_DRIVERS = {11: 450, 12: 525, 13: 580}
MAXWELL, VOLTA, TURING, BLACKWELL = 5.0, 7.0, 7.5, 10.0
#: The first CUDA with code for Blackwell, and the first cuDNN without code for Volta.
BLACKWELLS_CUDA = Version("12.8")
CUDNN_FROM_TURING = Version("9.11")
LOCKED = re.compile(r"^(?:conda:[\w-]+/(cuda-version)-|([\w-]+)==)([\w.]+)(?: ; ([^\\\n]+))?", re.MULTILINE)


@dataclass(frozen=True)
class Needs:
    cuda: Version
    #: As a compute capability.
    oldest_gpu: float

    def unmet(self, gpu: Gpu) -> str | None:
        """Complete "its build ...". What NVML does not tell is taken to fit."""
        capability = gpu.capability()
        if capability and capability < self.oldest_gpu:
            return f"needs compute capability {self.oldest_gpu}, and the {gpu.name} has {capability}"
        if capability and capability >= BLACKWELL and self.cuda < BLACKWELLS_CUDA:
            return f"is for CUDA {self.cuda.major}.{self.cuda.minor}, which is older than the {gpu.name}"
        offered = driver_cuda()
        if offered and offered < self.cuda.major:
            driver = FIRST_DRIVERS.get(self.cuda.major, "a newer one")
            return (
                f"is for CUDA {self.cuda.major}, which needs driver {driver} or later, and this is {driver_version()}"
            )
        return None


@dataclass(frozen=True)
class OlderBuild:
    pin: str
    needs: Needs


_CUDNN_FOR_VOLTA = OlderBuild("nvidia-cudnn-cu12==9.10.2.21", Needs(Version("12.9"), VOLTA))
#: By a package that a runner asks for: the last version of it, or of its cuDNN, for CUDA 12 and Volta on x86-64.
OLDER_BUILDS = {
    "torch": OlderBuild("torch==2.10.0", Needs(Version("12.8"), VOLTA)),
    "onnxruntime-gpu": OlderBuild("onnxruntime-gpu==1.26.0", Needs(Version("12.8"), TURING)),
    "jax": _CUDNN_FOR_VOLTA,
    "tensorflow": _CUDNN_FOR_VOLTA,
}

DECIDE_THE_CUDA = {"torch", "onnxruntime-gpu", "vllm", "sglang", "tensorrt", "nvidia-cudnn-cu12", "conda:llama.cpp"}


@dataclass(frozen=True)
class Fit:
    """What to add to a contender's `packages`, or else why no build runs here."""

    pin: str | None = None
    obstacle: str | None = None


def needs_of(lock: str) -> Needs | None:
    """Return None for a lock that brings no CUDA."""
    versions = installed_versions(lock)
    runtimes = ("nvidia-cuda-runtime", "nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime-cu11", "cuda-version")
    cuda = next((versions[name] for name in runtimes if name in versions), None)
    if "tensorrt-cu13" in versions:  # It brings its runtime within itself.
        cuda = Version("13")
    if not cuda:
        return None
    if cuda.major >= 13 or versions.get("nvidia-cudnn-cu12", Version("0")) >= CUDNN_FROM_TURING:
        return Needs(cuda, TURING)
    return Needs(cuda, VOLTA if "torch" in versions and cuda >= BLACKWELLS_CUDA else MAXWELL)


def fit_of(lock_file: Path, packages: list[str], env: Mapping[str, str] = os.environ) -> Fit:
    """Judge a committed lock with no network. What the user has pinned is judged once it is resolved."""
    gpus = preferred_gpus(env)
    if not gpus or not lock_file.exists():
        return Fit()
    asked = [lines.package_name(line) for line in lines.for_uv(requirements_of(lock_file))]
    lock = lock_file.read_text(encoding="utf-8")
    if absent := [name for name in asked if name not in installed_versions(lock)]:
        return Fit(obstacle=f"{absent[0]} has no build for {lines.this_platform()}. Give it `python:` or `image:`")
    pinned = set(map(lines.package_name, packages))
    needs = needs_of(lock)
    unmet = needs.unmet(gpus[0]) if needs else None
    if not needs or not unmet or pinned & DECIDE_THE_CUDA:
        return Fit()
    older = next((OLDER_BUILDS[name] for name in asked if name in OLDER_BUILDS), None)
    if older and older.needs.cuda <= needs.cuda and lines.this_platform() == "linux-64":
        unmet = older.needs.unmet(gpus[0])
        if not unmet:
            return Fit(pin=older.pin)
    return Fit(obstacle=_with_way_out(unmet))


def require_fit(lock: str, env: Mapping[str, str] = os.environ) -> None:
    """Raise UnavailableError, so that gigabytes are not installed only to find no device."""
    needs, gpus = needs_of(lock), preferred_gpus(env)
    unmet = needs.unmet(gpus[0]) if needs and gpus else None
    if unmet:
        raise UnavailableError(_with_way_out(unmet))


def _with_way_out(unmet: str) -> str:
    first = "Update the driver, or name" if "needs driver" in unmet else "Name"
    return f"its build {unmet}. {first} a build that runs here with `packages`, `python` or `image`"


def installed_versions(lock: str) -> dict[str, Version]:
    """Return what it installs on this machine."""
    versions = {}
    for conda_name, name, version, marker in LOCKED.findall(lock):
        if not marker or Marker(marker).evaluate():
            with suppress(InvalidVersion):
                versions[conda_name or name] = Version(version)
    return versions
