"""How often the stopping rule calls one of several equal contenders faster or slower."""

import numpy as np
from common import options

from evenbench.analysis.stats.intervals import LOOKS, confidence, speedup, verdict

MARGIN = 0.03
#: Each gives the logarithms of round times.
NOISES = {
    "normal, 5%": lambda random, shape: random.normal(0, 0.05, shape),
    "normal, 20%": lambda random, shape: random.normal(0, 0.2, shape),
    "heavy tails": lambda random, shape: 0.05 * random.standard_t(2, shape),
    "rare stalls": lambda random, shape: random.normal(0, 0.03, shape) + 0.7 * (random.random(shape) < 0.1),
}


def names_a_winner(times):
    level = confidence(len(times), adaptive=True)
    for look in LOOKS:
        seen = times[:, :look]
        leader, runner_up = seen[np.log(seen).sum(axis=1).argsort()[:2]]
        pairs = [(seen[0], own) for own in seen[1:]] + [(runner_up, leader)]
        verdicts = {verdict(speedup(base.tolist(), own.tolist(), level), MARGIN) for base, own in pairs}
        if "unknown" not in verdicts:
            break
    return bool(verdicts & {"faster", "slower"})


def false_rate(noise, contenders, studies):
    logs = NOISES[noise](np.random.default_rng(0), (studies, contenders, LOOKS[-1]))
    return sum(map(names_a_winner, np.exp(logs))) / studies


if __name__ == "__main__":
    chosen = options(__doc__, studies=10_000)
    for name in NOISES:
        print(
            name,
            *(f"{count} contenders {false_rate(name, count, chosen.studies):.2%}" for count in (2, 3, 6)),
            sep="; ",
        )
