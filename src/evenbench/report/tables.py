"""The tables of a report."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.records.plan import Contender
from evenbench.records.results import RankBy, Result
from evenbench.report import acceptance, devices, sentences, servers, training
from evenbench.report.cells import NOTHING, Cell, Column, Grid, figure, percent
from evenbench.util.units import format_bytes, format_metric, format_rate, format_seconds, format_usd

COST_WORDS = {"faster": "cheaper", "slower": "dearer"}
FRAMEWORKS = (
    "torch",
    "jax",
    "tensorflow",
    "keras",
    "keras-hub",
    "diffusers",
    "peft",
    "flax",
    "optax",
    "numpy",
    "java",
    "conda:caffe",
    "pyspark",
    "transformers",
    "conda:llama.cpp",
    "vllm",
    "sglang",
    "tensorrt-llm",
)
MOST_TENSORS = 24
WORK = ("vocabulary", "tokens", "architecture", "objective", "sample")
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


COLUMNS = (
    Column("step_s", "step", format_seconds),
    Column("tflops_per_device", "TFLOPS/device", format_rate),
    Column("mfu", "of its peak", "{:.1%}".format),
    Column("bus_bytes_per_s", "bus bandwidth", lambda rate: f"{format_bytes(rate)}/s"),
    Column("largest_batch_size", "largest batch", "{:,.0f}".format),
    Column("startup_s", "start-up", format_seconds),
    Column("compile_s", "compile", format_seconds, optional=True),
    Column("wall_s", "wall", format_seconds, optional=True),
    Column("cpu_s", "CPU", format_seconds, optional=True),
    Column("peak_memory_bytes", "peak memory", format_bytes),
    Column("peak_gpu_memory_bytes", "GPU memory", format_bytes),
    Column("energy_j", "energy", lambda joules: f"{joules:,.0f} J", optional=True),
    Column("accuracy", "accuracy", percent),
    Column("explained_variance", "variance explained", percent),
    Column("time_to_quality_s", "to target", format_seconds, optional=True),
)
RATES = (Column("samples_per_s", "samples/s", format_rate), Column("tokens_per_s", "tokens/s", format_rate))
PHASES = [Column(f"{name}_s", name, format_seconds) for name in ("loading", "broadcast", "compute", "aggregation")]
COST_COLUMNS = (
    Column("cost_usd", "one full trial", format_usd),
    Column("cost_per_million_samples_usd", "per M samples", format_usd),
    Column("cost_per_million_tokens_usd", "per M tokens", format_usd),
    Column("cost_per_billion_tokens_usd", "per B tokens", format_usd),
    Column("cost_per_million_output_tokens_usd", "per M output tokens", format_usd),
    Column("cost_to_quality_usd", "to target", format_usd),
    Column("billed_cost_usd", "billed with set-up", format_usd),
)


def filled(columns: Sequence[Column], section: ComparisonResult) -> list[Column]:
    return [column for column in columns if any(column.cell(row) is not NOTHING for row in section.rows)]


def result_columns(section: ComparisonResult) -> list[Column]:
    if special := training.columns_of(section) or (section.has_servers and servers.COLUMNS):
        return filled(special, section)
    is_telling = any(row.primary_metric == "samples_per_s" for row in section.rows)
    is_telling |= bool(section.comparison and section.comparison.shows_rate)
    rate = filled(RATES, section)[-1:] if is_telling else []
    return filled([COLUMNS[0], *rate, *COLUMNS[1:]], section)


def results(section: ComparisonResult, rank_by: RankBy, columns: Sequence[Column], verdicts: bool = True) -> Grid:
    is_lone = len(section.entries) == 1 and bool(section.ranked or section.has_servers)
    # A lone server or log has no verdict, and the rows of a split table have their footnotes once.
    has_notes, verdicts = verdicts, verdicts and not (is_lone and (section.has_servers or training.columns_of(section)))
    titles = ["same work", "verdict", "work per dollar" if rank_by == "cost" else "speed-up"] if verdicts else []
    rows = [
        [Cell(entry.label), *(_verdict(entry.row, rank_by) if verdicts else ()), *(c.cell(entry.row) for c in columns)]
        for entry in section.entries
    ]
    footnotes: dict[str, list[str]] = {}
    for entry, cells in zip(section.entries, rows, strict=True):
        if has_notes and cells[1:] and (note := "; ".join(entry.row.notes)):
            footnotes.setdefault(note, []).append(entry.label)
            cells[1] = replace(cells[1], text=f"{cells[1].text} {_raised(list(footnotes).index(note) + 1)}")
    notes = [f"{_raised(n)} {', '.join(names)} {note}." for n, (note, names) in enumerate(footnotes.items(), 1)]
    return Grid(["contender", *titles, *(column.title for column in columns)], rows, notes)


def scores(section: ComparisonResult) -> Grid | None:
    """The grader's further scores."""
    graded = [entry for entry in section.entries if entry.row.status == "ok"]
    names = list(dict.fromkeys(name for e in graded for t in e.full[:1] for g in t.grades[-1:] for name in g.figures))
    if not names:
        return None
    columns, coverages = [], []
    for name in [section.quality_metric, *names]:
        subject, _, kind = name.rpartition("_")
        if kind == "coverage":
            shares = sorted({f"{value:.1%}" for entry in graded if (value := entry.value(name)) is not None})
            coverages.append(f"{subject} {' or '.join(shares)}")
        elif kind == "spearman":
            columns.append(Column(name, f"{subject} ρ", "{:.3f}".format))
        else:
            columns.append(Column(name, subject or kind, percent))
    rows = [[Cell(entry.label), *(column.cell(entry.row) for column in columns)] for entry in graded]
    footnotes = [f"Coverage of the questions: {', '.join(coverages)}."] if coverages else []
    return Grid(["quality", *(column.title for column in columns)], rows, footnotes)


