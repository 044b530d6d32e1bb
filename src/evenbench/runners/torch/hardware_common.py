"""What the ranks of the hardware's tests share."""

from __future__ import annotations

import json
from typing import Any

import torch
import torch.distributed as dist

from evenbench import trial

CHECKED_SIDE = 64


def sample_of_product(left: Any, right: Any, product: Any) -> tuple[Any, float]:
    """Return an even sample of a product, and its relative error against the host's in float64."""
    checked = slice(None, None, max(1, len(product) // CHECKED_SIDE))
    sample = product[checked, checked].cpu().double()
    exact = left[checked].cpu().double() @ right[:, checked].cpu().double()
    return sample, float((sample - exact).norm() / exact.norm())


def wait_for(device: Any) -> None:
    getattr(torch, device.type).synchronize()


def meet(device: Any) -> None:
    """Wait for all ranks. `dist.barrier` would choose a Mac's GPU, which gloo can't use."""
    dist.all_reduce(torch.zeros(1, device=device if device.type == "cuda" else "cpu"))
    wait_for(device)


def from_every_rank(value: Any) -> list[Any]:
    values: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def leave(device: Any, diagnosis: dict[str, Any] | None = None) -> None:
    """End this rank's part. The first rank hands the diagnosis to the harness."""
    if diagnosis and dist.get_rank() == 0:
        with open(trial.job["output"], "w", encoding="utf-8") as file:
            json.dump(diagnosis, file)
    meet(device)
    dist.destroy_process_group()
