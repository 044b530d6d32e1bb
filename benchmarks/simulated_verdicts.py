"""How often the race calls one of several equal contenders faster or slower, and what it saves among many.

Only the times are made up. Who runs, when to stop, and the verdicts are the product's own.
"""

import numpy as np
from common import options

from evenbench.analysis.race import entrants
from evenbench.analysis.stats.intervals import LOOKS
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
#: The rounds that are forked from one parent.
SIBLINGS = 3


def plan_for(contenders, **keys):
    """A study of bare commands."""
    commands = [f"job {number}" for number in range(contenders)]
    return make_plan(document_for(Request(keys, commands=commands)))


def simulate(plan, times, are_forked=False):
    """Add rounds of these wall times while the race asks and they last. Return the trials, the rows and the summary."""
    (comparison,) = plan.comparisons
    trials = []
    done = 0
    while done < times.shape[1] and (racing := entrants(plan, rules_for(TrialIndex(comparison, trials), None))):
        look = min(times.shape[1], next((look for look in LOOKS if look > done), done + 1))
        for number in range(done, look):  # Nobody leaves between two looks.
            for contender in racing:
                name = contender.name
                wall_s = float(times[comparison.contenders.index(contender), number])
                names = {"id": "", "comparison": comparison.id, "contender": name, "started": ""}
                names["parent"] = f"{name} {number // SIBLINGS}" if are_forked else None
                names["entrants"] = [each.name for each in racing]
                trials.append(Trial(**names, kind="full", round=number, seed=0, wall_s=wall_s, spent_s=1.0))
        done = look
    return trials, *judge(plan, rules_for(TrialIndex(comparison, trials), None))


def verdicts_of(results, summary):
    return {summary.lead_verdict, *(result.verdict for result in results)} - {"baseline"}


def false_rate(noise, contenders, studies, rounds=LOOKS[-1], parents_luck=None):
    """With a budget of so many rounds, so that the last interval may fall between two looks."""
    plan = plan_for(contenders, budget="100h")
    random = np.random.default_rng(0)
    logs = NOISES[noise](random, (studies, contenders, rounds))
    if parents_luck is not None:
        logs += random.normal(0, parents_luck, (studies, contenders, rounds)).repeat(SIBLINGS, axis=2)[..., :rounds]
    outcomes = [simulate(plan, times, parents_luck is not None)[1:] for times in np.exp(logs)]
    return sum(bool(verdicts_of(*outcome) & {"faster", "slower"}) for outcome in outcomes) / studies


def race_of_twelve(studies):
    """Return the mean count of trials, and how often the best and another were named. Each is 6% behind the last."""
    plan = plan_for(12)
    random = np.random.default_rng(0)
    trials, right, wrong = 0, 0, 0
    for _ in range(studies):
        speeds = random.permutation(1.06 ** np.arange(12))
        ran, _, summary = simulate(plan, speeds[:, None] * np.exp(random.normal(0, 0.03, (12, 20))))
        trials += len(ran)
        right += summary.fastest == f"job {speeds.argmin()}"
        wrong += summary.fastest not in (None, f"job {speeds.argmin()}")
    return trials / studies, right / studies, wrong / studies


if __name__ == "__main__":
    chosen = options(__doc__, studies=2000)
    for name in NOISES:
        rates = [f"{count} contenders {false_rate(name, count, chosen.studies):.2%}" for count in (2, 3)]
        print(name, *rates, sep="; ")
    for luck in (0.0, 0.02, 0.05):
        print(f"normal, 5%; parents' luck {luck:.1%}: {false_rate('normal, 5%', 2, chosen.studies, 45, luck):.2%}")
    print("twelve: {:.0f} trials of 240; the best named in {:.1%}, another in {:.1%}".format(*race_of_twelve(300)))
