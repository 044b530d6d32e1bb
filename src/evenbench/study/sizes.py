"""Chooses one size for all of a study's workloads that come in several."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from evenbench.errors import SettingError
from evenbench.study.site_config import SiteConfig
from evenbench.system import machine
from evenbench.system.nvml import preferred_gpus
from evenbench.util.units import format_bytes
from evenbench.workloads import Footprint


def gpu_memory_of(site: SiteConfig) -> int:
    """Return one GPU's memory in bytes, or 0. Another machine's is known only if the site says it."""
    if site.gpu_memory or site.kind != "local":
        return site.gpu_memory or 0
    return next((gpu.total_bytes() or 0 for gpu in preferred_gpus()), 0)


def choose_size(asked: Sequence[str], sizes: Sequence[str], fits: Callable[[str], bool]) -> str:
    """Return the size that was asked for, or else the largest that fits. `sizes` go from the largest down."""
    named = sorted(set(asked) - {"auto"})
    if len(named) > 1:
        raise SettingError(("workloads",), f"one size holds for a whole study, not {' and '.join(named)}. Keep one.")
    if named:
        return named[0]
    return next((size for size in sizes[:-1] if fits(size)), sizes[-1])


def check_fit(name: str, footprint: Footprint, device: str | None, site: SiteConfig) -> None:
    """Raise SettingError for a job that can't fit in memory at any batch size."""
    if device == "cuda":
        room = gpu_memory_of(site)
    elif site.kind == "local":
        room = machine.describe()["memory_bytes"]
    else:
        return
    if 0 < room < footprint.least_bytes:
        least = format_bytes(footprint.least_bytes)
        likely = format_bytes(footprint.likely_bytes)
        raise SettingError(
            ("size",),
            f"{name} needs {least} for its weights and its optimiser, and about {likely} in all, but the "
            f"{'GPU' if device == 'cuda' else 'machine'} has {format_bytes(room)}. Choose a smaller size or model.",
        )
