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
from evenbench.report.servers import name_of_load

Flat = dict[str, Any]
NAMES = ("run", "comparison", "workload", "site", "contender")
SAMPLE_FIELDS = (*NAMES, "trial", "kind", "round", "mode", "metric", "part", "step", "steps", "at_s", "value")
FORMULA_STARTS = tuple("=+-@")


def summaries(findings: Analysis) -> list[Flat]:
    """One record per row of the results."""
    records = []
    for entry in (entry for section in findings.sections for entry in section.entries):
        row, price = entry.row, entry.price
        record = _names(entry) | row.model_dump(include={"status", "reason", "rounds", "mode", "primary_metric"})
        record |= {"check": row.check.status, "check_by": row.check.by, "check_error": row.check.error}
        record |= {"verdict": row.verdict, "baseline": row.baseline and row.baseline.contender}
        record |= _prefixed("speedup", row.speedup.model_dump() if row.speedup else {})
        record |= {"target": row.target, "reached_target": row.reached_target}
        record |= _prefixed("price", price.model_dump(include={"usd_per_hour", "source", "date"}) if price else {})
        record |= _prefixed("param", row.params) | _prefixed("work", row.work) | {"notes": "; ".join(row.notes) or None}
        for name, metric in row.metrics.items():
            record = record | _prefixed(name, metric.model_dump(exclude={"sd"})) | record
        records.append(record | _prefixed("setup", row.setup.model_dump(exclude=set(record)) if row.setup else {}))
    return records


def samples(findings: Analysis) -> Iterator[Flat]:
    """One record per measurement."""
    blank = dict.fromkeys(SAMPLE_FIELDS)
    for entry in (entry for section in findings.sections for entry in section.entries):
        for trial in entry.trials:
            if not trial.failure:
                own = {"trial": trial.id, "kind": trial.kind, "round": trial.round, "mode": trial.mode}
                known = blank | _names(entry) | own
                yield from (known | one for one in _measurements(trial) if one["value"] is not None)


def as_csv(records: list[Flat]) -> str:
    fields = list(dict.fromkeys(key for record in records for key in record)) or list(SAMPLE_FIELDS)
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_as_cell, fields))
    writer.writerows([_as_cell(record.get(field)) for field in fields] for record in records)
    return text.getvalue()


def _names(entry: ResultRow) -> Flat:
    return {field: getattr(entry.row, field) for field in NAMES}


def _measurements(trial: Trial) -> Iterator[Flat]:
    loop = trial.loop
    whole = {"wall_s": trial.wall_s, "startup_s": loop and loop.startup_s, "other_load": trial.other_load}
    whole |= {"probe_s": trial.probe_s, **trial.usage.model_dump(exclude={"memory_timeline"})}
    yield from ({"metric": name, "value": value} for name, value in whole.items())
    yield from ({"metric": name, "part": "reported", "value": value} for name, value in trial.reported.items())
    for part, legs in {"warm_up": loop.warm_up, "stretch": loop.stretches, "turn": loop.turns}.items() if loop else ():
        for leg in legs:
            yield {"metric": "step_s", "part": part, "step": leg.end_step, "steps": leg.steps, "value": leg.step_s}
    for grade in trial.grades:
        yield {"metric": "quality", "step": grade.step, "at_s": grade.train_s, "value": grade.quality}
        yield from ({"metric": name, "at_s": grade.train_s, "value": value} for name, value in grade.figures.items())
    for load in trial.service.loads if trial.service else ():
        own = {"part": name_of_load(load)}
        yield from ({"metric": name, "value": value} | own for name, value in load.figures.items())
        for request in load.samples:
            figures = request.model_dump(exclude={"at_s", "failure"}) | {"failed": request.failure and 1}
            yield from ({"metric": name, "at_s": request.at_s, "value": value} | own for name, value in figures.items())
    yield from ({"metric": "memory_bytes", "at_s": at_s, "value": size} for at_s, size in trial.usage.memory_timeline)


def _prefixed(prefix: str, fields: Flat) -> Flat:
    return {prefix if key == "value" and prefix != "param" else f"{prefix}_{key}": item for key, item in fields.items()}


def _as_cell(value: Any) -> Any:
    """A spreadsheet takes text that starts like a formula as one, unless an apostrophe comes first."""
    value = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    is_risky = isinstance(value, str) and (value.lstrip().startswith(FORMULA_STARTS) or value.startswith(("\t", "\r")))
    return f"'{value}" if is_risky else value
