"""What a tune found, for every format."""

from __future__ import annotations

from dataclasses import dataclass

from evenbench.analysis.machine_warnings import MOSTLY_DISTURBED, were_mostly_disturbed
from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.records.tuning import Tried, Tuning
from evenbench.report.cells import NOTHING, Cell, Column, Grid, filled
from evenbench.report.sentences import evidence, format_speedup
from evenbench.report.view import Report, View
from evenbench.util.files import shell_path
from evenbench.util.units import count_of
from evenbench.util.words import first_few

#: Shown after the metric that ranks, where some row has them.
FIGURES = (
    *("good_requests_per_s", "ttft_p99_s", "tpot_p99_s", "latency_p99_s"),
    *("cost_per_million_samples_usd", "cost_per_million_output_tokens_usd"),
    *("peak_memory_bytes", "peak_gpu_memory_bytes"),
)
ESTIMATES = "~ an estimate from the search, with no interval: from one trial if screened, and from rounds if raced"
MOST_NAMED = 5


@dataclass(frozen=True)
class TuneReport:
    headline: str
    is_improvement: bool
    #: The code that loads the recommended variant, or the edit to make.
    lines: list[str]
    table: Grid | None
    #: A kind and a text each.
    notes: list[tuple[str, str]]


def report_of(report: Report) -> TuneReport | None:
    tuning = report.analysis.tuning
    if not tuning:
        return None
    view = report.views[0]
    rows = {row.result.contender: row for row in view.ranking.rows}
    baseline, *variants = tuning.tried
    ordered = [baseline, *sorted(variants, key=lambda tried: (tried.obstacle is not None, -(tried.gain or 0)))]
    notes = [note for tried in ordered for note in _notes_on(view, tried, rows[tried.contender])]
    notes += [("warning", warning) for warning in view.ranking.summary.warnings]
    return TuneReport(
        headline=_headline(view, tuning, rows),
        is_improvement=tuning.outcome in ("faster", "keeps-limits"),
        lines=tuning.lines,
        table=_table(view.ranking, tuning, ordered, rows) if baseline.stage else None,
        notes=[*notes, *_evidence(view, tuning), *_next_steps(report.analysis, tuning)],
    )


def _headline(view: View, tuning: Tuning, rows: dict[str, ResultRow]) -> str:
    baseline, chosen = tuning.baseline, tuning.confirmed
    obstacles = {tried.contender: tried.obstacle for tried in tuning.tried}
    gain = "had no fresh round that counts"
    if tuning.gain:
        fresh = count_of(tuning.rounds, "fresh round")
        gain = f"has {format_speedup(tuning.gain)} the {view.speed_word()} of {baseline}, in {fresh}"
    if tuning.outcome == "faster":
        precision = " in lower precision" if rows[chosen or baseline].result.check.agreement == "precision" else ""
        return f"Use {chosen}. It gives the same results{precision}, and {gain}."
    if tuning.outcome == "keeps-limits":
        return f"Use {chosen}. It keeps the limits, where {baseline} {obstacles[baseline]}. It {gain}."
    if tuning.outcome == "unconfirmed" and not tuning.gain and not obstacles.get(chosen or ""):
        return f"No answer yet. {chosen} led the search, but {gain}."
    if tuning.outcome == "none-faster" and tuning.untried:
        counts = f"{count_of(len(tuning.tried) - 1, 'variant')} tried and {len(tuning.untried)} left"
        return f"No answer yet. With {counts}, none that may be recommended is faster than {baseline}."
    if tuning.outcome == "unconfirmed":
        why = obstacles.get(chosen or "") or f"was not confirmed to be faster: it {gain}"
        return f"Keep {baseline}. {chosen} led the search, but {why}."
    if tuning.outcome == "none-faster":
        variants = count_of(len(tuning.tried) - 1, "variant")
        return f"Keep {baseline}. Of {variants} tried, none that may be recommended was found to be faster."
    if tuning.outcome == "over-limits":
        return f"No variant was shown to keep the limits with the same results, and {baseline} {obstacles[baseline]}."
    if tuning.outcome == "failed" and obstacles[baseline] and rows[baseline].result.status == "ok":
        return f"There is no figure to improve on, since {baseline} {obstacles[baseline]}. Loosen the limits."
    if tuning.outcome == "failed":
        return f"Nothing can be recommended, since {baseline} did not run."
    return "The search is not finished, so nothing is recommended yet."


