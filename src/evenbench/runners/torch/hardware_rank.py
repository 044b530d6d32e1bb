"""One device's timed steps. Each rank first proves its own result, since a faulty GPU can be fast and wrong."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

from evenbench import trial
from evenbench.runners.torch.conditions import HALVES
from evenbench.runners.torch.hardware_common import leave, sample_of_product, wait_for
from evenbench.runners.torch.ranks import join

SPEC = trial.job["spec"]
CHECKED_VALUES = 4096
#: A step, and a sample of its result.
Work = tuple[Callable[[], Any], Any]


def matmul(device: Any) -> Work:
    random = np.random.RandomState(trial.seed)
    precision = trial.job["precision"]

    def matrix() -> Any:
        values = random.standard_normal((SPEC["side"], SPEC["side"])).astype(np.float32)
        return torch.from_numpy(values).to(device, HALVES.get(precision, torch.float32))

    left = matrix()
    right = matrix()
    product = left @ right
    sample, error = sample_of_product(left, right, product)
    if not error <= SPEC["tolerances"][precision]:  # Also true for NaN.
        sys.exit(f"RuntimeError: the product of rank {dist.get_rank()} is {error:.1e} off. Is its device faulty?")
    return lambda: torch.matmul(left, right, out=product), sample


def all_reduce(device: Any) -> Work:
    pattern = (torch.arange(SPEC["message_bytes"] // 4, dtype=torch.int64, device=device) % 2 + 1).float()
    message = pattern * (dist.get_rank() % 7 + 1)
    dist.all_reduce(message)
    sample = _proven(message, pattern * sum(rank % 7 + 1 for rank in range(dist.get_world_size())), "sum")
    message.zero_()  # Or the repeated sum would overflow.
    return lambda: dist.all_reduce(message), sample


def all_gather(device: Any) -> Work:
    expected = _parts_by_rank(device)
    part = expected[dist.get_rank()].clone()
    gathered = torch.zeros_like(expected).flatten()
    step = partial(dist.all_gather_into_tensor, gathered, part)
    step()
    return step, _proven(gathered, expected.flatten(), "message")


def all_to_all(device: Any) -> Work:
    # Each value names both its sender and its receiver.
    parts = _parts_by_rank(device).flatten()
    sent = 2 * parts + dist.get_rank()
    received = torch.zeros_like(sent)
    step = partial(dist.all_to_all_single, received, sent)
    step()
    return step, _proven(received, parts + 2 * dist.get_rank(), "message")


def memory_bandwidth(device: Any) -> Work:
    return _copy(_random_buffer().to(device), device)


def host_to_device(device: Any) -> Work:
    if device.type == "cpu":
        trial.describe(notes=["has no device but the CPU, so it copied within the host's memory"])
    source = _random_buffer()
    return _copy(source.pin_memory() if device.type == "cuda" else source, device)


def _copy(source: Any, device: Any) -> Work:
    target = torch.zeros_like(source, device=device)
    step = partial(target.copy_, source, non_blocking=True)
    step()
    return step, _proven(target.to(source.device), source, "copy")


def _random_buffer() -> Any:
    return torch.from_numpy(np.random.default_rng(trial.seed).random(SPEC["buffer_bytes"] // 4, np.float32))


def _parts_by_rank(device: Any) -> Any:
    """Return a row for each rank, filled with its number. Their length is rounded up, so no rate is overstated."""
    ranks = dist.get_world_size()
    length = math.ceil(SPEC["message_bytes"] / 4 / ranks)
    return torch.arange(ranks, dtype=torch.float32, device=device)[:, None].repeat(1, length)


def _proven(result: Any, expected: Any, what: str) -> Any:
    """Return a sample of the result, or exit if any of it is wrong."""
    if not torch.equal(result, expected):
        sys.exit(f"RuntimeError: rank {dist.get_rank()} got a wrong {what}. Is its device or a link faulty?")
    return result[:: max(1, len(result) // CHECKED_VALUES)].cpu().clone()


COLLECTIVES = {"all-reduce": all_reduce, "all-gather": all_gather, "all-to-all": all_to_all}
#: Sound devices take equally long over these. A copy from the host also depends on where each is plugged in.
INDEPENDENT = {"matmul": matmul, "memory-bandwidth": memory_bandwidth}
TASKS = {**COLLECTIVES, **INDEPENDENT, "host-to-device": host_to_device}


def main() -> None:
    device = join()
    task = SPEC["task"]
    if task in COLLECTIVES and dist.get_world_size() < 2:
        sys.exit(f"RuntimeError: an {task} needs two devices. Give it more nodes")
    step, sample = TASKS[task](device)
    trial.describe(backend="nccl" if device.type == "cuda" else "gloo", independent_ranks=task in INDEPENDENT)
    steps = itertools.islice(itertools.count(), None if trial.job["kind"] == "timing" else SPEC["steps"])
    for _ in trial.steps(steps, sync=partial(wait_for, device), predict=lambda: {"results": sample}):
        step()
    trial.finish()
    leave(device)


if __name__ == "__main__":
    record(main)()
