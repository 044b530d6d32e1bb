"""The tables of one ranking that every shape has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.metrics import METRICS
from evenbench.records.results import RankBy, Result
from evenbench.report import acceptance, sentences
from evenbench.report.cells import NOTHING, Cell, Column, ColumnWithUnit, Grid, figure, filled
from evenbench.report.view import Titled, View
from evenbench.util.units import format_bytes, format_hourly, format_seconds

COST_WORDS = {"faster": "cheaper", "slower": "costlier"}
MOST_TENSORS = 24
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def result_columns(view: View) -> list[Column]:
    return filled(view.columns(), view.ranking.rows)


def main_columns(view: View, columns: list[Column]) -> list[Column]:
    """Return the few that decide a choice: what ranks, the memory and the quality. Without verdicts, all."""
    ranking = view.ranking
    if not view.shows_verdicts():
        return columns
    ranked_on = [ranking.metric(result.primary_metric) for result in ranking.results if result.primary_metric]
    names = [spec.priced_from or spec.name for spec in ranked_on]
    names += ["peak_memory_bytes", "peak_gpu_memory_bytes", ranking.quality_metric]
    by_name = {column.spec.name: column for column in columns}
    chosen = (by_name.get(name) or Column(ranking.metric(name)) for name in dict.fromkeys(names))
    return filled(chosen, ranking.rows)


def results(view: View, rank_by: RankBy, columns: Sequence[Column], is_continued: bool = False) -> Grid:
    """Make the table of results. One that `is_continued` from another has neither verdicts nor footnotes again."""
    has_verdicts = view.shows_verdicts() and not is_continued
    titles = ["contender"]
    if has_verdicts:
        titles += ["same work", "verdict", "work per dollar" if rank_by == "cost" else "speed-up"]
    titles += [column.spec.title for column in columns]

    lines = []
    labels_by_note: dict[str, list[str]] = {}
    for row in view.ranking.rows:
        cells = [Cell(row.label)]
        if has_verdicts:
            cells += _verdict_cells(row.result, rank_by)
        cells += [column.cell(row.result) for column in columns]
        note = "; ".join(row.result.notes)
        if note and len(cells) > 1 and not is_continued:
            labels_by_note.setdefault(note, []).append(row.label)
            cells[1] = replace(cells[1], text=f"{cells[1].text} {_raised(list(labels_by_note).index(note) + 1)}")
        lines.append(cells)
    footnotes = [
        f"{_raised(number)} {', '.join(labels)} {note}."
        for number, (note, labels) in enumerate(labels_by_note.items(), 1)
    ]
    return Grid(titles, lines, footnotes)


def details(view: View) -> list[Titled]:
    """Return the tables that follow the results."""
    return [*view.tables(), *acceptance.rank_tables(view.ranking)]


def costs(ranking: Ranking) -> Grid | None:
    if not any(row.price for row in ranking.finished):
        return None
    specs = [spec for spec in METRICS.values() if spec.unit == "USD" and spec.shown]
    if any("cost_per_billion_tokens_usd" in result.metrics for result in ranking.results):
        # Training is priced by the billion, and the prices of a million would only repeat that.
        specs = [spec for spec in specs if not (spec.priced_from and METRICS[spec.priced_from].is_rate)]
    columns = filled(map(Column, specs), ranking.rows)
    lines = []
    for row in ranking.finished:
        if row.price:
            hourly = Cell(format_hourly(row.price.usd_per_hour), row.price.usd_per_hour)
            lines.append([Cell(row.label), hourly, *(column.cell(row.result) for column in columns)])
        else:
            lines.append([Cell(row.label), Cell("no price", kind="warning"), *(NOTHING for _ in columns)])
    return Grid(["cost", "an hour", *(column.spec.title for column in columns)], lines)


def ease(view: View) -> Grid | None:
    lines = []
    for row in view.ranking.rows:
        if not (setup := row.result.setup):
            continue
        install = figure(setup.install_s, format_seconds)
        if setup.downloads:
            detail = "built earlier" if setup.reused else ""
            install = Cell(f"{install.text}, {setup.downloads}", install.number, detail=detail)
        lines.append(
            [
                Cell(row.label),
                install,
                figure(setup.disk_bytes, format_bytes),
                figure(setup.packages, "{:,}".format),
                NOTHING if setup.prerequisites is None else Cell(", ".join(setup.prerequisites) or "nothing"),
                Column(METRICS["first_step_s"]).cell(row.result),
                figure(setup.code_lines, "{:,}".format),
            ]
        )
    titles = ["ease of use", "install", "disk", "packages", "needs", view.first_result_title, "lines of code"]
    grid = Grid(titles, lines).without_empty_columns()
    return grid if len(grid.titles) > 1 else None


def matrix(ranking: Ranking) -> Grid | None:
    """Make the table of contenders against sites, on the primary metric."""
    sites = list(dict.fromkeys(result.site for result in ranking.results))
    metric = next((row.result.primary_metric for row in ranking.ranked), None)
    if len(sites) < 2 or not metric or ranking.has_nodes:
        return None
    column = ColumnWithUnit(ranking.metric(metric))
    cells = {}
    for row in ranking.rows:
        cell = column.cell(row.result) if row.is_ranked else _verdict_cells(row.result, "time")[1]
        cells[row.result.contender, row.result.site] = cell
    names = dict.fromkeys(result.contender for result in ranking.results)
    lines = [[Cell(name), *(cells.get((name, site), NOTHING) for site in sites)] for name in names]
    return Grid([column.spec.phrase, *sites], lines)


def tensors(row: ResultRow) -> Grid:
    """Make the table of its tensors' updates against the baseline's, the worst first."""
    check = row.result.check
    limit = check.tolerance if check.by == "updates" else None
    lines = []
    for tensor in sorted(row.tensors, key=lambda tensor: (tensor.role != "trained", -tensor.error))[:MOST_TENSORS]:
        kind = ""
        if limit and tensor.role == "trained":
            kind = "different" if tensor.error > limit else "same"
        lines.append(
            [
                Cell(tensor.name if tensor.name == tensor.paired_with else f"{tensor.name} = {tensor.paired_with}"),
                Cell(tensor.role),
                figure(tensor.size, "{:,}".format),
                figure(tensor.step, str),
                Cell(f"{tensor.error:.1e}", tensor.error, kind),
                Cell(f"{tensor.scale:.4g}×", tensor.scale),
            ]
        )
    return Grid(["tensor", "role", "values", "step", "error", "length"], lines)


def _verdict_cells(result: Result, rank_by: RankBy) -> list[Cell]:
    """Return the check, the verdict and the speed-up."""
    if result.status != "ok":
        return [NOTHING, Cell(result.status, kind=result.status), Cell("")]
    check = "reference" if result.check.cause == "reference" else result.check.status
    check_text = f"{check} quality" if result.check.by == "quality" and check != "reference" else check
    word: str = result.verdict or "not ranked"
    if rank_by == "cost":
        word = COST_WORDS.get(word, word)
    ratio = Cell("")
    if result.speedup:
        text = "" if result.verdict == "baseline" else sentences.format_speedup(result.speedup)
        ratio = Cell(text, result.speedup.value, detail="" if result.speedup.paired else "unpaired")
    return [Cell(check_text, kind=check), Cell(word, kind=result.verdict or "different"), ratio]


def _raised(number: int) -> str:
    return str(number).translate(SUPERSCRIPTS)
