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
CHECKED_SIDE = 64
CHECKED_VALUES = 4096


def matmul(device: Any) -> tuple[Callable[[], Any], Any]:
    """Return a step, and a sample of its result."""
    random = np.random.RandomState(trial.seed)
    precision = trial.job["precision"]

    def matrix() -> Any:
        values = random.standard_normal((SPEC["side"], SPEC["side"])).astype(np.float32)
        return torch.from_numpy(values).to(device, HALVES.get(precision, torch.float32))

    left = matrix()
    right = matrix()
    product = left @ right
    checked = slice(None, None, max(1, SPEC["side"] // CHECKED_SIDE))
    sample = product[checked, checked].cpu().double()
    exact = left[checked].cpu().double() @ right[:, checked].cpu().double()
    error = float((sample - exact).norm() / exact.norm())
    if not error <= SPEC["tolerances"][precision]:  # Also true for NaN.
        sys.exit(f"RuntimeError: the product of rank {dist.get_rank()} is {error:.1e} off. Is its device faulty?")
    return lambda: torch.matmul(left, right, out=product), sample


def all_reduce(device: Any) -> tuple[Callable[[], Any], Any]:
    ranks = dist.get_world_size()
    if ranks < 2:
        sys.exit("RuntimeError: an all-reduce needs two devices. Give it more nodes")
    pattern = (torch.arange(SPEC["message_bytes"] // 4, dtype=torch.int64, device=device) % 2 + 1).float()
    message = pattern * (dist.get_rank() % 7 + 1)
    dist.all_reduce(message)
    if not torch.equal(message, pattern * sum(rank % 7 + 1 for rank in range(ranks))):
        sys.exit(f"RuntimeError: rank {dist.get_rank()} got a wrong sum. Is its device or the network faulty?")
    sample = message[:CHECKED_VALUES].cpu().clone()
    message.zero_()  # Or the repeated sum would overflow.
    return lambda: dist.all_reduce(message), sample


def main() -> None:
    device = join()
    is_matmul = SPEC["task"] == "matmul"
    step, sample = matmul(device) if is_matmul else all_reduce(device)
    trial.describe(backend="nccl" if device.type == "cuda" else "gloo", independent_ranks=is_matmul)
    steps = itertools.islice(itertools.count(), None if trial.job["kind"] == "timing" else SPEC["steps"])
    for _ in trial.steps(steps, sync=getattr(torch, device.type).synchronize, predict=lambda: {"results": sample}):
        step()
    trial.finish()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    record(main)()
