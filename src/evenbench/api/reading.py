"""Report on stored runs, and compare them. Nothing here executes anything."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from evenbench.analysis.gates.regressions import find_regressions
from evenbench.analysis.gates.row_gates import Thresholds
from evenbench.analysis.runs import Analysis
from evenbench.analysis.sites import site_names
from evenbench.errors import InputError, suggest
from evenbench.prices import price_of
from evenbench.records.changes import Regressions
from evenbench.records.prices import Price
from evenbench.records.results import RankBy
from evenbench.records.stored import StoredRun
from evenbench.shapes import analyse
from evenbench.store.run_folder import RunFolder, UnreadableRunError
from evenbench.store.site_runs import parts_of


def read_runs(
    paths: Sequence[Path], prices: Sequence[str] = (), rank_by: RankBy = "time"
) -> tuple[Analysis, list[InputError]]:
    """Return what can be read of the runs, and the errors of those that can't."""
    runs: list[StoredRun] = []
    errors: list[InputError] = []
    for path in {path.resolve(): path for path in paths}.values():
        try:
            runs += parts_of(RunFolder(path))
        except InputError as error:
            errors.append(error)
    chosen, warnings = _choose_prices(runs, prices)
    analysis = analyse(runs, chosen, rank_by)
    for failure in errors:
        if isinstance(failure, UnreadableRunError) and failure.first_results:
            analysis.add_stored_verdicts(failure.first_results)
            warnings.append(f"{failure} Its verdicts are shown as they were first computed.")
        else:
            warnings.append(str(failure))
    if errors and not analysis.rankings:
        raise errors[0]
    analysis.warnings += warnings
    return analysis, errors


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    threshold: float = Thresholds.time,
    *,
    memory_threshold: float | None = None,
    quality_threshold: float = Thresholds.quality,
    drift: float | None = None,
) -> Regressions:
    """Compare a new run with an old one.

    `regressed` is true only where the data shows a change past a threshold, and `passed` only where it shows none.
    """
    limits = Thresholds(
        threshold, threshold if memory_threshold is None else memory_threshold, quality_threshold, drift
    )
    before = analyse(parts_of(RunFolder(Path(old))))
    after = analyse(parts_of(RunFolder(Path(new))))
    return find_regressions(before, after, limits)


def _choose_prices(runs: list[StoredRun], given: Sequence[str]) -> tuple[dict[str, Price], list[str]]:
    """Return the sites' prices that `--price` gives, and any warnings."""
    names = site_names(runs)
    plans = {run.path: run.manifest.plan for run in runs}
    recorded = {name: plans[path].prices.get(site) for (path, site), name in names.items()}
    wholes = {run.path: run.whole for run in runs}
    chosen: dict[str, Price] = {}
    warnings = []
    for text in sorted(given, key=lambda text: "=" in text):
        target, equals, value = text.rpartition("=")
        try:
            price = price_of(value, "typed in --price")
        except InputError as error:
            raise InputError(f"--price: {error}") from None
        if equals:
            sites = [
                name
                for (path, _), name in names.items()
                if target == name or Path(target).absolute() in (path, wholes[path])
            ]
            if not sites:
                raise InputError(f"--price: no site or run is named {target!r}. {suggest(target, recorded)}")
        elif len({known and known.usd_per_hour for known in recorded.values()}) > 1:
            sites = [name for name, known in recorded.items() if known is None]
            kept = ", ".join(name for name in recorded if name not in sites)
            warnings.append(f"The recorded price stands for {kept}. --price SITE=PRICE replaces one.")
        else:
            sites = list(recorded)
        chosen |= dict.fromkeys(sites, price)
    return chosen, warnings
