"""Results and raw samples as flat records, for CSV and pandas."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

from evenbench.analysis.rows import ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.records.trials import Trial
from evenbench.report.view import Flat, Report, View

NAMES = ("run", "comparison", "workload", "site", "contender")
SAMPLE_FIELDS = (*NAMES, "trial", "kind", "round", "mode", "metric", "part", "step", "steps", "at_s", "value")
FORMULA_STARTS = tuple("=+-@")


def summaries(analysis: Analysis) -> list[Flat]:
    """Return one record per row of the results."""
    return [_summary(row) for row in analysis.rows]


def samples(report: Report) -> Iterator[Flat]:
    """Yield one record per measurement."""
    for view in report.views:
        for row in view.ranking.rows:
            for trial in row.trials:
                if not trial.failure:
                    yield from _samples_of_trial(view, row, trial)


def as_csv(records: list[Flat]) -> str:
    fields = list(dict.fromkeys(key for record in records for key in record)) or list(SAMPLE_FIELDS)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_as_cell, fields))
    writer.writerows([_as_cell(record.get(field)) for field in fields] for record in records)
    return text.getvalue()


def _names(row: ResultRow) -> Flat:
    return {field: getattr(row.result, field) for field in NAMES}


def _summary(row: ResultRow) -> Flat:
    result = row.result
    record = _names(row) | result.model_dump(include={"status", "reason", "rounds", "mode", "primary_metric"})
    record |= result.model_dump(include={"turns", "disturbed_turns", "last_timed_step", "saw_end"})
    record |= {"check": result.check.status, "check_by": result.check.by, "check_error": result.check.error}
    record |= {"verdict": result.verdict, "baseline": result.baseline and result.baseline.contender}
    if result.speedup:
        record |= _prefixed("speedup", result.speedup.model_dump())
    record |= {"target": result.target, "reached_target": result.reached_target}
    if row.price:
        record |= _prefixed("price", row.price.model_dump(include={"usd_per_hour", "source", "date"}))
    record |= _prefixed("param", result.params) | _prefixed("work", result.work)
    record["notes"] = "; ".join(result.notes) or None
    for name, metric in result.metrics.items():
        for key, value in _prefixed(name, metric.model_dump(exclude={"sd"})).items():
            record.setdefault(key, value)  # A script may report a figure named `status`.
    if result.setup:
        record |= _prefixed("setup", result.setup.model_dump(exclude=set(record)))
    return record


def _samples_of_trial(view: View, row: ResultRow, trial: Trial) -> Iterator[Flat]:
    shared = dict.fromkeys(SAMPLE_FIELDS) | _names(row)
    shared |= {"trial": trial.id, "kind": trial.kind, "round": trial.round, "mode": trial.mode}
    for measurement in _measurements(view, trial):
        if measurement["value"] is not None:
            yield shared | measurement


def _measurements(view: View, trial: Trial) -> Iterator[Flat]:
    loop = trial.loop
    whole = {"wall_s": trial.wall_s, "startup_s": loop and loop.startup_s, "other_load": trial.other_load}
    whole |= {"probe_s": trial.probe_s, **trial.usage.model_dump(exclude={"memory_timeline"})}
    for name, value in whole.items():
        yield {"metric": name, "value": value}
    for name, value in trial.reported.items():
        yield {"metric": name, "part": "reported", "value": value}
    legs_by_part = {"warm_up": loop.warm_up, "stretch": loop.stretches, "turn": loop.turns} if loop else {}
    for part, legs in legs_by_part.items():
        for leg in legs:
            name = "disturbed" if leg.is_disturbed else part
            yield {"metric": "step_s", "part": name, "step": leg.end_step, "steps": leg.steps, "value": leg.step_s}
    for grade in trial.grades:
        yield {"metric": "quality", "step": grade.step, "at_s": grade.train_s, "value": grade.quality}
        for name, value in grade.figures.items():
            yield {"metric": name, "at_s": grade.train_s, "value": value}
    yield from view.samples(trial)
    for at_s, size in trial.usage.memory_timeline:
        yield {"metric": "memory_bytes", "at_s": at_s, "value": size}


def _prefixed(prefix: str, fields: Flat) -> Flat:
    return {prefix if key == "value" and prefix != "param" else f"{prefix}_{key}": item for key, item in fields.items()}


def _as_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    value = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    is_risky = isinstance(value, str) and (value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_risky else value
