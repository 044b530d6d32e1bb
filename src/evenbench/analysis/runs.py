"""What one run or several show: their rows, priced, and side by side where they did the same work."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from evenbench.analysis.cost import add_costs
from evenbench.analysis.gates.acceptance import acceptance_of
from evenbench.analysis.gates.diff import DiffGates, outcome_of
from evenbench.analysis.merge_runs import merged, tell_apart, work_key
from evenbench.analysis.race import budget_needed_s
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.rules import Rules, RulesFor
from evenbench.analysis.sites import describe_site, site_names
from evenbench.analysis.stats import intervals
from evenbench.analysis.suite import suite_of
from evenbench.analysis.tuning import Standings
from evenbench.analysis.verdicts import judge
from evenbench.analysis.work import other_settings
from evenbench.errors import InputError
from evenbench.records.acceptance import Acceptance
from evenbench.records.gates import DiffOutcome
from evenbench.records.index import TrialIndex
from evenbench.records.prices import Price
from evenbench.records.results import Baseline, RankBy, Results, Site, Suite
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial
from evenbench.records.tuning import FOLDER_MARK, RECOMMENDED, Tuning


@dataclass
class Analysis:
    """All that is concluded from some runs. Every report is drawn from it."""

    runs: list[StoredRun]
    rankings: list[Ranking] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    rank_by: RankBy = "time"
    warnings: list[str] = field(default_factory=list)
    #: Only of one diff, on one site or several.
    diff: DiffOutcome | None = None
    #: Only of one tune.
    tuning: Tuning | None = None

    @property
    def rows(self) -> list[ResultRow]:
        return [row for ranking in self.rankings for row in ranking.rows]

    @property
    def suite(self) -> Suite | None:
        return suite_of(self.rankings)

    @cached_property
    def acceptance(self) -> Acceptance | None:
        distinct = {expected.model_dump_json(): expected for run in self.runs for expected in run.manifest.plan.expect}
        return acceptance_of(self.rankings, list(distinct.values()))

    @property
    def results(self) -> Results:
        """The document that `--json` prints and a run stores."""
        return Results(
            method=intervals.METHOD,
            complete=all(run.complete for run in self.runs),
            results=[row.result for row in self.rows],
            comparisons=[ranking.summary for ranking in self.rankings],
            sites=self.sites,
            suite=self.suite,
            acceptance=self.acceptance,
            diff=self.diff,
            recommended=self.tuning.recommended if self.tuning else None,
            tune=self.tuning,
            rank_by=self.rank_by,
            warnings=self.warnings,
        )

    @property
    def ok(self) -> bool:
        """False if a contender or a site failed or did different work, nothing ran, or a gate did not pass."""
        if self.tuning:  # Variants are tried to see whether they fail or differ.
            return self.tuning.ok and not any(run.trouble for run in self.runs)
        if self.diff and self.diff.outcome != "pass":
            return False
        results = [row.result for row in self.rows]
        if any(result.status == "failed" or result.check.status == "different" for result in results):
            return False
        if any(run.trouble for run in self.runs) or (self.acceptance and self.acceptance.outcome != "pass"):
            return False
        return any(result.status == "ok" for result in results)

    @property
    def exit_status(self) -> int:
        return (self.diff and self.diff.exit_status) or int(not self.ok)

    def add_stored_verdicts(self, stored: Results) -> None:
        """Show a run of which nothing else can be read."""
        for summary in stored.comparisons:
            rows = [ResultRow(result, result.contender) for result in stored.results if result.comparison == summary.id]
            self.rankings.append(Ranking(summary, rows))
        self.sites += stored.sites
        _give_unique_ids(self.rankings)


def analyse_runs(
    runs: Sequence[StoredRun], rules_for: RulesFor, prices: Mapping[str, Price], rank_by: RankBy
) -> Analysis:
    """Judge each comparison, and merge those that did the same work.

    `prices` replace the recorded ones, by the names of `site_names`.
    """
    analysis = Analysis(list(runs), rank_by=rank_by, warnings=[text for run in runs for text in run.damage])
    names = site_names(runs)
    judged: list[tuple[StoredRun, Ranking]] = []
    for run in runs:
        sites = {
            name_in_run: describe_site(run, name_in_run, name, prices.get(name))
            for (path, name_in_run), name in names.items()
            if path == run.path
        }
        analysis.sites += sites.values()
        judged += [(run, ranking) for ranking in _rankings_of(run, sites, rules_for, analysis.warnings)]
    judged = _without_misplaced(judged)
    analysis.diff = _diff_of(runs, judged)
    groups = _group_by_work(judged)
    if rank_by == "cost":
        _check_prices([row for group in groups for ranking in group for row in ranking.rows])
    analysis.rankings = [merged(group, rank_by) for group in groups]
    if len(runs) == 1 and runs[0].manifest.plan.tune and analysis.rankings:
        analysis.tuning = _tuning_of(runs[0], analysis.rankings[0])
    tell_apart(analysis.rankings)
    _give_unique_ids(analysis.rankings)
    return analysis


def _diff_of(runs: Sequence[StoredRun], judged: list[tuple[StoredRun, Ranking]]) -> DiffOutcome | None:
    """Gate each site's head against its own base, before the sites' rows are merged."""
    plan = runs[0].manifest.plan if len({run.known_as for run in runs}) == 1 else None
    if not plan or not plan.diff:
        return None
    gates = []
    for run, ranking in judged:
        assert ranking.rules
        # A site that failed is no fault of head's.
        found = [] if run.trouble else DiffGates(plan.diff, ranking.rules.index, *ranking.results).all()
        for gate in found:
            gate.comparison += f" on {run.site}" if len(runs) > 1 else ""
        if found and not found[0].next_step:
            ranking.summary.needs_s = None
        gates += found
    return outcome_of(plan, gates, has_trouble=any(run.trouble or not run.complete for run in runs))


def _tuning_of(run: StoredRun, ranking: Ranking) -> Tuning:
    """Conclude a tune, and withdraw the race's verdicts, which are on the rounds that chose its winner."""
    assert ranking.rules
    standings = Standings(run.manifest.plan, ranking.rules, ranking.results, run.choice if run.complete else None)
    tuning = standings.conclusion()
    standings.restate(tuning)
    if run.hand_over and run.hand_over.contender == tuning.recommended:
        tuning.lines = [line.replace(FOLDER_MARK, str(run.path / RECOMMENDED)) for line in run.hand_over.lines]
    summary = ranking.summary
    summary.fastest = summary.leader = summary.runner_up = summary.lead = summary.lead_verdict = None
    summary.needs_s = summary.break_even = None
    summary.best = {}
    return tuning


