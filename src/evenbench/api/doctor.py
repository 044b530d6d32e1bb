"""Check whether this machine is fit to run trials."""

from __future__ import annotations

import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from evenbench import __version__, datasets, envs
from evenbench.envs.catalog import definitions
from evenbench.envs.compilers import ADVICE, find_compiler
from evenbench.envs.cuda_fit import Fit, fit_of
from evenbench.envs.uv import run_uv
from evenbench.errors import EvenbenchError
from evenbench.models import hub, kaggle
from evenbench.system import machine
from evenbench.system.nvml import driver_version, visible_gpus
from evenbench.util import cache
from evenbench.util.progress import Progress
from evenbench.util.units import count_of, format_bytes

#: About what the three frameworks' environments take.
NEEDED_DISK_BYTES = 10**10


@dataclass(frozen=True)
class Finding:
    topic: str
    fact: str
    advice: str | None = None
    status: Literal["ok", "warning", "error"] = "ok"


def examine() -> list[Finding]:
    here = machine.describe()
    busy = machine.busy_now()
    governor = here["governor"]
    compiler = find_compiler("C++")
    return [
        Finding("evenbench", f"{__version__}, Python {here['python']}, {here['system']} {here['architecture']}"),
        _warn_if(
            governor not in (None, "performance"),
            Finding("processor", f"{here['cpu']}, {here['cores']} of {here['host_cores']} cores usable"),
            f"The `{governor}` governor varies the clock. `performance` gives steadier figures.",
        ),
        _warn_if(
            busy is not None,
            Finding("load", f"other programs use {busy:.1f} cores" if busy else "quiet"),
            "Close them for tighter intervals.",
        ),
        Finding("memory", f"{format_bytes(machine.available_memory_bytes())} available"),
        _devices(),
        *_gpu_states(),
        *_builds(),
        _warn_if(compiler is None, Finding("compiler", compiler or "none"), f"Some contenders need one. {ADVICE}."),
        _uv(),
        _login("Hugging Face", hub.login_source(), hub.LOGIN),
        _login("Kaggle", kaggle.login_source(), kaggle.LOGIN),
        _cache(),
        Finding("environments", _cached_count(envs.CACHE_NAMESPACE)),
        Finding("data", _cached_count(datasets.CACHE_NAMESPACE)),
    ]


def _warn_if(condition: bool, finding: Finding, advice: str) -> Finding:
    return Finding(finding.topic, finding.fact, advice, "warning") if condition else finding


def _devices() -> Finding:
    cards = Counter(f"{gpu.name} (driver {driver_version()})" for gpu in visible_gpus()) + Counter(machine.amd_gpus())
    found = Finding("devices", ", ".join([*machine.devices(), *(f"{count} × {name}" for name, count in cards.items())]))
    if visible_gpus():
        return found
    if machine.amd_gpus():
        advice = "The locks have no ROCm builds. Give a contender `python:` with one, and `device: cuda`."
        return _warn_if(True, found, advice)
    advice = "nvidia-smi is installed, but NVML shows no GPU. Check the driver and CUDA_VISIBLE_DEVICES."
    return _warn_if(shutil.which("nvidia-smi") is not None, found, advice)


def _gpu_states() -> Iterator[Finding]:
    gpus = visible_gpus()
    if busy := [gpu.cuda_name for gpu in gpus if gpu.is_busy()]:
        found = Finding("GPU load", f"other programs work on GPU {', '.join(busy)}")
        yield _warn_if(len(busy) == len(gpus), found, "End them, or times are inflated and energy is not known.")
    if any(gpu.is_exclusive() for gpu in gpus):
        advice = "Contenders can't take turns, so intervals are wider. `nvidia-smi -c DEFAULT` lifts it."
        yield Finding("GPU mode", "exclusive to one process", advice, "warning")


def _builds() -> Iterator[Finding]:
    """Say which contenders' locks don't run on this driver and GPU."""
    by_fit: dict[Fit, list[str]] = defaultdict(list)
    for name, definition in definitions().items():
        if "cuda" in definition.devices:
            by_fit[fit_of(definition.lock_file(None, "cuda"), [])].append(name)
    for fit, names in by_fit.items():
        if fit.pin:
            yield Finding("builds", f"{', '.join(names)}: with {fit.pin}, which runs on this driver and GPU")
        elif fit.obstacle:
            yield Finding("builds", f"{', '.join(names)}: none for this GPU", f"For each, {fit.obstacle}.", "warning")


def _login(service: str, source: str | None, step: str) -> Finding:
    return Finding(service, f"a login is in {source}" if source else f"no login. For gated models, {step}")


def _uv() -> Finding:
    try:
        return Finding("uv", run_uv(["--version"], "uv", Progress()).strip())
    except (EvenbenchError, OSError) as error:
        return Finding("uv", str(error), "Install evenbench again.", "error")


def _cache() -> Finding:
    home = cache.home()
    how_to_move = "EVENBENCH_HOME moves the cache."
    existing = next(folder for folder in (home, *home.parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        return Finding("cache", f"{home} can't be written", how_to_move, "error")
    free = shutil.disk_usage(existing).free
    advice = f"Three frameworks take about {format_bytes(NEEDED_DISK_BYTES)}. {how_to_move}"
    return _warn_if(free < NEEDED_DISK_BYTES, Finding("cache", f"{home}, {format_bytes(free)} free"), advice)


def _cached_count(namespace: str) -> str:
    finished = sum(entry.description() is not None for entry in cache.entries(namespace))
    return f"{count_of(finished, 'item')} in the cache"
