"""Ranks the rows of several runs together, where they did the same work."""

from __future__ import annotations

import json
from collections import defaultdict
from functools import partial

from evenbench.analysis import answers
from evenbench.analysis.across_sites import checks_by_updates
from evenbench.analysis.answers import Served
from evenbench.analysis.best import best_of, lead
from evenbench.analysis.cost import cost_metric
from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.same_work import check_target, compare_quality, unequal_counts
from evenbench.analysis.stats import intervals
from evenbench.analysis.verdicts import verdict_without_ratio
from evenbench.records.checks import Check
from evenbench.records.results import RankBy
from evenbench.records.stored import StoredRun

#: They change what is reported of the work, not the work. The data counts by its hash, not its path.
NOT_SETTINGS = ("grade_every", "quality_margin", "processes", "lengths", "stall", "warmup", "devices", "shard_devices")
BATCH_FREE = ("samples_per_s", "cost_per_million_samples_usd", "time_to_quality_s", "cost_to_quality_usd")
CONTENDER_KEYS = {"use", "command", "packages", "image", "precision", "threads", "options", "env"}
UNPAIRED = "Rows from different sites or runs are unpaired: their intervals are Welch's, widened for drift"
NOT_BY_UPDATES = ", and their work is matched by settings, data hashes and final quality or answers, not by updates."


def settings_of(entry: ResultRow) -> dict[str, object]:
    """What the row computed: its settings, and its data by hash."""
    settings: dict[str, object] = dict(entry.row.params)
    if entry.run and entry.row.workload and not any(trial.imported for trial in entry.trials):
        own = next((trial.comparison for trial in entry.trials), entry.row.comparison)
        hashes = entry.run.data[own].sha256.get(entry.row.contender) if own in entry.run.data else None
        paths = next((one.path_keys for one in entry.run.manifest.plan.comparisons if one.id == own), ["data"])
        settings = {key: value for key, value in settings.items() if key not in (*NOT_SETTINGS, *paths)}
        settings[paths[0]] = hashes or f"unknown in {entry.run.path}"
    return settings


def work_of(run: StoredRun, section: ComparisonResult) -> str:
    """Equal only for comparisons whose rows may be ranked together."""
    assert section.comparison
    if not section.ranked:
        return f"{run.path} {section.comparison.id}"
    baseline = section.ranked[0]
    work: list[object] = [section.comparison.use, settings_of(baseline), baseline.row.primary_metric]
    if section.comparison.division == "open":  # The nets are the contenders' own.
        work[1] = ["open", settings_of(baseline)[section.comparison.path_keys[0]], section.comparison.quality_target]
    elif section.comparison.shape == "imported":
        work += [run.path.name, section.comparison.id] * (None in baseline.row.params.values())  # Its work is unknown.
    elif not section.comparison.use:
        # Without a workload, only the commands and their files say what the work is.
        contenders, hashes = section.comparison.contenders, run.manifest.file_hashes
        work += sorted(
            [
                run.manifest.plan.portable(one.command or ""),
                sorted(one.env.items()),
                [hashes.get(name) for name in one.files],
            ]
            for one in contenders
        )
    return json.dumps(work, sort_keys=True)


def joined(sections: list[ComparisonResult], rank_by: RankBy) -> ComparisonResult:
    section, *others = sections
    summary = section.summary
    if others:
        by_updates = {entry: check for part in others for entry, check in checks_by_updates(section, part).items()}
        for part in sections:
            site = part.entries[0].row.site
            part.summary.warnings = [f"{site}: {warning}" for warning in part.summary.warnings]
            for entry in part.entries:
                entry.label = f"{entry.row.contender} on {site}"
        for part in others:
            summary.warnings += part.summary.warnings
            for entry in part.ranked:
                entry.row.baseline = section.ranked[0].row.baseline
                entry.row.check = by_updates.get(entry) or _check_across_runs(section, section.ranked[0], entry)
            section.entries += part.entries
        by = next((row.check.by for row in section.rows if row.check.by), None)
        if by and section.ranked and section.ranked[0].row.check.cause == "not-compared":
            section.ranked[0].row.check = Check(status="same", by=by, error=0.0, cause="reference")
        summary.warnings += _unlike_namesakes(section)
        if len({entry.row.site for entry in section.ranked}) > 1:
            is_by_outcome = not by_updates and any(row.check.by for row in section.rows[1:])
            summary.warnings.append(UNPAIRED + (NOT_BY_UPDATES if is_by_outcome else "."))
    if section.ranked and (others or rank_by == "cost"):
        _rank(section, rank_by)
    summary.best = best_of(section)
    _mind_batch_sizes(section)
    summary.fastest = summary.best.get("fastest")
    return section


