"""The table of frameworks against hardware: CPU, one GPU and several."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.records.metrics import METRICS
from evenbench.report.cells import NOTHING, Cell, Column, Grid, cell_or_status
from evenbench.shapes.steps.scaling import software_of

TRAINING = Column(METRICS["train_s"])
SCALING = Column(METRICS["scaling_efficiency"].model_copy(update={"format": ".0%"}))


class DeviceSet(NamedTuple):
    is_gpu: bool
    devices: int

    @property
    def title(self) -> str:
        if self.devices == 1:
            return "GPU" if self.is_gpu else "CPU"
        return f"{self.devices} GPUs" if self.is_gpu else f"{self.devices} CPU devices"


def device_table(ranking: Ranking) -> Grid | None:
    by_software: dict[tuple[str, str], dict[DeviceSet, ResultRow]] = defaultdict(dict)
    for row in ranking.rows:
        contender = row.contender
        if contender and contender.device:
            hardware = DeviceSet(contender.device != "cpu", contender.devices)
            by_software[software_of(contender), row.result.site].setdefault(hardware, row)
    cells = [(hardware, row) for rows in by_software.values() for hardware, row in rows.items()]
    kinds = sorted({hardware for hardware, _ in cells})
    if len(kinds) < 2 or ranking.has_nodes:
        return None
    scaled = sorted({hardware for hardware, row in cells if row.value(SCALING.spec.name)})
    quality = Column(ranking.metric(ranking.quality_metric))

    lines = []
    for rows in by_software.values():
        name = re.sub(r"\[(devices?=\w+(, )?)+\]", "", next(iter(rows.values())).label)
        times = [cell_or_status(TRAINING, rows[kind]) if kind in rows else NOTHING for kind in kinds]
        shares = [SCALING.cell(rows[kind].result) if kind in rows else NOTHING for kind in scaled]
        lines.append([Cell(name), *times, _range_of(quality, rows.values()), *shares])
    titles = [TRAINING.spec.title, *(kind.title for kind in kinds), quality.spec.title]
    titles += [f"scaling to {kind.title}" for kind in scaled]
    return Grid(titles, lines, ["Scaling is the speed-up over one device, per device."] if scaled else [])


def _range_of(column: Column, rows: Iterable[ResultRow]) -> Cell:
    cells = [column.cell(row.result) for row in rows]
    figures = sorted((cell.number, cell.text) for cell in cells if cell.number)
    if not figures:
        return NOTHING
    lowest, lowest_text = figures[0]
    _, highest_text = figures[-1]
    return Cell(lowest_text if lowest_text == highest_text else f"{lowest_text}–{highest_text}", lowest)
