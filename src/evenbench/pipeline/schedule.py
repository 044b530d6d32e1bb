"""Prepare each comparison, and run its shape's rounds until the stopping rule or the budget ends them.

All of it follows from the stored trials, so resuming is running again.
"""

from __future__ import annotations

import time

from evenbench.analysis.race import entrants
from evenbench.analysis.rules import Rules
from evenbench.analysis.stats.intervals import LOOKS
from evenbench.analysis.verdicts import judge
from evenbench.engine.context import ComparisonContext
from evenbench.engine.multinode.coordinator import NodeCoordinator
from evenbench.engine.preparation import prepare_data
from evenbench.engine.tracked_files import RepeatTrialsError, TrackedFiles
from evenbench.envs.catalog import runner_folders
from evenbench.envs.staging import stage
from evenbench.pipeline.preparing import prepare_contender
from evenbench.pipeline.search import Search
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.report.plan import ExpectedTrials
from evenbench.shapes import shape_of
from evenbench.shapes.rounds import Rounds
from evenbench.store.run_folder import RunFolder
from evenbench.util.progress import Countdown, Progress
from evenbench.util.units import count_of

DEFAULT_BUDGET_PER_COMPARISON_S = 1800.0


def budget_of(plan: Plan) -> float:
    return plan.budget_s or DEFAULT_BUDGET_PER_COMPARISON_S * len(plan.comparisons)


def expected_trials(plan: Plan, comparison: Comparison) -> ExpectedTrials:
    """Count the trials of all its contenders, for a dry run."""
    rounds = shape_of(comparison).rounds()
    contenders = sum(not contender.skip for contender in comparison.contenders)
    each = rounds.expected_trials(plan, comparison)
    counts = {kind: (fewest * contenders, most * contenders) for kind, (fewest, most) in each.items()}
    return ExpectedTrials(counts, rounds.note_on_plan(comparison))


def prepare_run(run: RunFolder, progress: Progress) -> list[ComparisonContext]:
    """Get everything ready that would need the network, and run no trial."""
    staged = stage(runner_folders(), progress)
    comparisons = run.manifest.plan.comparisons
    return [_prepared(ComparisonContext(run, comparison, staged, progress, 0)).context for comparison in comparisons]


def complete_run(run: RunFolder, progress: Progress, coordinator: NodeCoordinator | None = None) -> None:
    """Run the trials that the run still lacks. What a comparison leaves of its budget goes to the later ones."""
    comparisons = run.manifest.plan.comparisons
    staged = stage(runner_folders(), progress)
    remaining_s = budget_of(run.manifest.plan)
    tracked_files = TrackedFiles(run)
    countdown = Countdown()
    for done, comparison in enumerate(comparisons):
        budget_s = run.manifest.plan.budgets_s.get(comparison.id, remaining_s / (len(comparisons) - done))
        if len(comparisons) > 1:
            left = countdown.left(done / len(comparisons))
            progress.line(f"Comparison {done + 1} of {len(comparisons)}: {comparison.title}{left}")
        rounds = _prepared(ComparisonContext(run, comparison, staged, progress, budget_s, coordinator))
        if coordinator:
            coordinator.gather(progress)
        rounds.context.tracked_files = tracked_files
        _run_missing_trials(rounds)
        remaining_s = max(0.0, remaining_s - rounds.context.index.spent_s)


def _run_missing_trials(rounds: Rounds) -> None:
    while True:
        try:
            rounds.before_rounds()
            if rounds.plan.tune:
                rounds.context.progress.expect(rounds.budget_left_s())
                Search(rounds).run()
                return
            _race(rounds)
            rounds.after_rounds()
        except RepeatTrialsError as reason:
            rounds.context.progress.line(f"{rounds.comparison.title}: {reason}")
        else:
            return


def _race(rounds: Rounds) -> None:
    context = rounds.context
    told = None
    round_s = None
    try:
        rules = rounds.rules()
        while contenders := entrants(rounds.plan, rules):
            context.entrants = [contender.name for contender in contenders]
            if round_s:
                _expect_rounds(rounds, rules, contenders, rounds.next_round_s(contenders, round_s))
            started = time.monotonic()
            if not rounds.run_round(contenders):
                return
            round_s = time.monotonic() - started
            rules = rounds.rules()
            figures = _figures_so_far(rounds.plan, rules)
            if figures and figures != told and rounds.plan.rounds != 1:
                context.progress.line(f"{rounds.comparison.title}: {figures}")
            told = figures
    finally:
        context.progress.expect(None)
        context.entrants = []
        context.close_parents()


def _expect_rounds(rounds: Rounds, rules: Rules, contenders: list[Contender], round_s: float) -> None:
    """Show the time to the last round. A race may go on after its next look."""
    done = min(len(rules.trials_in_rounds(contender)) for contender in contenders)
    last = rounds.plan.rounds or next((look for look in LOOKS if look > done), done + 1)
    needed_s = (last - done) * round_s
    budget_s = rounds.budget_left_s()
    rounds.context.progress.expect(min(needed_s, budget_s), or_more=not rounds.plan.rounds and needed_s < budget_s)


def _prepared(context: ComparisonContext) -> Rounds:
    comparison = context.comparison
    shape = shape_of(comparison)
    rounds = shape.rounds()(context, shape.rules)
    started = time.monotonic()
    # A tune's variants have its baseline's data, and the record of that must not change as they are added.
    planned = comparison.contenders[:1] if context.plan.tune else comparison.contenders
    prepare_data(comparison.model_copy(update={"contenders": planned}), context.run, context.progress)
    data_s = time.monotonic() - started
    for contender in context.index.working_contenders:
        prepare_contender(rounds, contender, data_s)
    for checkout in context.checkouts.values():  # After all installs, which take the links away.
        checkout.link_data(context.progress)
    return rounds


def _figures_so_far(plan: Plan, rules: Rules) -> str | None:
    results, _ = judge(plan, rules)
    figures = []
    for result in results:
        name = result.primary_metric
        if name and name in result.metrics:
            value = rules.comparison.metric(name).show_with_unit(result.metrics[name].value)
            figures.append(f"{result.contender} {value}")
    counted = max(result.rounds for result in results)
    return f"after {count_of(counted, 'round')}: {', '.join(figures)}" if figures and counted else None
