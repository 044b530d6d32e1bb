"""One device's products or sums. Each rank first proves its own result, since a faulty GPU can be fast and wrong."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

from evenbench import trial
from evenbench.runners.torch.conditions import HALVES
from evenbench.runners.torch.ranks import join

SPEC = trial.job["spec"]
CHECKED_SIDE, CHECKED_VALUES = 64, 4096


def matmul(device: Any) -> tuple[Callable[[], Any], Any]:
    """Return a step, and a sample of its result."""
    dice, precision = np.random.RandomState(trial.seed), trial.job["precision"]
    drawn = (torch.from_numpy(dice.standard_normal((SPEC["side"],) * 2).astype(np.float32)) for _ in range(2))
    left, right = (one.to(device, HALVES.get(precision, torch.float32)) for one in drawn)
    product, some = left @ right, slice(None, None, max(1, SPEC["side"] // CHECKED_SIDE))
    sample, exact = product[some, some].cpu().double(), left[some].cpu().double() @ right[:, some].cpu().double()
    if not (error := float((sample - exact).norm() / exact.norm())) <= SPEC["tolerances"][precision]:
        sys.exit(f"RuntimeError: the product of rank {dist.get_rank()} is {error:.1e} off. Is its device faulty?")
    return lambda: torch.matmul(left, right, out=product), sample


def all_reduce(device: Any) -> tuple[Callable[[], Any], Any]:
    if (ranks := dist.get_world_size()) < 2:
        sys.exit("RuntimeError: an all-reduce needs two devices. Give it more nodes")
    pattern = (torch.arange(SPEC["message_bytes"] // 4, dtype=torch.int64, device=device) % 2 + 1).float()
    dist.all_reduce(message := pattern * (dist.get_rank() % 7 + 1))
    if not torch.equal(message, pattern * sum(rank % 7 + 1 for rank in range(ranks))):
        sys.exit(f"RuntimeError: rank {dist.get_rank()} got a wrong sum. Is its device or the network faulty?")
    sample = message[:CHECKED_VALUES].cpu().clone()
    message.zero_()  # Or the repeated sum would overflow.
    return lambda: dist.all_reduce(message), sample


def main() -> None:
    device, is_matmul = join(), SPEC["task"] == "matmul"
    step, sample = (matmul if is_matmul else all_reduce)(device)
    trial.describe(backend="nccl" if device.type == "cuda" else "gloo", independent_ranks=is_matmul)
    steps = itertools.islice(itertools.count(), None if trial.job["kind"] == "timing" else SPEC["steps"])
    for _ in trial.steps(steps, sync=getattr(torch, device.type).synchronize, predict=lambda: {"results": sample}):
        step()
    trial.finish()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    record(main)()
