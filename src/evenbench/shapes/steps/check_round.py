"""The check round: each contender's full trial is tracked, and the check asks for any further trials that it needs."""

from __future__ import annotations

import shutil
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from evenbench.check.alignment import Pair
from evenbench.check.course import FIRST_STEPS
from evenbench.check.diagnosis import list_names
from evenbench.check.distances import NUDGES
from evenbench.check.returned_rows import has_returned_rows, rows_file
from evenbench.check.steps import check_method, check_steps
from evenbench.check.tensor_files import step_file
from evenbench.check.track import Evidence, Track, samples_folder
from evenbench.check.updates import compare_updates
from evenbench.check.whole_run import Variant, check_whole_run
from evenbench.check.zero_biases import write_lifted
from evenbench.engine.attaching import why_unattached
from evenbench.engine.context import ComparisonContext
from evenbench.records.checks import CheckRound, UpdateCheck
from evenbench.records.plan import Contender
from evenbench.records.trials import Kind, Trial
from evenbench.shapes.rounds import Rounds
from evenbench.shapes.steps.solo_trial import run_solo_trial
from evenbench.shapes.steps.tracking import TrackRequest, start_file_in
from evenbench.util.files import short_hash, write_atomically

#: Runners take all their steps from one job, so their untimed trials end here.
RUNNERS_QUIET_STEPS = 32


def run_check_round(rounds: Rounds, contenders: list[Contender], quietly: bool = False) -> None:
    """Check each contender against the first that runs, and store what was found.

    `quietly` is for jobs whose timed runs can't be paused, so that only trials with `trial.checking` are compared.
    """
    context = rounds.context
    comparison = context.comparison
    earlier = context.run.checks.get(comparison.id)
    if earlier:
        contenders = _added_since(earlier, context, contenders)
    if not contenders:
        return
    trials = CheckTrials(rounds, contenders, Variant(is_quiet=quietly))
    ran = trials.run_first()
    if not ran or (earlier and ran[0].name != earlier.reference):
        return
    checks = {}
    compared = [other for other in ran[1:] if check_method(trials.baseline, other) == "steps"]
    for contender in compared:
        context.progress.status(f"{comparison.title}: comparing {contender.name} with {trials.baseline.name}")
        checks[contender.name] = _checked(trials, contender)
    if context.plan.has_peers:
        for contender in ran:
            trials.keep_samples(contender)
    _note_agreement(trials, compared, checks)
    found = CheckRound(comparison=comparison.id, reference=trials.baseline.name, checks=checks)
    context.run.add_check(found)
    for contender in compared:
        status = check_steps(context.index, trials.baseline, contender, found).status
        context.progress.line(f"{comparison.title}: {contender.name} against {trials.baseline.name}: {status}")
    if context.plan.tune:  # The baseline's serve for the next variant too.
        trials.remove_tracks_of(ran[1:])
    else:
        remove_tracks(context)


def _added_since(earlier: CheckRound, context: ComparisonContext, contenders: list[Contender]) -> list[Contender]:
    """Return the baseline and the variants that a tune has added since the last check, or none."""
    if not context.plan.tune or not contenders or contenders[0].name != earlier.reference:
        return []
    baseline, *others = contenders
    added = [each for each in others if each.name not in earlier.checks and check_method(baseline, each) == "steps"]
    return [baseline, *added] if added else []


def remove_tracks(context: ComparisonContext) -> None:
    shutil.rmtree(context.scratch / "tracks", ignore_errors=True)


