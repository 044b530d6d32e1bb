"""What differs between two runs, besides their figures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from evenbench.analysis.rows import ResultRow
from evenbench.records.changes import Change, Repeat
from evenbench.records.results import Result, Results
from evenbench.records.stored import StoredRun
from evenbench.util.files import short_hash

PLAN_KEYS = {"seed", "rounds", "full_rounds", "budget_s", "turns", "margin"}
#: By the kind of change, and then by name.
Facts = dict[str, Mapping[str, Any]]


def what_changed(old: StoredRun, new: StoredRun, pairs: list[tuple[ResultRow, ResultRow]]) -> list[Change]:
    changes = list(_differences(_facts_of_run(old), _facts_of_run(new)))
    for old_row, new_row in pairs:
        changes += _differences(_facts_of_row(old_row), _facts_of_row(new_row), f"{new_row.label}: ")
    return list({change.model_dump_json(): change for change in changes}.values())


def repeats(old: Results, new: Results) -> list[Repeat]:
    """Say of each old verdict whether it held."""
    titles = {summary.id: summary.title for summary in new.comparisons}
    earlier = {(result.comparison, result.contender): result for result in old.results}
    found = []
    for result in new.results:
        if before := earlier.get((result.comparison, result.contender)):
            fields = {
                "comparison": titles[result.comparison],
                "contender": result.contender,
                "outcome": _outcome(_word(before), _word(result)),
                "old": _word(before),
                "new": _word(result),
                "old_speedup": before.speedup,
                "new_speedup": result.speedup,
            }
            found.append(Repeat.model_validate(fields))
    return found


def _word(result: Result) -> str:
    if result.status != "ok":
        return result.status
    return result.verdict or "different"


def _outcome(then: str, now: str) -> str:
    if "unknown" in (then, now) and not {then, now} & {"failed", "different", "baseline"}:
        return "undecided"
    if then == now:
        return "held"
    return "undecided" if then == "skipped" else "changed"


def _facts_of_run(run: StoredRun) -> Facts:
    manifest = run.manifest
    return {
        "machine": manifest.machine,
        "package": {"evenbench": manifest.evenbench},
        "setting": manifest.plan.model_dump(include=PLAN_KEYS),
        "file": {name: digest[:12] for name, digest in manifest.file_hashes.items()},
        "git": manifest.git.model_dump() if manifest.git else {},
        "price": {site: price.usd_per_hour for site, price in manifest.plan.prices.items()},
    }


def _facts_of_row(row: ResultRow) -> Facts:
    assert row.run and row.contender
    installed = row.run.environments.get(row.result.contender)
    settings = row.settings | row.other_settings
    data = settings.pop("data", None) if row.result.workload else None
    return {
        "package": {"python": installed.python_version, **installed.packages} if installed else {},
        "setting": settings | row.contender.model_dump(exclude={"name", "params", "files", "skip"}),
        "data": {"hash": short_hash(data)} if isinstance(data, dict) else {},
    }


def _differences(old: Facts, new: Facts, prefix: str = "") -> Iterator[Change]:
    for kind, before in old.items():
        after = new[kind]
        for key in {**before, **after}:
            if before.get(key) != after.get(key):
                fields = {"kind": kind, "name": prefix + key, "old": before.get(key), "new": after.get(key)}
                yield Change.model_validate(fields)
