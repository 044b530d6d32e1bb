"""The check of steps between sites, on the outputs or the samples of the weights that each site kept."""

from __future__ import annotations

from safetensors import SafetensorError

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.check.alignment import namesakes
from evenbench.check.outputs import check_outputs
from evenbench.check.tensor_files import kept_steps, step_file
from evenbench.check.track import Evidence, Track, TrackNotes, samples_folder
from evenbench.check.updates import compare_updates
from evenbench.records.checks import Check
from evenbench.records.plan import Checking


def check_by_samples(checking: Checking, first: Ranking, other: Ranking) -> dict[ResultRow, Check]:
    """Compare each of another site's contenders with itself on the first, or through one that it matched at home.

    Layouts differ between frameworks, so the samples of two contenders can't be compared with each other.
    """
    by_name = {row.result.contender: row for row in _in_step(first)}
    direct = {}
    for row in other.ranked:
        namesake = by_name.get(row.result.contender)
        check = _compare(checking, namesake, row) if namesake else None
        if check:
            direct[row] = check
    in_step = _in_step(other)
    bridge = next((row for row in in_step if row in direct and direct[row].status == "same"), None)
    if not bridge:
        return direct
    through = {"covered": f"through {bridge.label}, {direct[bridge].covered}"}
    return {row: direct[bridge].model_copy(update=through) for row in in_step} | direct


def _in_step(ranking: Ranking) -> list[ResultRow]:
    """Return its baseline, and those whose steps matched the baseline's."""
    return [
        row
        for row in ranking.ranked
        if row.result.verdict == "baseline" or (row.result.check.status == "same" and row.result.check.by != "quality")
    ]


def _compare(checking: Checking, baseline: ResultRow, row: ResultRow) -> Check | None:
    """Return None where the samples settle nothing. A near miss may be one ReLU that rounding tipped over."""
    try:
        expected, found = _evidence(baseline), _evidence(row)
    except (SafetensorError, OSError, ValueError):
        return None
    if not expected or not found:
        return None
    if not expected.track.moved:
        check = check_outputs(checking, expected, found, lambda _: None)
    elif expected.track.starts_like(found.track):
        finding = compare_updates(checking, expected, found, lambda _: None, pairs=namesakes(expected.track))
        if finding.is_marginal or (finding.is_in_zero_biases and finding.check.status == "different"):
            return None
        check = finding.check
        check.covered = check.covered and f"{check.covered}, to step {finding.agreed_until}"
    else:
        return None
    if check.status == "unchecked":
        return None
    return check.summary().model_copy(update={"covered": check.covered and f"a sample of {check.covered}"})


def _evidence(row: ResultRow) -> Evidence | None:
    trial = next((trial for trial in row.trials if trial.loop and not trial.failure), None)
    if not trial or not row.run or not row.run.folder:
        return None
    folder = row.run.folder / samples_folder(trial.comparison, trial.contender)
    steps = kept_steps(folder)
    if not steps:
        return None
    has_weights = step_file(folder, 0).exists()
    track = Track.of_kept_samples(folder, steps) if has_weights else Track(TrackNotes(output_steps=steps))
    return Evidence(row.label, trial.loop, folder, row.result.params, trial.facts.get("precision", "fp32"), track)
