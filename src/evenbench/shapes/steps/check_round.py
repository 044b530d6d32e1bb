"""The check round: the baseline first, then each contender over the same steps."""

from __future__ import annotations

import shutil
from pathlib import Path

from safetensors import SafetensorError

from evenbench.check.diagnosis import list_names
from evenbench.check.samples import samples_folder, samples_of
from evenbench.check.steps import check_method, compare_steps
from evenbench.check.updates import Evidence, is_marginal
from evenbench.engine.context import ComparisonContext
from evenbench.records.checks import CheckRound, UpdateCheck
from evenbench.records.plan import Checking, Comparison, Contender
from evenbench.records.trials import Kind
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.steps.solo_trial import SnapshotRequest, run_solo_trial
from evenbench.util.files import short_hash, write_atomically


def can_check_in_full_trial(comparison: Comparison, contenders: list[Contender]) -> bool:
    """True if no contender does anything differently while it is checked. Most runners don't, and a script might."""
    return not comparison.checking.needs_own_trial and not any(contender.command for contender in contenders)


def run_check_round(rounds: Rounds, contenders: list[Contender], kind: Kind) -> None:
    """Compare each contender's first steps with the reference's, in trials of this kind, and store what was found."""
    context = rounds.context
    comparison = context.comparison
    checking = comparison.checking
    if comparison.id in context.run.checks:
        return
    evidence = _gather(rounds, contenders, kind, 0)
    if not evidence:
        return
    reference, *others = [contender for contender in contenders if contender.name in evidence]
    others = [contender for contender in others if check_method(checking, reference, contender) == "steps"]
    context.progress.status(f"{comparison.title}: comparing the {checking.by}")
    checks = {other.name: _compare(checking, evidence[reference.name], evidence[other.name]) for other in others}
    if context.plan.has_peers:
        _keep_samples(context, evidence)
    if marginal := [contender for contender in others if is_marginal(checks[contender.name])]:
        _try_another_seed(rounds, reference, marginal, checks)
    _note_agreement(checking, reference.name, checks, evidence)
    context.run.add_check(CheckRound(comparison=comparison.id, reference=reference.name, checks=checks))
    for name, check in checks.items():
        context.progress.line(f"{comparison.title}: {name} against {reference.name}: {check.status}")


def remove_snapshots(context: ComparisonContext) -> None:
    for folder in context.scratch.glob("check-*"):
        shutil.rmtree(folder, ignore_errors=True)


def _gather(rounds: Rounds, contenders: list[Contender], kind: Kind, number: int) -> dict[str, Evidence]:
    """Run the check trials that are still missing. The first contender to finish one is the reference."""
    context = rounds.context
    checking = context.comparison.checking
    evidence: dict[str, Evidence] = {}
    reference: Contender | None = None
    for position, contender in enumerate(contenders):
        folder = context.scratch / f"check-{number}" / short_hash(contender.name)
        if not _evidence(context, contender, number, folder):
            rivals = contenders[position + 1 :]
            if context.plan.has_peers:  # It will be compared with itself on another site.
                rivals = [contender, *rivals]
            snapshots = None
            if reference is None and any(check_method(checking, contender, rival) == "steps" for rival in rivals):
                snapshots = SnapshotRequest(folder, None)
            elif reference and check_method(checking, reference, contender) == "steps":
                loop = evidence[reference.name].loop
                snapshots = SnapshotRequest(folder, loop.checked_steps if loop else [])
            is_done = context.index.has(contender, "full", number)
            run_solo_trial(rounds, contender, "check" if is_done else kind, number, snapshots)
        if found := _evidence(context, contender, number, folder):
            evidence[contender.name] = found
            reference = reference or contender
        elif reference is None:
            context.start_file(context.plan.seed + number).unlink(missing_ok=True)
    return evidence


def _evidence(context: ComparisonContext, contender: Contender, number: int, folder: Path) -> Evidence | None:
    trials = [trial for trial in context.index.of(contender, "check", "full") if trial.round == number]
    # A job that goes on elsewhere has its records, and not its saved weights.
    if not trials or (trials[0].loop and trials[0].loop.checked_steps and not folder.exists()):
        return None
    return Evidence(contender.name, trials[0].loop, folder, contender.params, contender.precision)


def _compare(checking: Checking, baseline: Evidence, contender: Evidence) -> UpdateCheck:
    try:
        return compare_steps(checking, baseline, contender)
    except (SafetensorError, FileNotFoundError, ValueError) as error:
        hint = f"the saved tensors can't be compared ({error}). Does it give the same ones each time?"
        return UpdateCheck(status="unchecked", cause="unreadable", hint=hint)


def _keep_samples(context: ComparisonContext, evidence: dict[str, Evidence]) -> None:
    comparison = context.comparison
    for name, found in evidence.items():
        if found.loop and found.loop.checked_steps:
            for file, content in samples_of(found.folder, found.loop.checked_steps, comparison.checking):
                write_atomically(context.run.path / samples_folder(comparison.id, name) / file, content)


def _try_another_seed(
    rounds: Rounds, reference: Contender, marginal: list[Contender], checks: dict[str, UpdateCheck]
) -> None:
    """Pass the near misses that match under a second seed.

    A real difference shows under any seed. A ReLU that rounding tipped over does not.
    """
    evidence = _gather(rounds, [reference, *marginal], "check", 1)
    for contender in marginal:
        if reference.name not in evidence or contender.name not in evidence:
            continue
        second = _compare(rounds.comparison.checking, evidence[reference.name], evidence[contender.name])
        if second.status == "same":
            first_error = checks[contender.name].error
            second.covered = f"{second.covered}, under a second seed; the first gave {first_error:.1e}"
            checks[contender.name] = second


def _note_agreement(
    checking: Checking, reference: str, checks: dict[str, UpdateCheck], evidence: dict[str, Evidence]
) -> None:
    """Say so where all the others differ from the reference, and agree with each other."""
    different = [name for name, check in checks.items() if check.status == "different"]
    if len(different) < 2 or any(check.status == "same" for check in checks.values()):
        return
    if all(_compare(checking, evidence[different[0]], evidence[name]).status == "same" for name in different[1:]):
        agreement = f"{list_names(different)} agree with each other, so {reference} may be the odd one out."
        for name in different:
            checks[name].hint = f"{checks[name].hint} {agreement}"
