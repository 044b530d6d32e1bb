"""What this machine is, which of its cores we may use, and how busy it is."""

from __future__ import annotations

import math
import os
import platform
import socket
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from evenbench.system.nvml import visible_gpus

CGROUP = Path("/sys/fs/cgroup")
SYS_CLASS = Path("/sys/class")
BUSY_CORES = 0.5
#: The device files of AMD's GPUs, which PyTorch also calls cuda, and of Jetsons.
UNLISTED_GPUS = (Path("/dev/kfd"), Path("/dev/nvgpu"), Path("/dev/nvhost-gpu"))
PRECISION_FLAGS = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "fp16": {"avx512_fp16", "amx_fp16", "asimdhp"},
    "int8": {"avx512_vnni", "avx_vnni", "amx_int8", "asimddp"},
}
UNKNOWN_DEVICE = "unknown"
_assumed: set[str] = set()


def usable_cores() -> list[int]:
    """Return the cores of our affinity mask, cut to the cgroup's quota, which thread pools ignore."""
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(_performance_cores()))
    # Whole cores first, so that taking the first few does not take one core's two threads.
    cores.sort(key=_is_second_thread)
    quotas = [_ratio(text) for text in _cgroup_files("cpu", "cpu.max")]
    v1_quotas = _cgroup_files("cpu", "cpu.cfs_quota_us")
    v1_periods = _cgroup_files("cpu", "cpu.cfs_period_us")
    quotas += [_ratio(f"{quota} {period}") for quota, period in zip(v1_quotas, v1_periods, strict=False)]
    return cores[: max(1, math.floor(min([len(cores), *quotas])))]


def available_memory_bytes() -> int:
    limits = _cgroup_files("memory", "memory.max") + _cgroup_files("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *(int(text) for text in limits if text.isdigit())])


def throttled_seconds() -> float:
    stats = _cgroup_files("cpu", "cpu.stat")
    if not stats:
        return 0.0
    counters = dict(line.split()[:2] for line in stats[0].splitlines())
    return int(counters.get("throttled_usec", 0)) / 1e6 + int(counters.get("throttled_time", 0)) / 1e9


def busy_seconds(cores: list[int]) -> float:
    """Return the CPU time that these cores have spent on anything, other guests of the host included."""
    times = psutil.cpu_times(percpu=True)
    if sys.platform != "linux":  # Nothing is pinned there.
        cores = list(range(len(times)))
    fields = ("user", "nice", "system", "steal")
    return math.fsum(getattr(times[core], field, 0) for core in cores if core < len(times) for field in fields)


def busy_now() -> float | None:
    """Return how many of our cores other programs are using, if that is enough to matter."""
    cores = usable_cores()
    started = time.monotonic()
    all_before_s = busy_seconds(cores)
    ours_before_s = time.process_time()
    time.sleep(0.1)
    all_s = busy_seconds(cores) - all_before_s
    ours_s = time.process_time() - ours_before_s
    load = (all_s - ours_s) / (time.monotonic() - started)
    return load if load > BUSY_CORES else None


def assume_device(device: str, is_sure: bool = True) -> None:
    """Report this device from now on: a login node or an image's build installs for GPUs that it does not have."""
    _assumed.update([device] if is_sure else [device, UNKNOWN_DEVICE])


def devices() -> list[str]:
    """Return the kinds of device here, the best first."""
    has_cuda = "cuda" in _assumed if _assumed else bool(visible_gpus())
    if has_cuda:
        return ["cuda", "cpu"]
    return ["mps", "cpu"] if (platform.system(), platform.machine()) == ("Darwin", "arm64") else ["cpu"]


def has_unlisted_gpu() -> bool:
    """True if there is a GPU that programs may know as cuda, though NVML does not list it."""
    return any(path.exists() for path in UNLISTED_GPUS)


def may_have_gpu() -> bool:
    """False only if what is installed here will surely meet no GPU."""
    return "cuda" in devices() or has_unlisted_gpu() or UNKNOWN_DEVICE in _assumed


def amd_gpus() -> list[str]:
    """Name the GPUs that ROCm's driver lists."""
    names = []
    for node in sorted(SYS_CLASS.glob("kfd/kfd/topology/nodes/*/properties")):
        properties = dict(line.split()[:2] for line in _read(node).splitlines())
        if version := int(properties.get("gfx_target_version", 0)):  # A CPU's is 0.
            product = _read(SYS_CLASS / f"drm/renderD{properties.get('drm_render_minor')}/device/product_name")
            names.append(product or f"AMD gfx{version // 10_000}{version // 100 % 100}{version % 100:x}")
    return names


def describe() -> dict[str, Any]:
    return {
        "system": platform.system(),
        "release": platform.release(),
        "architecture": platform.machine(),
        "cpu": _cpu_name(),
        "cores": len(usable_cores()),
        "host_cores": os.cpu_count(),
        "governor": _read(Path("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")) or None,
        "memory_bytes": psutil.virtual_memory().total,
        "gpus": [gpu.describe() for gpu in visible_gpus()],
        "python": platform.python_version(),
    } | ({"amd_gpus": amd_gpus()} if amd_gpus() else {})


def cpu_flags() -> set[str]:
    lines = (line.partition(":") for line in _read(Path("/proc/cpuinfo")).splitlines())
    return next((set(flags.split()) for title, _, flags in lines if title.strip() in ("flags", "Features")), set())


def cpu_precisions() -> set[str]:
    """Name the lower precisions for which the CPU has instructions of its own."""
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return {"fp16", "int8"}
    return {precision for precision, flags in PRECISION_FLAGS.items() if flags & cpu_flags()}


def _cpu_name() -> str:
    for line in _read(Path("/proc/cpuinfo")).splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return _sysctl("machdep.cpu.brand_string") or platform.machine()


def _performance_cores() -> int:
    """A pool of threads waits for its slowest, so frameworks leave Apple's efficiency cores out."""
    return int(_sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1)


@cache
def _sysctl(name: str) -> str:
    if platform.system() != "Darwin":
        return ""
    with os.popen(f"/usr/sbin/sysctl -in {name}") as answer:
        return answer.read().strip()


def _is_second_thread(core: int) -> bool:
    siblings = _read(Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list"))
    return siblings.replace("-", ",").split(",")[0] not in ("", str(core))


def _cgroup_files(controller: str, name: str) -> list[str]:
    """Read a file of our cgroup and of each one above it, under version 1 or 2."""
    texts = []
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            ours = Path(group.lstrip("/"))
            texts += [_read(CGROUP / controllers / folder / name) for folder in (ours, *ours.parents)]
    return [text for text in texts if text]


def _ratio(quota_and_period: str) -> float:
    quota, period = quota_and_period.split()
    return int(quota) / int(period) if quota.isdigit() else math.inf


def _read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def is_this_machine(host: str) -> bool:
    """Return whether a name or an address is this machine's own, which only then can be bound. Nothing is sent."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((host.strip("[]"), 0))
    except (OSError, TypeError, ValueError):
        return False
    return True
