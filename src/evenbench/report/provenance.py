"""What the figures were measured on: machines, prices, versions and settings."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from evenbench.analysis.rows import Ranking, ResultRow
from evenbench.analysis.runs import Analysis
from evenbench.envs.catalog import main_packages
from evenbench.records.plan import Contender
from evenbench.records.results import Site
from evenbench.report.cells import Cell, Grid, figure
from evenbench.report.view import Report
from evenbench.util.units import count_of, format_bytes, format_hourly, format_seconds, format_usd

INSTANCE_CAVEAT = "An interval holds for the instance measured, at that time. Another of the same type may differ."


def hardware(site: Site) -> str:
    machine = site.machine
    if not machine:
        return "no trial yet"
    if "logged" in machine:
        return str(machine["logged"])
    gpus = Counter(str(gpu.get("name")) for gpu in machine.get("gpus") or [])
    gpus.update(machine.get("amd_gpus") or [])
    cards = [f"{count} × {name}" for name, count in gpus.items()]
    return ", ".join([str(machine.get("cpu")), count_of(machine.get("cores") or 0, "core"), *cards])


def price_lines(analysis: Analysis) -> list[str]:
    lines = []
    for site in analysis.sites:
        if not (price := site.price):
            continue
        name = f"{site.name} as {price.offer}" if price.offer else site.name
        hourly = format_hourly(price.usd_per_hour)
        text = f"{name}: {hourly} an hour ({price.source}; {price.date}), billed {price.billing.rule}."
        if site.billed_usd is not None:
            text += f" All of this run, {format_seconds(site.elapsed_s)}, comes to {format_usd(site.billed_usd)}."
        lines.append(f"{text} {price.warning or ''}".strip())
    return lines


def commit_lines(analysis: Analysis) -> list[str]:
    lines = []
    for run in analysis.runs:
        git = run.manifest.git
        if git and not run.manifest.plan.sources:  # Those name their own versions.
            changes = f", with changes to {', '.join(git.changed[:5])}" if git.changed else ""
            lines.append(f"{run.path.name}: scripts at commit {git.commit[:12]} of {git.branch}{changes}")
    return lines


def site_table(analysis: Analysis) -> Grid:
    lines = []
    for site in analysis.sites:
        machine = site.machine
        system = "–"
        if "system" in machine:
            system = f"{machine['system']} {machine.get('release')}, {machine.get('architecture')}"
        lines.append(
            [
                Cell(site.name),
                Cell(hardware(site)),
                figure(machine.get("memory_bytes"), format_bytes),
                Cell(system),
                Cell(site.created[:10]),
                figure(site.launch_s, format_seconds),
            ]
        )
    return Grid(["site", "hardware", "memory", "system", "date", "launch to first trial"], lines)


def version_table(report: Report) -> Grid:
    lines = []
    for view in report.views:
        for row in view.ranking.rows:
            if not (contender := row.contender):
                continue
            how, versions = view.origin(row) or (_how_it_runs(contender, view.ranking), _versions(row))
            listed = ", ".join(f"{name} {version}" for name, version in versions.items())
            unlisted = "unknown" if contender.is_endpoint else "the caller's environment"
            lines.append((contender.name, row.result.site, how, listed or unlisted))
    return Grid(["contender", "site", "runs", "versions"], [list(map(Cell, line)) for line in dict.fromkeys(lines)])


def settings_line(params: dict[str, Any]) -> str:
    return _as_typed({key: value for key, value in params.items() if value is not None})


def _how_it_runs(contender: Contender, ranking: Ranking) -> str:
    how = contender.command or contender.url or f"built-in {contender.use}, {contender.precision} on {contender.device}"
    if contender.source:
        how += f", at {contender.source.described}"
    if contender.image:
        how += f", in {contender.image}"
    shared = ranking.comparison.params if ranking.comparison else contender.params
    options = {key: value for key, value in contender.options.items() if value is False or (value and value != "auto")}
    departures = {key: value for key, value in contender.params.items() if value != shared.get(key)}
    return f"{how}, with {_as_typed(options | departures)}" if options or departures else how


def _versions(row: ResultRow) -> dict[str, str]:
    """Return the frameworks of its environment, and those that its process said that it had loaded."""
    versions = {}
    installed = row.run.environments.get(row.result.contender) if row.run else None
    if installed:
        versions["Python"] = installed.python_version
        names = main_packages(row.contender.use if row.contender else None)
        versions |= {name: installed.packages[name] for name in names if name in installed.packages}
    loaded = row.result.facts.get("frameworks")
    if isinstance(loaded, dict):
        versions |= {name: str(version) for name, version in loaded.items() if version}
    return versions


def _as_typed(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items())
