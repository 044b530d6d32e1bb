"""Which GPUs a trial gets."""

from __future__ import annotations

import math
import os

from evenbench.envs.catalog import RUNNERS, definitions
from evenbench.records.plan import Contender
from evenbench.system.nvml import Gpu, preferred_gpus, visible_gpus


def gpus_of(contender: Contender, family: str | None) -> list[Gpu]:
    """Return as many as it works on, or all where that is not known. JAX opens every GPU that it sees."""
    if contender.device not in (None, "cuda"):
        return []
    env = {**os.environ, **contender.env}
    count = _gpu_count(contender, family)
    return preferred_gpus(env)[:count] if count else visible_gpus(env)


def _gpu_count(contender: Contender, family: str | None) -> int | None:
    """Return how many it uses on each node. A user's program, a plug-in or an engine's `args` may choose any."""
    definition = definitions()[contender.use] if contender.use else None
    if contender.command or not definition or definition.folder.parent != RUNNERS or contender.options.get("args"):
        return None
    if "devices_per_node" in contender.params:
        return int(contender.params["devices_per_node"] or 0) or None
    adapter = definition.families.get(family or "")
    if adapter and adapter.one_device:
        return 1
    devices = contender.options.get("gpus", contender.params.get("devices", 1))
    return math.ceil(devices / contender.nodes) if isinstance(devices, int) else None