def _unlike_namesakes(section: ComparisonResult) -> list[str]:
    """One name on two sites reads as one contender on other hardware, so say where it is not."""
    first: dict[str, ResultRow] = {}
    warnings = []
    for entry in section.ranked:
        other = first.setdefault(entry.row.contender, entry)
        ours, theirs = (
            one.contender.model_dump(include=CONTENDER_KEYS) if one.contender else {} for one in (entry, other)
        )
        if keys := _differing_keys(ours | settings_of(entry), theirs | settings_of(other)):
            warnings.append(f"{entry.label} differs from {other.label} in more than its site: {', '.join(keys)}.")
    return warnings


def _differing_keys(ours: dict[str, object], theirs: dict[str, object]) -> list[str]:
    return [key for key in ours | theirs if ours.get(key) != theirs.get(key)]


def _mind_batch_sizes(section: ComparisonResult) -> None:
    """The quickest step wins nothing if it holds fewer samples."""
    summary, rates = section.summary, {entry.label: entry.value("samples_per_s") or 0 for entry in section.ranked}
    sizes = {loop.batch_size for entry in section.ranked for trial in entry.full[:1] if (loop := trial.loop)} - {None}
    if len(sizes) > 1 and not any(row.primary_metric in BATCH_FREE for row in section.rows):
        summary.best = {title: name for title, name in summary.best.items() if title not in ("fastest", "cheapest")}
        summary.leader = summary.runner_up = summary.lead = summary.lead_verdict = None
        figures = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items() if rate)
        summary.warnings.append(
            f"Batch sizes differ, so verdicts on a step name no winner. Samples a second: {figures}."
        )


def _check_across_runs(section: ComparisonResult, baseline: ResultRow, entry: ResultRow) -> Check:
    assert section.comparison
    name, own = section.quality_metric, entry.row.check
    by_quality = partial(
        compare_quality, section.comparison, baseline.label, baseline.full, baseline.row.metrics, entry.row.metrics
    )
    if section.comparison.division == "open":
        return check_target(section.comparison, entry.full)
    if section.has_servers and baseline.contender and entry.contender:
        ours, theirs = (
            Served(baseline.label, baseline.contender, baseline.full),
            Served(entry.label, entry.contender, entry.full),
        )
        return answers.check(ours, theirs, by_quality)
    if section.comparison.shape in ("imported", "tracked"):  # A loss on other data says nothing of the work.
        return Check(
            status="unchecked", cause="no-quality", hint="only its settings could be matched with the baseline's."
        )
    if own.cause == "declared" or (own.status == "unchecked" and name not in entry.row.metrics):
        return own
    counts = (
        entry.contender
        and entry.contender.check == "auto"
        and unequal_counts(baseline.label, baseline.full[0], entry.full[0])
    )
    return counts or by_quality()


def _rank(section: ComparisonResult, rank_by: RankBy) -> None:
    ranked, summary = section.ranked, section.summary
    baseline = next((entry for entry in ranked if entry.row.verdict == "baseline"), ranked[0])
    for entry in section.entries:
        row = entry.row
        row.verdict = row.speedup = None
        if entry.is_ranked:
            row.verdict = verdict_without_ratio(row, baseline.row)
            if entry.scores(rank_by) and baseline.scores(rank_by):
                row.speedup = entry.speedup_over(baseline, rank_by, len(ranked))
                row.verdict = intervals.verdict(row.speedup, summary.margin)
        if rank_by == "cost" and row.primary_metric:
            row.primary_metric = cost_metric(row)
    baseline.row.verdict = "baseline"
    summary.leader = summary.runner_up = summary.lead = summary.lead_verdict = None
    if found := lead(ranked, rank_by):
        summary.leader, summary.runner_up, summary.lead = found[0].label, found[1].label, found[2]
        summary.lead_verdict = intervals.verdict(found[2], summary.margin)


def tell_apart(sections: list[ComparisonResult]) -> None:
    """Say why comparisons of one title, from different runs, are not ranked together."""
    by_title: dict[str, list[ComparisonResult]] = defaultdict(list)
    for section in sections:
        by_title[section.summary.title].append(section)
    for first, *others in by_title.values():
        for section in others:
            if section.entries[0].site is not first.entries[0].site and section.ranked and first.ranked:
                keys = _differing_keys(settings_of(first.ranked[0]), settings_of(section.ranked[0]))
                what = ", ".join(keys) or ("what was timed" if section.rows[0].workload else "commands or scripts")
                if not keys and section.comparison and section.comparison.shape == "imported":
                    what = "facts that a log lacks"
                site = first.entries[0].row.site
                section.summary.warnings.append(f"Not ranked with {site}, from which it differs in: {what}.")
