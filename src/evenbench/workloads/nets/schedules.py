"""Learning rates as a table, so that every framework takes the very same ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_SCHEDULED_STEPS = 2**23


def is_scheduled(params: dict[str, Any]) -> bool:
    return bool(params["schedule"] != "constant" or params["warmup_steps"])


def rates_of(params: dict[str, Any], steps: int) -> NDArray[np.float64]:
    """Return the learning rate of each step. The last holds from then on."""
    warm_up = params["warmup_steps"]
    step = np.arange(steps if is_scheduled(params) else 1)
    done = np.maximum(0, step - warm_up) / max(1, steps - warm_up)
    decay_every = params["decay_every"] or math.ceil(steps / 3)
    shares: dict[str, Any] = {
        "constant": 1.0,
        "step": params["decay_by"] ** (step // decay_every),
        "linear": 1 - done,
        "cosine": (1 + np.cos(np.pi * done)) / 2,
    }
    rates = params["lr"] * np.minimum(1, (step + 1) / max(1, warm_up)) * shares[params["schedule"]]
    return np.asarray(np.maximum(rates, 1e-12 * params["lr"]))  # Never zero, since one runner divides by it.


def check_rates_of(params: dict[str, Any]) -> NDArray[np.float64]:
    """Return the rates for the same-work check.

    Kinds of momentum diverge only once the rate changes, so a schedule here changes at once.
    """
    if is_scheduled(params):
        return np.array([params["lr"], params["lr"] / 2])
    return np.array([params["lr"]])
