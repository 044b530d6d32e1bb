"""How long a recipe may hold its GPUs, so that a job which hangs is not paid for without end."""

from __future__ import annotations

import math

from evenbench.flops.architectures import architecture_of, is_built_in
from evenbench.flops.peaks import peak_tflops
from evenbench.recipes.catalog import Recipe
from evenbench.util.units import parse_duration

HOUR_S = 3600
#: To pull the image, and to compile.
START_S = HOUR_S
#: To download up to a terabyte of weights, load them and answer.
SERVING_S = 3 * HOUR_S
#: Of the bf16 peak. A sound job on these machines reaches two to four times as much.
LOW_MFU = 0.15


def time_limit_s(recipe: Recipe, rounds: int) -> float | None:
    """Return a generous limit in whole hours, or None where the recipe says too little for one."""
    if not recipe.machine.gpus:
        return None
    if recipe.workload == "serve":
        duration = recipe.load.get("duration")
        round_s = SERVING_S + (parse_duration(duration) if duration else 0)
    elif training_s := _training_s(recipe):
        round_s = START_S + training_s
    else:
        return None
    return HOUR_S * math.ceil(rounds * round_s / HOUR_S)


def _training_s(recipe: Recipe) -> float | None:
    peak = peak_tflops(recipe.machine.gpu or "", "bf16")
    counts = [recipe.settings.get(key, "") for key in ("steps", "batch_size", "sequence_length")]
    if not (peak and is_built_in(recipe.model) and all(count.isdecimal() for count in counts)):
        return None
    steps, batch_size, length = map(int, counts)
    flops = steps * batch_size * architecture_of(recipe.model).flops_per_sample(length)
    return flops / (recipe.gpus * peak * 1e12 * LOW_MFU)
