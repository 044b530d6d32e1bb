"""How often `compare` raises a false alarm, and what it finds: simulated, and on real runs."""

import itertools
import tempfile
from collections import Counter, defaultdict

import numpy as np
from common import command, options

import evenbench
from evenbench.analysis.gates.regressions import exit_status_of, gate_pairs
from evenbench.analysis.gates.row_gates import RowPair, Thresholds
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.stats.pairs import RoundTimes
from evenbench.records.results import Result, Summary
from evenbench.records.trials import Trial

#: The standard deviations of a run's drift and of its rounds, and the share of the drift that the probe sees.
MACHINES = {
    "steady: drift 1%, rounds 1%": (0.01, 0.01, 0),
    "shared: drift 5%, rounds 3%, unseen by the probe": (0.05, 0.03, 0),
    "shared: drift 10%, rounds 5%, half seen by the probe": (0.10, 0.05, 0.5),
    "busy: drift 20%, rounds 10%, 80% seen by the probe": (0.20, 0.10, 0.8),
    "worst: drift 10%, rounds 2%, unseen by the probe": (0.10, 0.02, 0),
}


def made_up_row(machine, slowdown, rounds, random):
    """One contender's run: its timing rounds, and one full trial of a job of 1,000 steps."""
    drift, scatter, seen = MACHINES[machine]
    shift = random.normal(0, drift)
    *times, in_full_trial = (np.exp(shift + random.normal(0, scatter, rounds + 1)) * (1 + slowdown)).tolist()
    names = {"id": "", "comparison": "", "contender": "", "round": 0, "seed": 0, "started": ""}
    probe_s = np.exp(seen * shift + random.normal(0, 0.02))
    trials = [Trial(**names, kind="full", wall_s=1000 * in_full_trial, probe_s=probe_s)]
    result = Result(
        workload=None, contender="", site="", params={}, comparison="", status="ok", primary_metric="step_s"
    )
    return ResultRow(result, "", trials=trials, round_times=RoundTimes(dict(enumerate(times))))


def exit_rates(machine, slowdown, tries, rounds=10):
    """Put pairs of made-up runs through the product's gates, and return the shares that exit with 0, 1 and 2."""
    random = np.random.default_rng(0)
    ranking = Ranking(Summary(id="", title="", margin=0), [])
    exits = Counter()
    for _ in range(tries):
        old, new = (made_up_row(machine, size, rounds, random) for size in (0, slowdown))
        exits[exit_status_of(gate_pairs([RowPair(ranking, old, new)], Thresholds()))] += 1
    return [exits[status] / tries for status in (0, 1, 2)]


def real_tries(tries, rounds):
    """Compare each run with the one before it. Every fifth is also run with more work in each step."""

    def run(folder, products):
        contender = {"name": "loop", "command": command("programs/matmul_loop.py", 100, products)}
        return evenbench.run({"contenders": [contender]}, out=f"{folder}/{next(names)}", rounds=rounds).path

    def tally(kind, old, new):
        found = evenbench.compare(old, new)
        timed = next(gate for gate in found.gates if gate.metric == "step_s")
        outcomes[kind][f"exit {found.exit_status}"] += 1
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
        print(name)
        for size in (0, 0.1, 0.2, 0.3, 0.5):
            passed, regressed, undecided = exit_rates(name, size, chosen.simulated)
            print(f"  {size:+.0%}: exit 0 {passed:.1%}, exit 1 {regressed:.1%}, exit 2 {undecided:.1%}")
    if chosen.real:
        real_tries(chosen.real, chosen.rounds)