def _table(ranking: Ranking, tuning: Tuning, ordered: list[Tried], rows: dict[str, ResultRow]) -> Grid:
    primary = rows[tuning.baseline].result.primary_metric or "wall_s"
    names = dict.fromkeys([ranking.metric(primary).priced_from or primary, *FIGURES])
    columns = filled((Column(ranking.metric(name)) for name in names), ranking.rows)
    cells = []
    for tried in ordered:
        result = rows[tried.contender].result
        is_baseline = tried.contender == tuning.baseline
        word = result.check.status if result.status == "ok" else result.status
        check = Cell("reference", kind="reference") if is_baseline and word != "different" else Cell(word, kind=word)
        stage = Cell(tried.stage) if tried.stage and not is_baseline else NOTHING
        figures = [column.cell(result) for column in columns]
        cells.append([Cell(tried.contender), check, _gain(tuning, tried, result.verdict or ""), stage, *figures])
    titles = ["variant", "same work", "speed-up", "stage", *(column.spec.title for column in columns)]
    has_estimates = any(row[2].text.startswith("~") for row in cells)
    return Grid(titles, cells, [ESTIMATES] if has_estimates else [])


def _gain(tuning: Tuning, tried: Tried, verdict: str) -> Cell:
    if tried.contender == tuning.baseline:
        return Cell("baseline", 1.0, "baseline")
    if tried.stage == "confirmed" and tuning.gain:
        return Cell(format_speedup(tuning.gain), tuning.gain.value, verdict)
    return Cell(f"~{tried.gain:.2f}×", tried.gain) if tried.gain else NOTHING


def _notes_on(view: View, tried: Tried, row: ResultRow) -> list[tuple[str, str]]:
    name, result = tried.contender, row.result
    notes = []
    if result.status == "failed":
        notes.append(
            ("failed", f"{name} failed: it {result.reason}" + (f"\n  log: {result.log}" if result.log else ""))
        )
    elif tried.is_lossy:
        would = f"would be about {tried.gain:.2f}× as fast, but " if tried.gain and tried.gain > 1 else ""
        hint = f"\n  {result.check.hint}" if result.check.hint else ""
        notes.append(("unchecked", f"{name} {would}{tried.obstacle}.{hint}"))
    elif tried.obstacle:
        notes.append(("warning", f"{name} {tried.obstacle}."))
    remark = view.remark(row) if tried.stage else None
    if remark:
        notes.append(("", f"{name} {remark}."))
    if tried.stage == "confirmed" or result.verdict == "baseline":
        unsaid = [warning for warning in result.warnings if warning != f"it {tried.obstacle}."]
        notes += [("warning", f"{name}: {warning}") for warning in unsaid]
    return notes


def _evidence(view: View, tuning: Tuning) -> list[tuple[str, str]]:
    """Say what the recommended variant's check covered."""
    rows = [row for row in view.ranking.rows if row.result.contender == tuning.recommended != tuning.baseline]
    return [
        ("baseline", line) for line in evidence(type(view)(Ranking(view.ranking.summary, rows, view.ranking.rules)))
    ]


def _next_steps(analysis: Analysis, tuning: Tuning) -> list[tuple[str, str]]:
    run = analysis.runs[0]
    more = "Run it again with a larger --budget."
    if not run.whole:
        more = f"To go on: evenbench resume {shell_path(run.path)} --budget 5m"
    if not run.whole and tuning.outcome != "faster" and were_mostly_disturbed(row.result for row in analysis.rows):
        more = f"{MOSTLY_DISTURBED}. {more} --turns all"
    if tuning.untried:
        return [("warning", f"The budget had no room for {first_few(tuning.untried, MOST_NAMED)}. {more}")]
    is_open = tuning.outcome == "unconfirmed" and (not tuning.gain or (tuning.gain.high or 2) > 1)
    return [("warning", f"More rounds may confirm it. {more}")] if is_open else []
