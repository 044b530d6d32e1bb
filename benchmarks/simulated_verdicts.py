"""How often the stopping rule calls one of several equal contenders faster or slower.

Only the times are made up. When to stop, and the verdicts, are the product's own.
"""

import numpy as np
from common import options

from evenbench.analysis.stats.intervals import LOOKS
from evenbench.analysis.stopping import needs_another_round
from evenbench.analysis.verdicts import judge
from evenbench.records.index import TrialIndex
from evenbench.records.trials import Trial
from evenbench.shapes import rules_for
from evenbench.study.plan import make_plan
from evenbench.study.request import Request, document_for

#: Each gives the logarithms of round times.
NOISES = {
    "normal, 5%": lambda random, shape: random.normal(0, 0.05, shape),
    "normal, 20%": lambda random, shape: random.normal(0, 0.2, shape),
    "heavy tails": lambda random, shape: 0.05 * random.standard_t(2, shape),
    "rare stalls": lambda random, shape: random.normal(0, 0.03, shape) + 0.7 * (random.random(shape) < 0.1),
}


def plan_for(contenders):
    """A study of bare commands, with every default."""
    return make_plan(document_for(Request(commands=[f"job {number}" for number in range(contenders)])))


def simulate(plan, times):
    """Add rounds of these wall times for as long as the rule asks. Return the rounds that ran, and the verdicts."""
    (comparison,) = plan.comparisons
    trials = []
    rounds = 0
    while needs_another_round(plan, rules_for(TrialIndex(comparison, trials), None)):
        for contender, wall_s in zip(comparison.contenders, times[:, rounds].tolist(), strict=True):
            names = {"id": "", "comparison": comparison.id, "contender": contender.name, "started": ""}
            trials.append(Trial(**names, kind="full", round=rounds, seed=0, wall_s=wall_s))
        rounds += 1
    results, summary = judge(plan, rules_for(TrialIndex(comparison, trials), None))
    return rounds, {summary.lead_verdict, *(result.verdict for result in results)} - {"baseline"}


def false_rate(noise, contenders, studies):
    plan = plan_for(contenders)
    logs = NOISES[noise](np.random.default_rng(0), (studies, contenders, LOOKS[-1]))
    outcomes = [simulate(plan, times)[1] for times in np.exp(logs)]
    return sum(bool(verdicts & {"faster", "slower"}) for verdicts in outcomes) / studies


if __name__ == "__main__":
    chosen = options(__doc__, studies=10_000)
    for name in NOISES:
        rates = [f"{count} contenders {false_rate(name, count, chosen.studies):.2%}" for count in (2, 3, 6)]
        print(name, *rates, sep="; ")
