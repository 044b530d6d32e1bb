"""What differs between two runs, besides their figures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from evenbench.analysis.merge_runs import settings_of
from evenbench.analysis.rows import ResultRow
from evenbench.records.changes import Change, Repeat
from evenbench.records.results import Result, Results
from evenbench.records.stored import StoredRun
from evenbench.util.files import short_hash

PLAN_KEYS = {"seed", "rounds", "full_rounds", "budget_s", "turns", "margin"}


def what_changed(old: StoredRun, new: StoredRun, pairs: list[tuple[ResultRow, ResultRow]]) -> list[Change]:
    changes = [change for kind, before in _of_run(old).items() for change in _diff(kind, before, _of_run(new)[kind])]
    for old_entry, new_entry in pairs:
        after = _of_entry(new_entry)
        for kind, before in _of_entry(old_entry).items():
            changes += _diff(kind, before, after[kind], f"{new_entry.label}: ")
    return list({change.model_dump_json(): change for change in changes}.values())


def repeats(old: Results, new: Results) -> list[Repeat]:
    """Say of each old verdict whether it held."""
    titles = {summary.id: summary.title for summary in new.comparisons}
    earlier = {(row.comparison, row.contender): row for row in old.results}
    found = []
    for row in new.results:
        if before := earlier.get((row.comparison, row.contender)):
            then, now = _word(before), _word(row)
            open_question = "unknown" in (then, now) and not {then, now} & {"failed", "different", "baseline"}
            fields = {"comparison": titles[row.comparison], "contender": row.contender, "old": then, "new": now}
            outcome = "undecided" if open_question or then == "skipped" != now else "held" if then == now else "changed"
            speedups = {"old_speedup": before.speedup, "new_speedup": row.speedup}
            found.append(Repeat.model_validate(fields | speedups | {"outcome": outcome}))
    return found


def _word(row: Result) -> str:
    return row.status if row.status != "ok" else row.verdict or "different"


def _of_run(run: StoredRun) -> dict[str, Mapping[str, Any]]:
    manifest = run.manifest
    return {
        "machine": manifest.machine,
        "package": {"evenbench": manifest.evenbench},
        "setting": manifest.plan.model_dump(include=PLAN_KEYS),
        "file": {name: digest[:12] for name, digest in manifest.file_hashes.items()},
        "git": manifest.git.model_dump() if manifest.git else {},
        "price": {site: price.usd_per_hour for site, price in manifest.plan.prices.items()},
    }


def _of_entry(entry: ResultRow) -> dict[str, Mapping[str, Any]]:
    assert entry.run and entry.contender
    installed, settings = entry.run.environments.get(entry.row.contender), settings_of(entry)
    data = settings.pop("data", None) if entry.row.workload else None
    return {
        "package": {"python": installed.python_version, **installed.packages} if installed else {},
        "setting": settings | entry.contender.model_dump(exclude={"name", "params", "files", "skip"}),
        "data": {"hash": short_hash(data)} if isinstance(data, dict) else {},
    }


def _diff(kind: str, old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            yield Change.model_validate({"kind": kind, "name": prefix + key, "old": old.get(key), "new": new.get(key)})