def _rankings_of(run: StoredRun, sites: dict[str, Site], rules_for: RulesFor, warnings: list[str]) -> Iterator[Ranking]:
    trials: dict[str, list[Trial]] = defaultdict(list)
    for trial in run.trials:
        trials[trial.comparison].append(trial)
    for comparison in run.manifest.plan.comparisons:
        rules = rules_for(TrialIndex(comparison, trials[comparison.id]), run.checks.get(comparison.id))
        try:
            ranking = _ranking(run, rules, sites[comparison.site])
        except (ArithmeticError, LookupError, ValueError):
            warnings.append(f"{run.path / 'trials'}: those of {comparison.title} make no sense together.")
            continue
        ranking.summary.title += _scope(run)
        yield ranking


def _scope(run: StoredRun) -> str:
    """Tell a cluster's nodes together from each alone, as they do other work."""
    return " on all nodes" if run.cluster and not run.node else ""


def _without_misplaced(judged: list[tuple[StoredRun, Ranking]]) -> list[tuple[StoredRun, Ranking]]:
    """Leave out a cluster's empty rows for work that is only for each node, or only for all nodes together."""

    def place(run: StoredRun, ranking: Ranking, is_on_one_node: bool) -> tuple[object, ...]:
        return run.known_as, run.cluster, ranking.summary.id, is_on_one_node

    present, skipped, tried = set(), set(), set()
    for run, ranking in judged:
        if run.cluster:
            here = place(run, ranking, bool(run.node))
            present.add(here)
            if all(row.contender and row.contender.skip for row in ranking.rows):
                skipped.add(here)
            elif any(row.trials for row in ranking.rows):
                tried.add(here)
    skipped -= tried
    kept = present - skipped
    return [
        (run, ranking)
        for run, ranking in judged
        if place(run, ranking, bool(run.node)) not in skipped or place(run, ranking, not run.node) not in kept
    ]


