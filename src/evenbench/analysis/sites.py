"""Each site of each run: its name among the others, its machine, and what its time cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from evenbench.records.prices import Price
from evenbench.records.results import Site
from evenbench.records.stored import StoredRun
from evenbench.records.trials import Trial


def site_names(runs: Sequence[StoredRun]) -> dict[tuple[Path, str], str]:
    """Name each run's sites apart: by the site, or else with the run's name, or else with its number."""
    places = [
        (run, site)
        for run in runs
        for site in dict.fromkeys(comparison.site for comparison in run.manifest.plan.comparisons)
    ]
    by_site = Counter(site for _, site in places)
    by_site_and_run = Counter((site, run.known_as.name) for run, site in places)
    names = {}
    for number, (run, site) in enumerate(places, 1):
        is_told_by_name = by_site_and_run[site, run.known_as.name] == 1
        run_name = run.known_as.name.removesuffix(".zip") if is_told_by_name else f"run {number}"
        if by_site[site] == 1:
            names[run.path, site] = site
        else:
            names[run.path, site] = run_name if site == "local" else f"{site} ({run_name})"
    return names


def describe_site(run: StoredRun, name_in_run: str, name: str, price: Price | None) -> Site:
    """Describe one site of a run. A `price` replaces the recorded one."""
    manifest = run.manifest
    site = Site(
        name=name,
        run=str(run.path),
        created=manifest.created,
        machine=manifest.machines.get(name_in_run, manifest.machine),
        price=price or manifest.plan.prices.get(name_in_run),
        cluster=run.cluster,
        node=run.node,
    )
    first = next((trial for trial in run.trials if trial.kind != "setup"), None)
    if first and not manifest.machines:  # Logs tell of no launch.
        _add_times(site, run, first)
    site.elapsed_s = run.rented_s or site.elapsed_s
    site.billed_usd = site.price.billed_usd(site.elapsed_s) if site.price and site.elapsed_s else None
    return site


def _add_times(site: Site, run: StoredRun, first: Trial) -> None:
    try:
        waited = datetime.fromisoformat(first.started) - datetime.fromisoformat(run.manifest.created)
        site.launch_s = max(0.0, waited.total_seconds())
    except (TypeError, ValueError):
        site.launch_s = None
    site.elapsed_s = (site.launch_s or 0) + sum(trial.spent_s for trial in run.trials)
    later = [setup for setup in run.setups if setup.comparison != first.comparison]
    site.elapsed_s += sum({setup.comparison: setup.data_s for setup in later}.values())
    site.elapsed_s += sum(setup.install_s or 0 for setup in later if not setup.reused)
    if run.launched and site.launch_s is not None:  # A wait in a queue is part of it, and costs nothing.
        site.launch_s = max(site.launch_s, datetime.fromisoformat(first.started).timestamp() - run.launched)
