"""Which contenders can wait for their turns, stopped and in memory, while others run."""

from __future__ import annotations

from collections.abc import Callable

from evenbench.records.plan import Contender
from evenbench.records.trials import Trial
from evenbench.system import machine
from evenbench.system.nvml import preferred_gpus, visible_gpus

MEMORY_SHARE = 0.8


def why_unstoppable(contender: Contender, alone: Trial) -> str | None:
    if contender.image or contender.nodes > 1:
        where = "in a container" if contender.image else "on several nodes"
        return f"{contender.name} runs {where}, where it can't be stopped"
    if alone.loop and alone.loop.ranks > 1:
        return f"{contender.name} has several ranks, whose deadlines would tick on while stopped"
    if alone.facts.get("helpers"):
        return f"{contender.name} works on a cluster, where it can't be stopped"
    if alone.loop and not alone.loop.in_tree:
        return f"{contender.name} trains outside its command's process tree, where it can't be stopped"
    if alone.usage.peak_gpu_memory_bytes and any(gpu.is_exclusive() for gpu in visible_gpus()):
        return f"{contender.name}'s GPU is in exclusive mode, where it takes one process at a time"
    return None


def crowded_out(alone: list[Trial]) -> dict[str, str]:
    """Leave out the largest contenders until the rest fit in memory together, and return the reason for each."""
    reasons: dict[str, str] = {}

    def leave_out(size_of: Callable[[Trial], int], room: int, memory: str) -> None:
        rest = sorted((trial for trial in alone if trial.contender not in reasons), key=size_of)
        while len(rest) > 1 and sum(map(size_of, rest)) > MEMORY_SHARE * room:
            reasons[rest.pop().contender] = f"the contenders do not fit in {memory} together"

    leave_out(lambda trial: trial.usage.peak_memory_bytes or 0, machine.available_memory_bytes(), "memory")
    gpus = preferred_gpus() if any(trial.usage.peak_gpu_memory_bytes for trial in alone) else []
    free = gpus[0].free_bytes() if gpus else None
    if free is not None:
        leave_out(lambda trial: trial.usage.peak_gpu_memory_bytes or 0, free, "GPU memory")
    return reasons
