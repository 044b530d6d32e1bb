"""How often `compare` raises a false alarm, and what it finds: simulated, and on real runs."""

import itertools
import tempfile
from collections import Counter, defaultdict

import numpy as np
from common import command, options

import evenbench
from evenbench.analysis.gates.regressions import GATES_PER_ROW, level_for
from evenbench.analysis.gates.row_gates import Thresholds, outcome_of
from evenbench.analysis.stats import welch

#: The standard deviations of a run's drift and of its rounds, and the share of the drift that the probe sees.
MACHINES = {
    "steady: drift 1%, rounds 1%": (0.01, 0.01, 0),
    "shared: drift 5%, rounds 3%, unseen by the probe": (0.05, 0.03, 0),
    "shared: drift 10%, rounds 5%, half seen by the probe": (0.10, 0.05, 0.5),
    "busy: drift 20%, rounds 10%, 80% seen by the probe": (0.20, 0.10, 0.8),
    "worst: drift 10%, rounds 2%, unseen by the probe": (0.10, 0.02, 0),
}


def alarm_rate(machine, slowdown, tries, rounds=10):
    """Of the time gate of a run with one contender."""
    (drift, scatter, seen), random, alarms = MACHINES[machine], np.random.default_rng(0), 0
    for _ in range(tries):
        shifts = random.normal(0, drift, 2)
        old, new = np.exp(shifts[:, None] + random.normal(0, scatter, (2, rounds))) * [[1], [1 + slowdown]]
        noise = tuple(welch.MachineNoise(np.exp(seen * shift + random.normal(0, 0.02))) for shift in shifts)
        speed = welch.speedup(old.tolist(), new.tolist(), level_for(GATES_PER_ROW), noise)
        changes = (1 / figure - 1 for figure in (speed.value, speed.high, speed.low))
        alarms += outcome_of(*changes, Thresholds.time) == "regressed"
    return alarms / tries


def real_tries(tries, rounds):
    """Compare each run with the one before it. Every fifth is also run with more work in each step."""

    def run(folder, products):
        contender = {"name": "loop", "command": command("programs/matmul_loop.py", 100, products)}
        return evenbench.run({"contenders": [contender]}, out=f"{folder}/{next(names)}", rounds=rounds).path

    def tally(kind, old, new):
        found = evenbench.compare(old, new)
        timed = next(gate for gate in found.gates if gate.metric == "step_s")
        outcomes[kind]["regressed" if found.regressed else timed.outcome] += 1
        if kind != "unchanged":
            print(f"{kind}: {timed.change:+.0%} ({timed.low:+.0%} to {timed.high:+.0%})", timed.note or "")

    names, outcomes = itertools.count(), defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        old = run(folder, 10)
        for number in range(tries):
            for products in (13, 15) if number % 5 == 0 else ():
                tally(f"{products - 10}0% more work", old, run(folder, products))
            old, before = run(folder, 10), old
            tally("unchanged", before, old)
    for kind, counts in outcomes.items():
        print(f"{kind}, {counts.total()} real tries: {dict(counts)}")


if __name__ == "__main__":
    chosen = options(__doc__, simulated=10_000, real=40, rounds=5)
    for name in MACHINES if chosen.simulated else ():
        rates = (f"{size:+.0%}: {alarm_rate(name, size, chosen.simulated):.1%}" for size in (0, 0.1, 0.2, 0.3, 0.5))
        print(name, *rates, sep="; ")
    if chosen.real:
        real_tries(chosen.real, chosen.rounds)