class CheckTrials:
    """Runs each variant of a contender once. A resumed run finds those that it has in its scratch folder."""

    def __init__(self, rounds: Rounds, contenders: list[Contender], first: Variant) -> None:
        self.rounds = rounds
        self.context = rounds.context
        self.checking = rounds.comparison.checking
        self.contenders = contenders
        self.baseline = contenders[0]
        self.first = first
        self._known: dict[Path, Evidence | None] = {}

    def run_first(self) -> list[Contender]:
        """Return those whose first trial ran. The first of them is the baseline."""
        ran: list[Contender] = []
        for contender in self.contenders:
            self.baseline = ran[0] if ran else contender
            if self.evidence(contender, self.first):
                ran.append(contender)
            elif not ran:
                self.context.start_file(self.context.plan.seed).unlink(missing_ok=True)
        return ran

    def evidence(self, contender: Contender, variant: Variant, is_for_peers: bool = False) -> Evidence | None:
        folder = self._folder(contender, variant, is_for_peers)
        if folder not in self._known:
            trial = self._stored(folder) or self._run(contender, variant, folder, is_for_peers)
            self._known[folder] = self._evidence_of(contender, trial, folder) if trial else None
        return self._known[folder]

    def remove_tracks_of(self, contenders: list[Contender]) -> None:
        names = {contender.name for contender in contenders}
        for folder, evidence in self._known.items():
            if evidence and evidence.name in names:
                shutil.rmtree(folder, ignore_errors=True)

    def keep_samples(self, contender: Contender) -> None:
        """Keep its first updates or outputs, to be compared with its own on other sites."""
        found = self.evidence(contender, self.first)
        if found and found.track.moving_steps():  # Each site's devices draw other random numbers.
            found = self.evidence(contender, Variant(is_quiet=True), is_for_peers=True)
        if not found:
            return
        kept = self.context.run.path / samples_folder(self.context.comparison.id, contender.name)
        if moving := found.track.moving_steps():
            found.track.keep_samples(kept, moving[:FIRST_STEPS])
            return
        for step in found.track.notes.output_steps[:FIRST_STEPS]:
            write_atomically(step_file(kept, step), step_file(found.folder, step).read_bytes())

    def _folder(self, contender: Contender, variant: Variant, is_for_peers: bool = False) -> Path:
        return self.context.scratch / "tracks" / short_hash(contender.name, astuple(variant), is_for_peers)

    def _stored(self, folder: Path) -> Trial | None:
        name = folder / "trial"
        wanted = name.read_text(encoding="utf-8") if name.exists() else None
        return next((trial for trial in self.context.index.trials if trial.id == wanted), None)

    def _evidence_of(self, contender: Contender, trial: Trial, folder: Path) -> Evidence:
        return Evidence(
            name=contender.name,
            loop=trial.loop,
            folder=folder,
            params=contender.params,
            declared_precision=contender.precision,
            track=Track.load(folder) if trial.loop else Track(),
            facts=trial.facts,
            unattached=why_unattached(self.context.index, contender),
            has_ended=trial.wall_s is not None,
        )

    def _run(self, contender: Contender, variant: Variant, folder: Path, is_for_peers: bool) -> Trial | None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        request = self._request(contender, variant, folder, is_for_peers)
        switches: dict[str, Any] = {"checking": variant.is_quiet, "without_workers": variant.without_workers}
        if contender.attach:
            switches["outputs"] = str(rows_file(folder))
        lifted = self._shared_start(variant, folder) if variant.lifts_biases else None
        if lifted:
            switches |= {"start": str(lifted), "record_start": False}
        if variant.twin:
            original = self.evidence(contender, replace(variant, twin=None))
            nudging = self._nudging(original, variant, folder) if original else None
            if original is None or nudging is None:
                return None
            switches |= nudging
            last_step = max([original.track.last_step, *original.track.notes.output_steps])
            request = replace(request, nudge=NUDGES[variant.twin], original=original.track, last_step=last_step)
        trial = run_solo_trial(self.rounds, contender, self._kind(contender, variant), variant.round, request, switches)
        if trial.failure or trial.kind == "discarded":
            return None
        write_atomically(folder / "trial", trial.id)
        return trial

    def _kind(self, contender: Contender, variant: Variant) -> Kind:
        if variant.is_quiet and not variant.twin:
            return "check"
        is_first = variant == self.first and not self.context.index.of(contender, "check", "full")
        return "full" if is_first else "twin"

    def _request(self, contender: Contender, variant: Variant, folder: Path, is_for_peers: bool) -> TrackRequest:
        is_matched = contender is not self.baseline and not is_for_peers
        of_baseline = self._folder(self.baseline, replace(variant, shares_start=False))
        last_step = None
        has_script = any(each.command for each in self.contenders)
        if is_for_peers or self.first.is_quiet or (variant.is_quiet and not has_script):
            last_step = RUNNERS_QUIET_STEPS
        elif variant != self.first:
            timed = self.evidence(self.baseline, self.first)
            last_step = timed.track.last_step if timed else None
        has_rival = any(check_method(self.baseline, other) == "steps" for other in self.contenders[1:])
        has_rival |= bool(self.context.plan.tune)
        return TrackRequest(
            folder,
            reference=start_file_in(of_baseline) if is_matched else None,
            shares_start=variant.shares_start,
            lifts_biases=variant.lifts_biases,
            in_spots=variant.in_spots,
            last_step=last_step,
            by_outputs=self.checking.by == "outputs",
            is_graded=self.context.comparison.use is not None,
            wants_weights=has_rival or bool(contender.command) or self.context.plan.has_peers,
        )

    def _nudging(self, original: Evidence, variant: Variant, folder: Path) -> dict[str, Any] | None:
        """Return the switches that nudge a twin, or None if nothing reaches its weights."""
        if variant.twin not in NUDGES:
            return None
        nudge = NUDGES[variant.twin]
        if original.track.notes.can_set or has_returned_rows(original):
            return {"nudge": nudge}
        start = self._shared_start(variant, folder)
        if not start:
            return None
        dice = np.random.default_rng(0)
        weights = load_file(start)
        for values in weights.values():
            values *= 1 + nudge * dice.uniform(-1, 1, values.shape)
        save_file(weights, folder / "nudged.safetensors")
        return {"start": str(folder / "nudged.safetensors"), "record_start": False}

    def _shared_start(self, variant: Variant, folder: Path) -> Path | None:
        """Return the file that `trial.start` loads in this variant, or None if it can't be replaced."""
        seed = self.context.plan.seed + variant.round
        start = self.context.initial_weights(self.context.job(self.baseline, seed), seed)
        if not start.exists() or self.baseline.nodes > 1:
            return None
        if not variant.lifts_biases:
            return start
        write_lifted(start, folder / "lifted-start.safetensors")
        return folder / "lifted-start.safetensors"


