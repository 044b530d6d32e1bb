"""Chooses one size for all of a study's workloads that come in several."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from evenbench.errors import SettingError
from evenbench.study.site_config import SiteConfig
from evenbench.system import machine
from evenbench.system.nvml import visible_gpus
from evenbench.util.units import format_bytes
from evenbench.workloads import Footprint


def gpu_memory_of(site: SiteConfig) -> int:
    """Of one GPU. Another machine's is known only if the site says it."""
    if site.gpu_memory or site.kind != "local":
        return site.gpu_memory or 0
    return min((gpu.describe().get("memory_bytes") or 0 for gpu in visible_gpus()), default=0)


def choose_size(asked: Sequence[str], sizes: Sequence[str], fits: Callable[[str], bool]) -> str:
    """`sizes` go from the largest to the smallest."""
    if len(named := sorted(set(asked) - {"auto"})) > 1:
        raise SettingError(("workloads",), f"one size holds for a whole study, not {' and '.join(named)}. Keep one.")
    return named[0] if named else next((size for size in sizes[:-1] if fits(size)), sizes[-1])


def check_fit(name: str, footprint: Footprint, device: str | None, site: SiteConfig) -> None:
    """Only what can't fit at any batch size is refused."""
    room = gpu_memory_of(site) if device == "cuda" else machine.describe()["memory_bytes"] * (site.kind == "local")
    if 0 < room < footprint.least_bytes:
        least, likely = map(format_bytes, (footprint.least_bytes, footprint.likely_bytes))
        raise SettingError(
            ("size",),
            f"{name} needs {least} for its weights and its optimiser, and about {likely} in all, but the "
            f"{'GPU' if device == 'cuda' else 'machine'} has {format_bytes(room)}. Choose a smaller size or model.",
        )
