"""Which nodes exchange data in which round of a sweep of the links. Every rank works out the same rounds."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from typing import Any

Pair = tuple[int, int]
#: Runs these pairs at once, and returns each one's bandwidth on each of a node's devices.
Measure = Callable[[list[Pair]], list[list[float]]]
#: A pair with less than this share of the usual bandwidth is tried again. The verdict's own limit is lower.
DOUBTFUL_SHARE = 0.85
#: The passes over the doubtful pairs. More than the fewest are made while those still crowd each other.
FEWEST_RETRIES = 3
MOST_RETRIES = 10
#: Doubtful pairs are spread over about this many rounds, so that up to as many have the network to themselves.
QUIET_ROUNDS = 32


def sweep(nodes: int, partners: int, seed: int, measure: Measure) -> dict[str, Any]:
    """Measure each node with so many partners, and return the fields of a `Links` record but for its hosts.

    Pairs that run at once may share a switch's uplink. So each slow one is tried again, and keeps its best.
    """
    best: dict[Pair, list[float]] = {}
    for pairs in round_robin(nodes, partners, seed):
        best.update(zip(pairs, measure(pairs), strict=True))
    tries = dict.fromkeys(best, 1)
    for retries in range(1, MOST_RETRIES + 1):
        rates = sorted(rate for of_pair in best.values() for rate in of_pair)
        usual = rates[3 * len(rates) // 4]
        doubtful = [pair for pair, of_pair in best.items() if min(of_pair) < DOUBTFUL_SHARE * usual]
        for pairs in quiet_rounds(doubtful):
            for pair, again in zip(pairs, measure(pairs), strict=True):
                best[pair] = list(map(_better, best[pair], again))
                tries[pair] += 1
        if retries >= FEWEST_RETRIES and len(doubtful) <= QUIET_ROUNDS:
            break
    return {"pairs": list(best), "bytes_per_s": list(best.values()), "tries": list(tries.values())}


def _better(earlier: float, later: float) -> float:
    """Data that arrived wrong has the rate 0, and no other try makes up for that."""
    return max(earlier, later) if earlier and later else 0.0


def round_robin(nodes: int, partners: int, seed: int) -> list[list[Pair]]:
    """Return the first rounds of a tournament in which all meet all, with the nodes seated at random."""
    seats: list[int | None] = list(random.Random(seed).sample(range(nodes), nodes))
    if nodes % 2:
        seats.append(None)
        partners += 1  # Each node sits one round out.
    rounds = []
    for _ in range(min(partners, len(seats) - 1)):
        facing = [(seats[place], seats[-1 - place]) for place in range(len(seats) // 2)]
        rounds.append([(min(a, b), max(a, b)) for a, b in facing if a is not None and b is not None])
        seats = [seats[0], seats[-1], *seats[1:-1]]
    return rounds


def quiet_rounds(pairs: list[Pair]) -> list[list[Pair]]:
    """Pack pairs into small rounds, in none of which a node comes twice."""
    most = math.ceil(len(pairs) / QUIET_ROUNDS)
    rounds: list[list[Pair]] = []
    busy_nodes: list[set[int]] = []
    for pair in pairs:
        free = (number for number, busy in enumerate(busy_nodes) if len(busy) < 2 * most and busy.isdisjoint(pair))
        number = next(free, len(rounds))
        if number == len(rounds):
            rounds.append([])
            busy_nodes.append(set())
        rounds[number].append(pair)
        busy_nodes[number].update(pair)
    return rounds
