"""One device's part in a sweep of the links: it exchanges data with the device of its number on other nodes."""

from __future__ import annotations

import os
import socket
import statistics
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.elastic.multiprocessing.errors import record

from evenbench import trial
from evenbench.runners.torch.hardware_common import from_every_rank, leave, meet, wait_for
from evenbench.runners.torch.hardware_pairs import Pair, sweep
from evenbench.runners.torch.ranks import join

SPEC = trial.job["spec"]
EXCHANGES = 5


class Exchanger:
    def __init__(self, device: Any, per_node: int) -> None:
        self.device = device
        self.per_node = per_node
        self.pattern = torch.arange(SPEC["message_bytes"] // 4, device=device).to(torch.int32)
        self.sent = self.pattern + dist.get_rank()
        self.received = torch.empty_like(self.sent)

    def measure(self, pairs: list[Pair]) -> list[list[float]]:
        """Run one round. Every rank learns all its figures, and a pair has the lower of its two ends'."""
        node, number = divmod(dist.get_rank(), self.per_node)
        partners = dict(pairs) | {second: first for first, second in pairs}
        peer = partners[node] * self.per_node + number if node in partners else None
        if peer is not None:
            self._exchange_s(peer)  # The first one connects them.
        meet(self.device)
        rates = torch.zeros(dist.get_world_size(), device=self.device)
        if peer is not None:
            rates[dist.get_rank()] = self._bytes_per_s(peer)
        dist.all_reduce(rates)
        if dist.get_rank() == 0:
            trial.mark("step")
        by_node = rates.cpu().view(-1, self.per_node)
        return [torch.minimum(by_node[first], by_node[second]).tolist() for first, second in pairs]

    def _bytes_per_s(self, peer: int) -> float:
        self.received.zero_()
        seconds = statistics.median(self._exchange_s(peer) for _ in range(EXCHANGES))
        is_right = torch.equal(self.received, self.pattern + peer)
        return float(SPEC["message_bytes"] / seconds) if is_right else 0.0

    def _exchange_s(self, peer: int) -> float:
        wait_for(self.device)
        started = time.perf_counter()
        both_ways = [dist.P2POp(dist.irecv, self.received, peer), dist.P2POp(dist.isend, self.sent, peer)]
        for request in dist.batch_isend_irecv(both_ways):
            request.wait()
        wait_for(self.device)
        return time.perf_counter() - started


def main() -> None:
    device = join()
    meet(device)  # NCCL lets only some of a group's ranks talk once all of them have.
    per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    host = os.environ.get("SLURMD_NODENAME") or os.environ.get("EVENBENCH_NODE") or socket.gethostname()
    hosts, counts = zip(*from_every_rank((host, per_node)), strict=True)
    if len(set(counts)) > 1:
        fewest = hosts[counts.index(min(counts))]
        sys.exit(f"RuntimeError: {fewest} has {min(counts)} devices, and others {max(counts)}. Set devices_per_node")
    trial.describe(backend="nccl" if device.type == "cuda" else "gloo")
    links = sweep(len(hosts) // per_node, SPEC["partners"], trial.seed, Exchanger(device, per_node).measure)
    leave(device, {"links": links | {"hosts": hosts[::per_node]}})


if __name__ == "__main__":
    record(main)()
