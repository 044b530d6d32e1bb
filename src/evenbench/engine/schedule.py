"""Which trial comes next, and when to stop. It all follows from the records, so resuming is running again."""

from __future__ import annotations

import math
import secrets
import shutil
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

from evenbench.analysis.cautions import turn_bias
from evenbench.analysis.stats.intervals import LOOKS
from evenbench.analysis.verdicts import is_settled, judge
from evenbench.engine.alone import run_alone
from evenbench.engine.checking import check_can_ride, run_check
from evenbench.engine.context import ComparisonContext
from evenbench.engine.extras import run_extras
from evenbench.engine.logged import run_logged
from evenbench.engine.multinode.coordinator import NodeCoordinator
from evenbench.engine.pacing import choose_pace, recent_loops
from evenbench.engine.preparation import add_newer_settings, prepare_data, prepare_environment
from evenbench.engine.services import run_service
from evenbench.engine.setup_cost import measure_setup
from evenbench.engine.timing import run_timing_round, shuffled
from evenbench.engine.tracked import run_tracked
from evenbench.engine.weights import prepare_weights
from evenbench.engine.whole_jobs import run_ladder
from evenbench.envs.catalog import runner_folders
from evenbench.envs.staging import stage
from evenbench.errors import EvenbenchError, InputError, UnavailableError
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Comparison, Contender, Plan
from evenbench.store.run_folder import RunFolder
from evenbench.util.files import write_atomically
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor
from evenbench.util.units import count_of, format_metric

DEFAULT_BUDGET_PER_COMPARISON_S = 1800.0
#: Runs a contender's part in the round of a number.
Play = Callable[[ComparisonContext, Contender, int], None]


def budget_of(plan: Plan) -> float:
    return plan.budget_s or DEFAULT_BUDGET_PER_COMPARISON_S * len(plan.comparisons)


def expected_trials(plan: Plan, comparison: Comparison) -> dict[str, tuple[int, int]]:
    """Return the fewest and the most trials of each kind. Commands are taken to train in steps."""
    runners = [one for one in comparison.contenders if not one.skip]
    checks = int(not check_can_ride(comparison, runners))
    rounds = (LOOKS[0], LOOKS[-1]) if plan.rounds is None else (plan.rounds, plan.rounds)
    counts = {"check": (checks, checks), "full": (plan.full_rounds, plan.full_rounds), "timing": rounds}
    counts |= {"profile": (1, 1)} if plan.profile else {}
    if comparison.shape != "stepped" or comparison.division == "open":
        counts = {"check": (1, 1)} if comparison.shape == "tracked" and (runners[1:] or plan.has_peers) else {}
        counts["full"] = max(rounds, (1, 1))
    return {kind: (least * len(runners), most * len(runners)) for kind, (least, most) in counts.items()}


def prepare_run(run: RunFolder, progress: Progress) -> list[ComparisonContext]:
    """Get everything ready that would need the network, and run no trial."""
    staged = stage(runner_folders(), progress)
    arenas = [ComparisonContext(run, comparison, staged, progress, 0) for comparison in run.manifest.plan.comparisons]
    for arena in arenas:
        _prepare(arena)
    return arenas


def complete_run(run: RunFolder, progress: Progress, crew: NodeCoordinator | None = None) -> None:
    plan = run.manifest.plan
    staged = stage(runner_folders(), progress)
    remaining_s = budget_of(plan)
    for index, comparison in enumerate(plan.comparisons):
        arena = ComparisonContext(
            run, comparison, staged, progress, remaining_s / (len(plan.comparisons) - index), crew
        )
        _prepare(arena)
        if crew:
            crew.gather(progress)
        _compare(arena)
        remaining_s = max(0.0, remaining_s - arena.ledger.spent_s)


def _prepare(arena: ComparisonContext) -> None:
    run, ledger = arena.run, arena.ledger
    started = time.monotonic()
    add_newer_settings(arena.comparison)
    prepare_data(arena.comparison, run, arena.progress)
    data_s = time.monotonic() - started
    for contender in arena.comparison.contenders:
        if contender.skip or ledger.failure(contender):
            continue
        try:
            environment = prepare_environment(contender, arena.comparison.family, arena.progress, run)
            prepare_weights(arena, contender, environment)
        except InputError:
            raise
        except EvenbenchError as error:
            if ledger.of(contender, "check", "full"):
                raise  # It has run before, so its trials are worth waiting for the network or the disk.
            trial = arena.new_trial(contender, "setup", 0, arena.plan.seed)
            trial.failure, trial.log = str(error), f"logs/{trial.id}.log"
            trial.unavailable = isinstance(error, UnavailableError)
            with arena.recording([trial]):
                write_atomically(run.path / trial.log, redactor.redact(f"{error}\n"))
        else:
            arena.environments[contender.name] = environment
            setup = measure_setup(arena.comparison, contender, environment, Path(arena.plan.folder))
            run.add_setup(setup.model_copy(update={"data_s": data_s}))


