"""What one run or several show: their rows, priced, and side by side where they did the same work."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path

from evenbench.analysis.cost import add_costs
from evenbench.analysis.gates.acceptance import acceptance_of
from evenbench.analysis.merge_runs import joined, tell_apart, work_of
from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.shapes import shape_of
from evenbench.analysis.stats import intervals
from evenbench.analysis.suite import suite_of
from evenbench.analysis.verdicts import judge
from evenbench.errors import InputError
from evenbench.records.acceptance import Acceptance
from evenbench.records.index import TrialIndex
from evenbench.records.plan import Comparison
from evenbench.records.prices import Price
from evenbench.records.results import Baseline, RankBy, Results, Site, Suite
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial


@dataclass
class Analysis:
    runs: list[StoredRun]
    sections: list[ComparisonResult] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    rank_by: RankBy = "time"
    warnings: list[str] = field(default_factory=list)

    @property
    def suite(self) -> Suite | None:
        return suite_of(self.sections)

    @cached_property
    def acceptance(self) -> Acceptance | None:
        expected = {one.model_dump_json(): one for run in self.runs for one in run.manifest.plan.expect}
        return acceptance_of(self.sections, list(expected.values()))

    @property
    def results(self) -> Results:
        return Results(
            method=intervals.METHOD,
            complete=all(run.complete for run in self.runs),
            results=[row for section in self.sections for row in section.rows],
            comparisons=[section.summary for section in self.sections],
            sites=self.sites,
            suite=self.suite,
            acceptance=self.acceptance,
            rank_by=self.rank_by,
            warnings=self.warnings,
        )

    def add_stored_verdicts(self, results: Results) -> None:
        """Show a run of which nothing else can be read."""
        for summary in results.comparisons:
            entries = [ResultRow(row, row.contender) for row in results.results if row.comparison == summary.id]
            self.sections.append(ComparisonResult(summary, entries))
        self.sites += results.sites
        _give_unique_ids(self.sections)


def site_names(runs: Sequence[StoredRun]) -> dict[tuple[Path, str], str]:
    """Name each run's sites apart: by the site, or else with the run's name, or else with its number."""
    own = [(run.path, site) for run in runs for site in dict.fromkeys(c.site for c in run.manifest.plan.comparisons)]
    named = {run.path: run.known_as.name for run in runs}
    sites, folders = Counter(site for _, site in own), Counter((named[path], site) for path, site in own)
    names = {}
    for number, (path, site) in enumerate(own, 1):
        run = named[path].removesuffix(".zip") if folders[named[path], site] == 1 else f"run {number}"
        names[path, site] = site if sites[site] == 1 else run if site == "local" else f"{site} ({run})"
    return names


def find(runs: Sequence[StoredRun], prices: Mapping[str, Price] | None = None, rank_by: RankBy = "time") -> Analysis:
    """`prices` replace the recorded ones, by the names of `site_names`."""
    findings = Analysis(list(runs), rank_by=rank_by, warnings=[text for run in runs for text in run.damage])
    names = site_names(runs)
    alike: dict[str, list[ComparisonResult]] = defaultdict(list)
    homes: dict[tuple[Path, str], str] = {}
    unranked: list[tuple[tuple[Path, str], ComparisonResult]] = []
    for run in runs:
        trials: dict[str, list[Trial]] = defaultdict(list)
        for trial in run.trials:
            trials[trial.comparison].append(trial)
        sites = {own: _site(run, own, name, prices or {}) for (path, own), name in names.items() if path == run.path}
        findings.sites += sites.values()
        seen: Counter[tuple[str, str]] = Counter()
        for comparison in run.manifest.plan.comparisons:
            try:
                section = _section(run, comparison, trials[comparison.id], sites[comparison.site])
            except (ArithmeticError, LookupError, ValueError):
                findings.warnings.append(f"{run.path / 'trials'}: those of {comparison.title} make no sense together.")
                continue
            # A cluster's nodes together do other work than each alone.
            together = " on all nodes" * bool(run.cluster and not run.node)
            section.summary.title += together
            if run.whole and not section.ranked:
                unranked.append(((run.whole, comparison.id + together), section))
                continue
            seen[key := (work_of(run, section) + together, comparison.site)] += 1
            alike[group := f"{key[0]} {seen[key]}"].append(section)
            homes.setdefault((run.known_as, comparison.id + together), group)
    for own, section in unranked:  # A site that failed stands in the table of those that did not.
        alike[homes.get(own, str(own))].append(section)
    entries = (entry for sections in alike.values() for section in sections for entry in section.entries)
    if rank_by == "cost" and (unpriced := dict.fromkeys(entry.row.site for entry in entries if not entry.price)):
        raise InputError(f"ranking by cost needs a price for {', '.join(unpriced)}. Give --price [SITE=]USD_PER_HOUR.")
    findings.sections = [joined(sections, rank_by) for sections in alike.values()]
    tell_apart(findings.sections)
    _give_unique_ids(findings.sections)
    return findings


def _site(run: StoredRun, own: str, name: str, prices: Mapping[str, Price]) -> Site:
    manifest, price = run.manifest, prices.get(name) or run.manifest.plan.prices.get(own)
    machine = manifest.machines.get(own, manifest.machine)
    site = Site(name=name, run=str(run.path), created=manifest.created, machine=machine, price=price)
    site.cluster, site.node = run.cluster, run.node
    if first := next((trial for trial in run.trials if trial.kind != "setup" and not manifest.machines), None):
        try:
            waited = datetime.fromisoformat(first.started) - datetime.fromisoformat(manifest.created)
            site.launch_s = max(0.0, waited.total_seconds())
        except (TypeError, ValueError):
            site.launch_s = None
        site.elapsed_s = (site.launch_s or 0) + sum(trial.spent_s for trial in run.trials)
        later = [setup for setup in run.setups if setup.comparison != first.comparison]
        site.elapsed_s += sum({setup.comparison: setup.data_s for setup in later}.values())
        site.elapsed_s += sum(setup.install_s or 0 for setup in later if not setup.reused)
        if run.launched and site.launch_s is not None:  # A wait in a queue is part of it, and costs nothing.
            site.launch_s = max(site.launch_s, datetime.fromisoformat(first.started).timestamp() - run.launched)
    site.elapsed_s = run.rented_s or site.elapsed_s
    site.billed_usd = price.billed_usd(site.elapsed_s) if price and site.elapsed_s else None
    return site


def _section(run: StoredRun, comparison: Comparison, trials: list[Trial], site: Site) -> ComparisonResult:
    ledger, checks = TrialIndex(comparison, trials), run.checks.get(comparison.id)
    rows, summary = judge(run.manifest.plan, ledger, checks)
    summary.warnings += run.data[comparison.id].warnings if comparison.id in run.data else []
    setups = {setup.contender: setup for setup in run.setups if setup.comparison == comparison.id}
    rounds, shape, entries = ledger.rounds(), shape_of(ledger, checks), []
    level = intervals.confidence(sum(row.verdict is not None for row in rows), run.manifest.plan.rounds is None)
    for contender, row in zip(comparison.contenders, rows, strict=True):
        name = contender.name
        row.run, row.site, row.setup = str(run.path), site.name, setups.get(name)
        if run.trouble and row.status == "skipped" and not contender.skip and not ledger.failure(contender):
            row.status, row.reason = "failed", f"did not run to its end on {site.name}: {run.trouble}"
        row.log, row.profile = (name and str(run.path / name) for name in (row.log, row.profile))
        row.baseline = row.baseline and Baseline(contender=row.baseline.contender, site=site.name)
        own = [each[name] for each in rounds if row.primary_metric in row.metrics]
        tensors = checks.checks[name].tensors if checks and name in checks.checks else []
        entry = ResultRow(row, name, site, contender, run, ledger.all_of(contender), level=level, tensors=tensors)
        entry.times = shape.times(contender, own, row.primary_metric)
        entry.paid_times = shape.paid_times(contender, own, row.primary_metric)
        if entry.price:
            add_costs(row, entry.price)
        entries.append(entry)
    return ComparisonResult(summary, entries, comparison)


def _give_unique_ids(sections: list[ComparisonResult]) -> None:
    seen: Counter[str] = Counter()
    for section in sections:
        seen[own := section.summary.id] += 1
        section.summary.id = own if seen[own] == 1 else f"{own}~{seen[own]}"
        for row in section.rows:
            row.comparison = section.summary.id
