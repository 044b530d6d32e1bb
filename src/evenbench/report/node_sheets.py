"""The long tables of the provider's page: every node, every GPU and every port."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from evenbench.analysis.node_health import health_by_site
from evenbench.analysis.runs import Analysis
from evenbench.records.acceptance import Judgement
from evenbench.records.health import GpuLoad, GpuState, Health
from evenbench.report.acceptance import KINDS, WorkNames, measured_cell, outcome_cell, worst_of
from evenbench.report.cells import NOTHING, Cell, Grid, figure
from evenbench.report.view import Titled

CHANGES = (
    "Where a reading changed during the run, it is given as before → after. A dash means that the machine gave none."
)
SPEEDS = "Each figure is the node's speed over the median node's, with its interval."


@dataclass(frozen=True)
class NodeSheets:
    #: Each node's name and outcome.
    outcomes: list[tuple[str, str]]
    tables: list[Titled]


def node_sheets(analysis: Analysis) -> NodeSheets:
    acceptance = analysis.acceptance
    if not acceptance:
        return NodeSheets([], [])
    names = WorkNames(analysis, acceptance)
    by_node: dict[str, dict[str, list[Judgement]]] = {
        site.name: defaultdict(list) for site in analysis.sites if site.node
    }
    for judgement in acceptance.judgements:
        if judgement.site in by_node:
            by_node[judgement.site]["expectations" if judgement.expected else names.of(judgement)].append(judgement)
    cells = {
        node: {work: worst_of(judged) for work, judged in works.items()} for node, works in by_node.items() if works
    }
    health = [(site, each) for site, of_site in health_by_site(analysis.rows).items() for each in of_site]
    tables = [("Nodes", _nodes(cells)), ("GPUs", _gpus(health)), ("Network ports", _ports(health))]
    return NodeSheets(
        [(node, worst_of(list(works.values())).outcome) for node, works in cells.items()],
        [(title, grid.without_empty_columns()) for title, grid in tables if grid.rows],
    )


def _nodes(judged: dict[str, dict[str, Judgement]]) -> Grid:
    """Give each node a line, those that did not pass first."""
    works = list(dict.fromkeys(work for of_node in judged.values() for work in of_node))
    lines = []
    for node, of_node in judged.items():
        cells = [_cell(of_node[work]) if work in of_node else NOTHING for work in works]
        lines.append([Cell(node), outcome_cell(worst_of(list(of_node.values()))), *cells])
    lines.sort(key=lambda line: ["fail", "unknown", "pass"].index(line[1].text))
    return Grid(["node", "outcome", *works], lines, [SPEEDS])


def _cell(judgement: Judgement) -> Cell:
    if judgement.expected and judgement.outcome != "pass":
        return replace(outcome_cell(judgement), detail=measured_cell(judgement).text)
    if judgement.expected or judgement.value is None:
        return outcome_cell(judgement)
    cell = Cell(
        f"{judgement.value:.2f}×", judgement.value, "" if judgement.outcome == "pass" else KINDS[judgement.outcome]
    )
    if judgement.low is None or judgement.high is None:
        return cell
    return replace(cell, detail=f"{judgement.low:.2f}–{judgement.high:.2f}")


def _gpus(readings: list[tuple[str, Health]]) -> Grid:
    lines = []
    for site, health in readings:
        loads = {load.address: load for load in health.during}
        later = {gpu.address: gpu for gpu in health.after.gpus}
        for number, gpu in enumerate(health.before.gpus):
            after = later.get(gpu.address) or GpuState(address=gpu.address)
            load = loads.get(gpu.address) or GpuLoad(address=gpu.address)
            xids = Cell("none") if health.saw_xids else NOTHING
            if load.xids:
                xids = Cell(", ".join(map(str, load.xids)), kind="warning")
            throttling = ", ".join(f"{cause} {seconds:,.0f} s" for cause, seconds in load.throttled_s.items())
            lines.append(
                [
                    Cell(site),
                    Cell(f"{number}: {gpu.name or 'GPU'}", detail=gpu.address),
                    Cell(gpu.serial) if gpu.serial else NOTHING,
                    _change(gpu.corrected_errors, after.corrected_errors),
                    _change(gpu.uncorrected_errors, after.uncorrected_errors),
                    _change(gpu.remapped_rows, after.remapped_rows),
                    xids,
                    figure(load.hottest_c, "{} °C".format),
                    Cell(throttling or "none") if load.hottest_c else NOTHING,
                    _change(gpu.nvlinks, after.nvlinks),
                    _change(gpu.nvlink_errors, after.nvlink_errors),
                    Cell(f"Gen{load.pcie_generation or '?'}\N{NO-BREAK SPACE}x{load.pcie_lanes}")
                    if load.pcie_lanes
                    else NOTHING,
                    _change(gpu.pcie_replays, after.pcie_replays),
                ]
            )
    titles = ["node", "GPU", "serial", "ECC corrected", "ECC uncorrectable", "remapped rows", "Xids", "hottest"]
    titles += ["longest throttling", "NVLinks up", "NVLink errors", "PCIe under load", "PCIe replays"]
    return Grid(titles, lines, [CHANGES])


def _ports(readings: list[tuple[str, Health]]) -> Grid:
    lines = []
    for site, health in readings:
        later = {port.name: port for port in health.after.ports}
        for port in health.before.ports:
            after = later.get(port.name) or port.model_copy(update={"is_active": False})
            states = dict.fromkeys("active" if reading.is_active else "down" for reading in (port, after))
            lines.append(
                [
                    Cell(site),
                    Cell(port.name),
                    Cell(" → ".join(states), kind="warning" if len(states) > 1 else ""),
                    _change(port.gbit_per_s, after.gbit_per_s),
                    _change(port.drops, after.drops),
                    _change(port.errors, after.errors),
                ]
            )
    return Grid(["node", "port", "state", "Gb/s", "times down", "errors"], lines, [CHANGES])


def _change(before: float | None, after: float | None) -> Cell:
    if before is None and after is None:
        return NOTHING
    texts = ["–" if reading is None else f"{reading:,.12g}" for reading in (before, after)]
    if before == after:
        return Cell(texts[0], before)
    return Cell(" → ".join(texts), before if after is None else after, "warning")