def details(section: ComparisonResult) -> list[tuple[str, Grid]]:
    """Further tables, with their titles."""
    return [*training.details(section), *devices.details(section), *phases(section), *acceptance.ranks(section)]


def phases(section: ComparisonResult) -> Iterator[tuple[str, Grid]]:
    if columns := filled(PHASES, section):
        rows = [[Cell(entry.label), *(column.cell(entry.row) for column in columns)] for entry in section.ranked]
        yield "The parts of a step", Grid(["a step's", *(column.title for column in columns)], rows)


def work(section: ComparisonResult) -> Grid | None:
    """What each whole job really did."""
    entries = [entry for entry in section.entries if entry.row.work]
    keys = [key for key in WORK if any(key in entry.row.work for entry in entries)]

    def cell(value: object) -> Cell:
        return Cell(f"{value:,}", value) if isinstance(value, int | float) else Cell(str(value)) if value else NOTHING

    rows = [[Cell(entry.label), *(cell(entry.row.work.get(key)) for key in keys)] for entry in entries]
    return Grid(["work done", *keys], rows) if keys else None


def costs(section: ComparisonResult) -> Grid | None:
    entries = [entry for entry in section.entries if entry.row.status == "ok"]
    if not any(entry.price for entry in entries):
        return None
    columns, rows = filled(COST_COLUMNS, section), []
    if any("billion" in column.metric for column in columns):
        columns = [column for column in columns if "million" not in column.metric]
    for entry in entries:
        price = entry.price
        hourly = Cell(f"${price.usd_per_hour:g}", price.usd_per_hour) if price else Cell("no price", kind="warning")
        rows.append([Cell(entry.label), hourly, *(column.cell(entry.row) if price else NOTHING for column in columns)])
    return Grid(["cost", "an hour", *(column.title for column in columns)], rows)


def ease(section: ComparisonResult) -> Grid | None:
    rows = []
    for entry in section.entries:
        if setup := entry.row.setup:
            install = figure(setup.install_s, format_seconds)
            if setup.downloads:
                install = Cell(
                    f"{install.text}, {setup.downloads}", install.number, detail="built earlier" * setup.reused
                )
            needs = NOTHING if setup.prerequisites is None else Cell(", ".join(setup.prerequisites) or "nothing")
            sizes = figure(setup.disk_bytes, format_bytes), figure(setup.packages, "{:,}".format)
            first = Column("first_step_s", "", format_seconds).cell(entry.row)
            rows.append([Cell(entry.label), install, *sizes, needs, first, figure(setup.code_lines, "{:,}".format)])
    first_title = "to first reply" if section.has_servers else "to first step"
    titles = ["ease of use", "install", "disk", "packages", "needs", first_title, "lines of code"]
    kept = [index for index in range(len(titles)) if any(row[index] is not NOTHING for row in rows)]
    return (
        Grid([titles[index] for index in kept], [[row[index] for index in kept] for row in rows]) if kept[1:] else None
    )


