"""How often acceptance names a slow node and a bad link in simulated clusters, and how often a sound one."""

import time
from collections import Counter

from common import options
from simulated_cluster import Cluster, Noise

from evenbench.analysis.gates.acceptance import acceptance_of
from evenbench.report.html import page
from evenbench.shapes import analyse, report_of

NOISES = {
    "calm": Noise(device=0.0075, node=0.0025, round=0.005, hiccups=0.01),
    "usual": Noise(),
    "rough": Noise(device=0.03, node=0.01, round=0.02, hiccups=0.05, link=0.06, collisions=0.3),
}


def planted(nodes, seed, noise, slower):
    """One node's matrix products take longer, one of another's GPUs takes 15% longer, and a link has half its rate."""
    faults = {"slow_nodes": {1: slower}, "slow_devices": {(2, 5): 0.15}, "bad_links": {(3, 6): 0.5}}
    return Cluster(nodes, seed, noise=noise, **faults)


def count_named(nodes, fleets, noise, slower):
    counts = Counter()
    for seed in range(fleets):
        found = acceptance_of(planted(nodes, seed, noise, slower).rankings(), [])
        counts["the slow node"] += "n1" in found.slow_nodes
        counts["the slow GPU"] += "n2" in found.slow_nodes
        counts["the bad link"] += "n3 (device 6)" in found.bad_links
        counts["any sound node"] += bool(set(found.slow_nodes + found.failed_nodes) - {"n1", "n2"})
        counts["any sound link"] += bool(set(found.bad_links) - {"n3 (device 6)"})
    return counts


def time_analysis(nodes):
    runs = planted(nodes, 0, NOISES["usual"], 0.05).runs()
    started = time.process_time()
    analysis = analyse(runs)
    analysed = time.process_time()
    outcome = analysis.acceptance.outcome
    judged = time.process_time()
    size = len(page(report_of(analysis), template="acceptance.html").encode())
    drawn = time.process_time()
    print(f"{nodes} nodes, {sum(len(run.trials) for run in runs):,} trials, {outcome}. CPU time:")
    print(f"  rows {analysed - started:.1f} s, acceptance {judged - analysed:.1f} s, page {drawn - judged:.1f} s")
    print(f"  The page has {size / 1e6:.1f} MB.")


def main():
    chosen = options(__doc__, nodes=512, fleets=100, slower=0.05, noises=list(NOISES), timed=1)
    for name in chosen.noises:
        counts = count_named(chosen.nodes, chosen.fleets, NOISES[name], chosen.slower)
        named = ", ".join(f"{what} in {count}" for what, count in counts.items())
        print(f"{name} noise, {chosen.fleets} fleets of {chosen.nodes} nodes: it names {named}")
    if chosen.timed:
        time_analysis(chosen.nodes)


if __name__ == "__main__":
    main()
