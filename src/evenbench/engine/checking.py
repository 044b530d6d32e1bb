"""The check round: the baseline first, then each contender over the same steps."""

from __future__ import annotations

from pathlib import Path

from safetensors import SafetensorError

from evenbench.analysis.across_sites import samples_folder, samples_of
from evenbench.analysis.same_work import compare_steps, method
from evenbench.check.diagnosis import list_names
from evenbench.check.updates import Evidence, is_marginal
from evenbench.engine.alone import Snapshotting, run_alone
from evenbench.engine.context import ComparisonContext
from evenbench.records.checks import CheckRound, UpdateCheck
from evenbench.records.plan import Comparison, Contender
from evenbench.records.trials import Kind
from evenbench.util.files import short_hash, write_atomically


def check_can_ride(comparison: Comparison, contenders: list[Contender]) -> bool:
    """Most runners do nothing differently while checked, so their first full trial serves. A script might."""
    return not comparison.checking.needs_own_trial and not any(contender.command for contender in contenders)


def run_check(arena: ComparisonContext) -> None:
    live, checking = arena.ledger.live, arena.comparison.checking
    if is_tracked := arena.comparison.shape == "tracked":  # Layouts are checked, and only float32 can tell them apart.
        live = [one.model_copy(update={"precision": "fp32"}) for one in live]
    evidence = _gather(arena, live, "full" if check_can_ride(arena.comparison, live) and not is_tracked else "check", 0)
    if not evidence:
        return
    reference, *others = (one for one in live if one.name in evidence)
    others = [one for one in others if method(checking, reference, one) == "steps"]
    arena.progress.status(f"{arena.comparison.title}: comparing the {checking.by}")
    checks = {one.name: _compare(arena, evidence[reference.name], evidence[one.name]) for one in others}

    for name, found in evidence.items() if arena.plan.has_peers else ():
        if found.loop and found.loop.checked_steps:
            for file, content in samples_of(found.folder, found.loop.checked_steps, checking):
                write_atomically(arena.run.path / samples_folder(arena.comparison.id, name) / file, content)

    # A real difference shows under any seed. A ReLU that rounding tipped over does not.
    if marginal := [one for one in others if is_marginal(checks[one.name])]:
        again = _gather(arena, [reference, *marginal], "check", 1)
        for one in marginal:
            second = {reference.name, one.name} <= again.keys() and _compare(
                arena, again[reference.name], again[one.name]
            )
            if second and second.status == "same":
                second.covered = f"{second.covered}, under a second seed; the first gave {checks[one.name].error:.1e}"
                checks[one.name] = second

    _note_agreement(arena, reference.name, checks, evidence)
    arena.run.add_check(CheckRound(comparison=arena.comparison.id, reference=reference.name, checks=checks))
    for name, check in checks.items():
        arena.progress.line(f"{arena.comparison.title}: {name} against {reference.name}: {check.status}")


def _gather(arena: ComparisonContext, contenders: list[Contender], kind: Kind, number: int) -> dict[str, Evidence]:
    """Run the check trials that are still missing. The first contender to finish one is the reference."""
    evidence: dict[str, Evidence] = {}
    reference: Contender | None = None
    checking = arena.comparison.checking
    for index, contender in enumerate(contenders):
        folder = arena.scratch / f"check-{number}" / short_hash(contender.name)
        if not _evidence(arena, contender, number, folder):
            snapshots = None
            rivals = contenders[index + (not arena.plan.has_peers) :]  # On another site, it is its own.
            if reference is None and any(method(checking, contender, one) == "steps" for one in rivals):
                snapshots = Snapshotting(folder, None)
            elif reference and method(checking, reference, contender) == "steps":
                loop = evidence[reference.name].loop
                snapshots = Snapshotting(folder, loop.checked_steps if loop else [])
            is_done = arena.ledger.has(contender, "full", number)
            run_alone(arena, contender, "check" if is_done else kind, number, snapshots)
        if found := _evidence(arena, contender, number, folder):
            evidence[contender.name] = found
            reference = reference or contender
        elif reference is None:
            arena.start_file(arena.plan.seed + number).unlink(missing_ok=True)
    return evidence


def _evidence(arena: ComparisonContext, contender: Contender, number: int, folder: Path) -> Evidence | None:
    trials = [trial for trial in arena.ledger.of(contender, "check", "full") if trial.round == number]
    # A job that goes on elsewhere has its records, and not its saved weights.
    if not trials or (trials[0].loop and trials[0].loop.checked_steps and not folder.exists()):
        return None
    return Evidence(contender.name, trials[0].loop, folder, contender.params, contender.precision)


def _compare(arena: ComparisonContext, baseline: Evidence, contender: Evidence) -> UpdateCheck:
    try:
        return compare_steps(arena.comparison.checking, baseline, contender)
    except (SafetensorError, FileNotFoundError, ValueError) as error:
        hint = f"the saved tensors can't be compared ({error}). Does it give the same ones each time?"
        return UpdateCheck(status="unchecked", cause="unreadable", hint=hint)


def _note_agreement(
    arena: ComparisonContext, reference: str, checks: dict[str, UpdateCheck], evidence: dict[str, Evidence]
) -> None:
    different = [name for name, check in checks.items() if check.status == "different"]
    if len(different) < 2 or any(check.status == "same" for check in checks.values()):
        return
    if all(_compare(arena, evidence[different[0]], evidence[name]).status == "same" for name in different[1:]):
        for name in different:
            agreement = f"{list_names(different)} agree with each other, so {reference} may be the odd one out."
            checks[name].hint = f"{checks[name].hint} {agreement}"