def _checked(trials: CheckTrials, contender: Contender) -> UpdateCheck:
    try:
        return check_whole_run(trials, contender)
    except (SafetensorError, FileNotFoundError) as error:
        hint = f"the saved tensors can't be compared ({error}). Does it give the same ones each time?"
        return UpdateCheck(status="unchecked", cause="unreadable", hint=hint)


def _note_agreement(trials: CheckTrials, contenders: list[Contender], checks: dict[str, UpdateCheck]) -> None:
    """Say so where all the others differ from the baseline, and agree with each other."""
    different = [contender for contender in contenders if checks[contender.name].status == "different"]
    if len(different) < 2 or any(check.status == "same" for check in checks.values()):
        return
    first, *others = filter(None, (trials.evidence(contender, trials.first) for contender in different))
    if all(_agree(trials, first, other) for other in others):
        names = list_names([contender.name for contender in different])
        agreement = f"{names} agree with each other, so {trials.baseline.name} may be the odd one out."
        for contender in different:
            check = checks[contender.name]
            check.hint = f"{check.hint} {agreement}"


def _agree(trials: CheckTrials, first: Evidence, second: Evidence) -> bool:
    """Both were sampled where the baseline was, so its names lead from one's tensors to the other's."""
    ours, theirs = (
        {name: other for names, others in side.track.notes.matches for name, other in zip(names, others, strict=False)}
        for side in (first, second)
    )
    pairs = [Pair(ours[name], theirs[name]) for name in ours if name in theirs]
    if not pairs:
        return False
    found = compare_updates(trials.checking, first, second, lambda _: None, pairs=pairs)
    return found.check.status == "same" and found.agreed_until >= (first.track.last_step + 1) // 2
