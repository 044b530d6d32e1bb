"""The stopping rule: whether a comparison needs another round."""

from __future__ import annotations

from evenbench.analysis.rules import Rules
from evenbench.analysis.stats.intervals import LOOKS
from evenbench.analysis.verdicts import judge
from evenbench.records.plan import Plan


def needs_another_round(plan: Plan, rules: Rules) -> bool:
    """Go on to the study's number of rounds or, without one, until a look finds every verdict decided.

    Verdicts are looked at only after the counts in `LOOKS`, since the intervals' level allows for no more looks.
    """
    if not rules.active_contenders:
        return False
    if rules.reason_to_start_again():
        return True
    done = len(rules.rounds)
    if plan.rounds is not None:
        # Without timing rounds, a job that is ranked on whole runs still needs one to be checked.
        return done < max(plan.rounds, 1 if rules.ranks_whole_runs else 0)
    if done in LOOKS[:-1]:
        results, summary = judge(plan, rules)
        return "unknown" in (summary.lead_verdict, *(result.verdict for result in results))
    return done < LOOKS[-1]
