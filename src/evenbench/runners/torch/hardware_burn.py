"""One device's burn-in: it fills its memory with matrix products, over and over, and checks every value of each."""

from __future__ import annotations

import statistics
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

from evenbench import trial
from evenbench.runners.torch.conditions import HALVES
from evenbench.runners.torch.hardware_common import from_every_rank, leave, meet, sample_of_product, wait_for
from evenbench.runners.torch.ranks import join

SPEC = trial.job["spec"]
#: Where the device's memory is the host's, which other programs need too.
SLOTS_IN_SHARED_MEMORY = 8
PRODUCTS_AT_ONCE = 8
HEARTBEAT_S = 1.0


class Burner:
    """Write two products in turn into a ring of slots. A slot is checked just before it is written again."""

    def __init__(self, device: Any) -> None:
        generator = torch.Generator().manual_seed(trial.seed)
        dtype = HALVES.get(trial.job["precision"], torch.float32)
        # Sums of sixteenths are exact in any order, so a sound device repeats its products bit for bit.
        shape = (SPEC["side"], SPEC["side"])
        left, right = ((torch.randint(-15, 16, shape, generator=generator) / 16).to(device, dtype) for _ in range(2))
        self.factors = [(left, right), (right, left)]
        self.products = [left @ right, right @ left]
        self.slots = [self.products[1].clone() for _ in range(_slot_count(device, left.nbytes))]
        self.wrong_products = torch.zeros((), dtype=torch.int64, device=device)
        self.done = 0

    def starts_right(self) -> bool:
        """Compare the products that all later ones must equal with the host's."""
        errors = [sample_of_product(*self.factors[number], self.products[number])[1] for number in range(2)]
        return all(error <= SPEC["tolerances"][trial.job["precision"]] for error in errors)

    def step(self) -> None:
        lap, place = divmod(self.done, len(self.slots))
        self._check(self.done)
        torch.matmul(*self.factors[lap % 2], out=self.slots[place])
        self.done += 1

    def check_last_lap(self) -> None:
        for step in range(self.done, self.done + len(self.slots)):
            self._check(step)

    def _check(self, step: int) -> None:
        lap, place = divmod(step, len(self.slots))
        self.wrong_products += (self.slots[place] != self.products[(lap - 1) % 2]).any()


def _slot_count(device: Any, slot_bytes: int) -> int:
    if device.type != "cuda" or torch.cuda.get_device_properties(device).is_integrated:
        return SLOTS_IN_SHARED_MEMORY
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return max(1, int(SPEC["memory_share"] * free_bytes / slot_bytes))


def burn(burner: Burner, device: Any) -> list[float]:
    """Run for the whole duration, and return the time of a product as it went on."""
    times = []
    now = told = time.monotonic()
    end = now + SPEC["duration"]
    while now < end:
        started = now
        for _ in range(PRODUCTS_AT_ONCE):
            burner.step()
        wait_for(device)
        now = time.monotonic()
        times.append((now - started) / PRODUCTS_AT_ONCE)
        if dist.get_rank() == 0 and now - told > HEARTBEAT_S:
            trial.mark("step", burner.done)
            told = now
    burner.check_last_lap()
    return times


def finding_of(burner: Burner) -> dict[str, str]:
    wrong = int(burner.wrong_products)
    outcome, words = "pass", f"{burner.done:,} products were right"
    if not burner.starts_right():
        outcome, words = "fail", "its first products differ from the host's"
    elif wrong:
        outcome, words = "fail", f"{wrong:,} of {burner.done:,} products had wrong values"
    return {"test": f"device {dist.get_rank()}", "outcome": outcome, "words": words}


def main() -> None:
    device = join()
    meet(device)  # NCCL takes its buffers now, before the memory is full.
    burner = Burner(device)
    meet(device)
    times = burn(burner, device)
    trial.describe(independent_ranks=True)
    trial.pace(times, times)
    findings = from_every_rank(finding_of(burner))
    slowest_s = max(from_every_rank(statistics.fmean(times)))
    leave(device, {"findings": findings, "figures": {"tflops_per_device": 2 * SPEC["side"] ** 3 / slowest_s / 1e12}})


if __name__ == "__main__":
    record(main)()