def _compare(arena: ComparisonContext) -> None:
    shape, has_rivals = arena.comparison.shape, arena.plan.has_peers or len(arena.ledger.live) > 1
    is_checked = arena.comparison.division == "closed" and (shape == "stepped" or (shape == "tracked" and has_rivals))
    if is_checked and arena.comparison.id not in arena.run.checks:
        run_check(arena)
    if shape == "stepped":
        for number in range(1 if arena.ledger.is_batch else arena.plan.full_rounds):
            _full_round(arena, number, _train_alone)
    while _wants_a_round(arena, ledger := arena.ledger) and ROUNDS[arena.comparison.shape](arena, ledger):
        _tell_standing(arena)
    run_extras(arena)
    for folder in arena.scratch.glob("check-*"):
        shutil.rmtree(folder, ignore_errors=True)


def _full_round(arena: ComparisonContext, number: int, play: Play) -> None:
    live = arena.ledger.live
    # The baseline makes the weights of `trial.start`, so it goes first where scripts use them.
    for contender in live if arena.start_file(arena.plan.seed).exists() else shuffled(arena, live, number):
        play(arena, contender, number)


def _train_alone(arena: ComparisonContext, contender: Contender, number: int) -> None:
    if not arena.ledger.has(contender, "full", number):
        run_alone(arena, contender, "full", number, None)


def _stepped_round(arena: ComparisonContext, ledger: TrialIndex) -> bool:
    return _batch_round(arena, ledger, _train_alone) if ledger.is_batch else _timing_round(arena, ledger)


def _service_round(arena: ComparisonContext, ledger: TrialIndex) -> bool:
    """An interrupted round is left open and prompts are drawn afresh, since a server may have cached the old ones."""
    done = ledger.rounds()
    # The first round also holds the checks, so it is no guide.
    visits = [trial.service for trial in done[-1].values() if trial.service] if done else []
    last_s = sum((visit.startup_s or 0) + sum(load.seconds for load in visit.loads) for visit in visits)
    if done and last_s > _budget_left_s(arena, ledger):
        return False
    number = max((trial.round + 1 for trial in ledger.trials if trial.kind == "full"), default=0)
    _full_round(arena, number, partial(run_service, seed=secrets.randbits(31)))
    return True


def _batch_round(arena: ComparisonContext, ledger: TrialIndex, play: Play = run_ladder) -> bool:
    done = ledger.rounds()
    # The first number that someone lacks, which finishes a round that an interruption left open.
    number = next(n for n in count(len(done)) if not all(ledger.has_finished(one, n) for one in ledger.live))
    last_s, begun_s = (
        sum(t.spent_s for one in ledger.live for t in ledger.ladder(one, n)) for n in (number - 1, number)
    )
    if done and last_s - begun_s > _budget_left_s(arena, ledger):
        return False
    _full_round(arena, number, play)
    return True


def _timing_round(arena: ComparisonContext, ledger: TrialIndex) -> bool:
    done, last, left_s = ledger.rounds(), ledger.last_timing, _budget_left_s(arena, ledger)
    # Rounds are the evidence, so a tight budget shortens them before it cuts their number.
    goal = arena.plan.rounds or next(look for look in (*LOOKS, len(done) + 1) if look > len(done))
    pace = choose_pace(arena.plan, ledger, left_s / max(1, goal - len(done)))
    number = last.round + 1 if last else 0
    if last and ledger.mode == "turns" and not pace.turns:
        arena.progress.line(f"{arena.comparison.title}: starting again without turns: {pace.reason}")
        done = []
    elif last and not pace.turns and not all(ledger.has(one, "timing", last.round) for one in ledger.live):
        number = last.round  # Finish a round that an interruption left open.
    elif done and pace.expected_s(recent_loops(ledger)) > left_s:
        return False
    run_timing_round(arena, number, pace, f"{arena.comparison.title}: round {len(done) + 1}")
    return True


#: Each runs a round, or returns False if the budget has no room for one.
ROUNDS: dict[str, Callable[[ComparisonContext, TrialIndex], bool]] = {
    "stepped": _stepped_round,
    "batch": _batch_round,
    "service": _service_round,
    "imported": partial(_batch_round, play=run_logged),
    "tracked": partial(_batch_round, play=run_tracked),
}


def _budget_left_s(arena: ComparisonContext, ledger: TrialIndex) -> float:
    unbounded = arena.plan.rounds is not None and arena.plan.budget_s is None
    return math.inf if unbounded else arena.budget_s - ledger.spent_s


def _wants_a_round(arena: ComparisonContext, ledger: TrialIndex) -> bool:
    plan, done = arena.plan, len(ledger.rounds())
    if not ledger.live:
        return False
    if ledger.mode == "turns" and turn_bias(ledger):
        return True
    if plan.rounds is None and done in LOOKS[:-1]:
        return not is_settled(*judge(plan, ledger, arena.run.checks.get(arena.comparison.id)))
    return done < (LOOKS[-1] if plan.rounds is None else max(plan.rounds, ledger.is_batch))


def _tell_standing(arena: ComparisonContext) -> None:
    rows, _ = judge(arena.plan, arena.ledger, arena.run.checks.get(arena.comparison.id))
    figures = [
        f"{row.contender} {format_metric(row.primary_metric, row.metrics[row.primary_metric].value)}"
        for row in rows
        if row.primary_metric and row.primary_metric in row.metrics
    ]
    if figures and arena.plan.rounds != 1:
        after = count_of(max(row.rounds for row in rows), "round")
        arena.progress.line(f"{arena.comparison.title}: after {after}: {', '.join(figures)}")