def _group_by_work(judged: list[tuple[StoredRun, Ranking]]) -> list[list[Ranking]]:
    groups: dict[object, list[Ranking]] = defaultdict(list)
    repeats: Counter[tuple[Path, str, str]] = Counter()
    group_by_comparison: dict[tuple[Path, str], object] = {}
    on_failed_sites = []
    for run, ranking in judged:
        assert ranking.comparison
        comparison = (run.known_as, ranking.comparison.id + _scope(run))
        if run.whole and not ranking.ranked:
            on_failed_sites.append((comparison, ranking))
            continue
        # A study may list one work twice. Its second comparison then goes with the other runs' second.
        work = work_key(run, ranking) + _scope(run)
        repeats[run.path, ranking.comparison.site, work] += 1
        group = (work, repeats[run.path, ranking.comparison.site, work])
        groups[group].append(ranking)
        group_by_comparison.setdefault(comparison, group)
    for comparison, ranking in on_failed_sites:  # They stand in the table of the sites that did not fail.
        groups[group_by_comparison.get(comparison, comparison)].append(ranking)
    return list(groups.values())


def _check_prices(rows: list[ResultRow]) -> None:
    for row in rows:
        if row.site and row.site.price and not row.price:
            raise InputError(f"{row.label} used machines that its site's price does not cover. Rank by speed.")
    if unpriced := dict.fromkeys(row.result.site for row in rows if not row.price):
        raise InputError(f"ranking by cost needs a price for {', '.join(unpriced)}. Give --price [SITE=]USD_PER_HOUR.")


def _ranking(run: StoredRun, rules: Rules, site: Site) -> Ranking:
    comparison = rules.comparison
    plan = run.manifest.plan
    results, summary = judge(plan, rules)
    if comparison.id in run.data:
        summary.warnings += run.data[comparison.id].warnings
    setups = {setup.contender: setup for setup in run.setups if setup.comparison == comparison.id}
    summary.needs_s = budget_needed_s(plan, rules, results, summary)
    ranked = sum(result.verdict is not None for result in results)

    rows = []
    for contender, result in zip(comparison.contenders, results, strict=True):
        name = contender.name
        result.run = str(run.path)
        result.site = site.name
        result.setup = setups.get(name)
        result.log = result.log and str(run.path / result.log)
        result.profile = result.profile and str(run.path / result.profile)
        result.baseline = result.baseline and Baseline(contender=result.baseline.contender, site=site.name)
        if run.trouble and result.status == "skipped" and contender in rules.index.working_contenders:
            result.status = "failed"
            result.reason = f"did not run to its end on {site.name}: {run.trouble}"

        row = ResultRow(result, name, site, contender, run, rules.index.all_of(contender))
        row.ranked_in_run = ranked
        row.is_adaptive = plan.rounds is None
        row.settings = rules.settings_of(run, contender)
        row.other_settings = other_settings(comparison, contender)
        if rules.checks and name in rules.checks.checks:
            row.evidence = rules.checks.checks[name]
        if result.primary_metric in result.metrics:
            row.round_times = rules.round_times(contender, result.primary_metric)
            row.paid_times = rules.round_times(contender, result.primary_metric, are_paid=True)
        if row.price:
            add_costs(result, row.price, rules.useful_share(result))
        rows.append(row)
    return Ranking(summary, rows, rules)


def _give_unique_ids(rankings: list[Ranking]) -> None:
    seen: Counter[str] = Counter()
    for ranking in rankings:
        summary = ranking.summary
        seen[summary.id] += 1
        if seen[summary.id] > 1:
            summary.id = f"{summary.id}~{seen[summary.id]}"
        for result in ranking.results:
            result.comparison = summary.id
