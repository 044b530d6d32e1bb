"""Frameworks against hardware: CPU, one GPU and several."""

from __future__ import annotations

import re
from collections.abc import Iterator

from evenbench.analysis.rows import ComparisonResult, ResultRow
from evenbench.analysis.scaling import software_of
from evenbench.report.cells import NOTHING, Cell, Column, Grid, percent
from evenbench.util.units import format_seconds

TRAINING, SCALING = Column("train_s", "", format_seconds), Column("scaling_efficiency", "", "{:.0%}".format)


def details(section: ComparisonResult) -> Iterator[tuple[str, Grid]]:
    if not section.comparison or section.comparison.shape != "stepped" or section.has_nodes:
        return
    table: dict[tuple[str, str], dict[tuple[bool, int], ResultRow]] = {}
    for entry in section.entries:
        if (one := entry.contender) and one.device:
            table.setdefault((software_of(one), entry.row.site), {}).setdefault(
                (one.device != "cpu", one.devices), entry
            )
    kinds = sorted({kind for own in table.values() for kind in own})
    if len(kinds) < 2:
        return
    several = [kind for kind in kinds if any(kind in own and own[kind].value(SCALING.metric) for own in table.values())]
    quality, rows = Column(section.quality_metric, section.quality_metric.replace("_", " "), percent), []
    for own in table.values():
        scores = sorted(filter(lambda cell: cell.number, (quality.cell(e.row) for e in own.values())), key=_number)
        spread = Cell("–".join(dict.fromkeys(cell.text for cell in scores[:1] + scores[-1:])), _number(*scores[:1]))
        name = Cell(re.sub(r"\[(devices?=\w+(, )?)+\]", "", next(iter(own.values())).label))
        times = (_time(own[kind]) if kind in own else NOTHING for kind in kinds)
        shares = (SCALING.cell(own[kind].row) if kind in own else NOTHING for kind in several)
        rows.append([name, *times, spread if scores else NOTHING, *shares])
    titles = ["training time", *map(_title, kinds), quality.title, *(f"scaling to {_title(kind)}" for kind in several)]
    yield "Devices", Grid(titles, rows, ["Scaling is the speed-up over one device, per device."] * bool(several))


def _number(cell: Cell = NOTHING) -> float:
    return cell.number or 0


def _time(entry: ResultRow) -> Cell:
    word = "different" if entry.row.status == "ok" else entry.row.status
    return TRAINING.cell(entry.row) if entry.is_ranked else Cell(word, kind=word)


def _title(kind: tuple[bool, int]) -> str:
    is_gpu, count = kind
    return ("GPU" if is_gpu else "CPU") if count == 1 else f"{count} {'GPUs' if is_gpu else 'CPU devices'}"
