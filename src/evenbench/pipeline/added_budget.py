"""Give a run more time, divided among its comparisons by what their open verdicts need."""

from __future__ import annotations

from pydantic import TypeAdapter, ValidationError

from evenbench.errors import InputError
from evenbench.records.index import TrialIndex
from evenbench.records.plan import AddedBudget
from evenbench.shapes import analyse
from evenbench.store.run_folder import RunFolder
from evenbench.workloads import Duration


def add_budget(folder: RunFolder, budget: str | float, counts_all_turns: bool = False) -> None:
    try:
        added_s = TypeAdapter(Duration).validate_python(budget)
    except ValidationError:
        raise InputError(f"--budget {budget} is no length of time. Give one such as 90s or 5m.") from None
    if folder.manifest.plan.sites:
        raise InputError("a run on sites can't be given more budget. Start a new one, with a larger --budget.")
    with folder.writing():
        plan = folder.manifest.plan
        spent_s = {each.id: TrialIndex(each, folder.trials).spent_s for each in plan.comparisons}
        needs_s = _needs_s(folder)
        if not folder.complete and plan.budget_s:
            added_s += max(0.0, plan.budget_s - sum(spent_s.values()))
        if not folder.complete or not any(needs_s.values()):
            needs_s = dict.fromkeys(spent_s, 1.0)
        shares = {name: needs_s.get(name, 0.0) / sum(needs_s.values()) for name in spent_s}
        budgets_s = {name: spent_s[name] + added_s * shares[name] for name in spent_s}
        folder.add_budget(AddedBudget(budgets_s=budgets_s, counts_all_turns=counts_all_turns or plan.turns == "all"))


def _needs_s(folder: RunFolder) -> dict[str, float]:
    """Return what each comparison needs. One that is open, and has no rounds to tell by, counts as the neediest."""
    stored = folder.stored()
    # As it will be judged from now on, at the stricter level of a run that stops by looking.
    stored.manifest = stored.manifest.model_copy(
        update={"plan": stored.manifest.plan.model_copy(update={"rounds": None})}
    )
    rankings = analyse([stored]).rankings
    most_s = max((ranking.summary.needs_s or 1.0 for ranking in rankings), default=1.0)
    return {
        ranking.summary.id: ranking.summary.needs_s or most_s
        for ranking in rankings
        if ranking.summary.needs_s or any(result.verdict == "unknown" for result in ranking.results)
    }