def matrix(section: ComparisonResult) -> Grid | None:
    """Contender × site, on the primary metric."""
    sites = list(dict.fromkeys(row.site for row in section.rows))
    metric = next((entry.row.primary_metric for entry in section.ranked), None)
    if len(sites) < 2 or not metric or section.has_nodes:
        return None
    column = Column(metric, "", format_usd if metric.endswith("usd") else partial(format_metric, metric))
    cells = {
        (entry.row.contender, entry.row.site): column.cell(entry.row)
        if entry.is_ranked
        else _verdict(entry.row, "time")[1]
        for entry in section.entries
    }
    names = dict.fromkeys(row.contender for row in section.rows)
    corner = ("cost" if metric.endswith("usd") else "time") + f" {sentences.span_of(metric)}"
    corner = sentences.SERVER_METRICS.get(metric, corner)
    return Grid(
        [corner, *sites], [[Cell(name), *(cells.get((name, site), NOTHING) for site in sites)] for name in names]
    )


def tensors(entry: ResultRow) -> Grid:
    """Its tensors' updates against the baseline's, the worst first."""
    limit, rows = entry.row.check.tolerance if entry.row.check.by == "updates" else None, []
    for one in sorted(entry.tensors, key=lambda one: (one.role != "trained", -one.error))[:MOST_TENSORS]:
        kind = "" if one.role != "trained" or not limit else "different" if one.error > limit else "same"
        name = one.name if one.name == one.paired_with else f"{one.name} = {one.paired_with}"
        error, scale = Cell(f"{one.error:.1e}", one.error, kind), Cell(f"{one.scale:.4g}×", one.scale)
        rows.append([Cell(name), Cell(one.role), figure(one.size, "{:,}".format), figure(one.step, str), error, scale])
    return Grid(["tensor", "role", "values", "step", "error", "length"], rows)


def sites(findings: Analysis) -> Grid:
    rows = []
    for site in findings.sites:
        system = f"{site.machine.get('system')} {site.machine.get('release')}, {site.machine.get('architecture')}"
        system = system if "system" in site.machine else "–"
        memory, launch = figure(site.machine.get("memory_bytes"), format_bytes), figure(site.launch_s, format_seconds)
        rows.append(
            [Cell(site.name), Cell(sentences.hardware(site)), memory, Cell(system), Cell(site.created[:10]), launch]
        )
    return Grid(["site", "hardware", "memory", "system", "date", "launch to first trial"], rows)


def versions(findings: Analysis) -> Grid:
    rows = {}
    entries = [(section, entry) for section in findings.sections for entry in section.entries]
    for section, entry in entries:
        if entry.run and (one := entry.contender):
            installed = entry.run.environments.get(one.name)
            found = {"Python": installed.python_version} if installed else {}
            found |= {name: installed.packages[name] for name in FRAMEWORKS if installed and name in installed.packages}
            said = entry.row.facts.get("frameworks")
            found |= {name: str(version) for name, version in said.items() if version} if isinstance(said, dict) else {}
            how = one.command or one.url or f"built-in {one.use}, {one.precision} on {one.device}"
            how += f", in {one.image}" if one.image else ""
            how += f", with {own}" if (own := _own_settings(one, section)) else ""
            if record := training.imported_of(entry):
                how, found = f"read from {record.file}", {"SHA-256": record.sha256[:12]}
            unlisted = "unknown" if one.is_endpoint else "the caller's environment"
            cells = one.name, entry.row.site, how, ", ".join(map(" ".join, found.items())) or unlisted
            rows[cells] = list(map(Cell, cells))
    return Grid(["contender", "site", "runs", "versions"], list(rows.values()))


def settings(section: ComparisonResult) -> str:
    params = section.comparison.params if section.comparison else {}
    return _as_typed({key: value for key, value in params.items() if value is not None})


def _own_settings(contender: Contender, section: ComparisonResult) -> str:
    """Its options that are set, such as a quantisation, and where it departs from the workload."""
    shared = section.comparison.params if section.comparison else contender.params
    own = {key: value for key, value in contender.options.items() if value is False or (value and value != "auto")}
    return _as_typed(own | {key: value for key, value in contender.params.items() if value != shared.get(key)})


def _as_typed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())


def _verdict(row: Result, rank_by: RankBy) -> list[Cell]:
    if row.status != "ok":
        return [NOTHING, Cell(row.status, kind=row.status), Cell("")]
    check = "reference" if row.check.cause == "reference" else row.check.status
    by = " quality" if row.check.by == "quality" and check != "reference" else ""
    word = COST_WORDS.get(row.verdict or "", row.verdict) if rank_by == "cost" else row.verdict
    ratio = Cell("")
    if row.speedup:
        text = "" if row.verdict == "baseline" else sentences.format_speedup(row.speedup)
        ratio = Cell(text, row.speedup.value, detail="" if row.speedup.paired else "unpaired")
    return [Cell(check + by, kind=check), Cell(word or "not ranked", kind=row.verdict or "different"), ratio]


def _raised(number: int) -> str:
    return str(number).translate(SUPERSCRIPTS)
