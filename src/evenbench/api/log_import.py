"""Makes an ordinary run of other programs' logs."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evenbench import __version__
from evenbench.analysis.runs import find
from evenbench.api import runs
from evenbench.errors import InputError, SettingError
from evenbench.logparse.figures import Count, LogFacts, given_facts, step_range_of, training_record
from evenbench.logparse.reading import ParsedJob, read_job
from evenbench.logparse.timing import StepRange
from evenbench.records.imported import Imported
from evenbench.records.plan import Comparison, Contender, Manifest, Plan
from evenbench.records.trials import Trial
from evenbench.report.html import pages
from evenbench.store.run_folder import RunFolder, check_is_free
from evenbench.study.schema import Config, Text, validate
from evenbench.study.sites import priced
from evenbench.util.files import slug
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

#: What makes two training logs the same work.
WORK = ("flops_per_sample", "batch_size", "sequence_length")
Place = str | os.PathLike[str]
#: A row: its program, its work, what it ran on, and its figures.
Row = tuple[str, dict[str, Any], dict[str, Any], Imported]


class Flags(LogFacts, Config):
    price: Text | None = None
    nodes: Count | None = None
    join: bool = False


def analyze(
    logs: Place | Sequence[Place], out: Place | None = None, *, progress: Progress | None = None, **flags: Any
) -> runs.Run:
    """Read logs into a run. Each file or folder is one job. The flags are those of `evenbench analyze`."""
    paths, target = list(map(Path, [logs] if isinstance(logs, str | os.PathLike) else logs)), Path(out) if out else None
    try:
        keys = validate(Flags, flags, ())
        given, span = given_facts(keys), step_range_of(keys.steps)
        price = priced(keys.price, ("price",), "--price") if keys.price else None
        if price and price.offer and not keys.nodes:
            raise SettingError(("price",), "is that of one machine. Say how many the job had, with --nodes.")
    except SettingError as error:
        raise InputError(f"--{str(error.path[0]).replace('_', '-')}: {error}" if error.path else str(error)) from None
    if target:
        check_is_free(target)
    plan = Plan(name="analyze", folder=os.getcwd(), comparisons=[], rounds=1)
    now, trials = datetime.now(UTC).isoformat(timespec="milliseconds"), []
    manifest = Manifest(evenbench=__version__, created=now, plan=plan, machine={})
    for job in [paths] if keys.join else [[path] for path in dict.fromkeys(paths)]:
        is_ambiguous = sum(path.name == job[0].name for path in set(paths)) > 1
        site = str(job[0]) if is_ambiguous else job[0].absolute().name
        for tool, params, facts, record in _rows(read_job(job, progress or Progress()), site, given, span):
            plan.comparisons.append(comparison := _comparison(len(plan.comparisons) + 1, site, tool, params))
            manifest.machines[site] = {"logged": _hardware(facts)}
            names: dict[str, Any] = {
                "id": f"{slug(comparison.id)}.{uuid.uuid4().hex[:8]}",
                "comparison": comparison.id,
                "contender": tool,
            }
            trials.append(Trial(**names, kind="full", round=0, seed=0, started=now, imported=record, facts=facts))
        if price:
            plan.prices[site] = price.model_copy(update={"usd_per_hour": price.usd_per_hour * (keys.nodes or 1)})
    folder = RunFolder.create(redactor.redacted(manifest), target)
    for trial in trials:
        folder.add_trial(trial)
    (stored := folder.stored()).complete = True
    run = runs.Run(folder.origin, folder.manifest, find([stored]))
    folder.finish(run.analysis, pages(run.findings, run.path))
    return run


def _rows(content: ParsedJob, name: str, given: dict[str, Any], span: StepRange | None) -> Iterator[Row]:
    for result in content.results:
        method = "Figures are those of its own load generator, by that one's formulas."
        record = Imported(file=name, sha256=content.sha256, reported=result.figures, method=method)
        yield result.tool, result.params, {key: given[key] for key in given.keys() & {"accelerator", "devices"}}, record
    if (log := content.log).framework:
        facts, record = training_record(content, name, given, span)
        yield log.framework, {key: facts.get(key) for key in WORK}, facts, record


def _comparison(number: int, site: str, tool: str, params: dict[str, Any]) -> Comparison:
    family = "training log" if "batch_size" in params else "serving results"
    return Comparison(
        id=f"{number}-{slug(site)}",
        workload=family,
        use=None,
        family=family,
        site=site,
        params=params,
        swept=[key for key in ("rate", "concurrency", "prompts") if key in params],
        workload_keys=list(params),
        contenders=[Contender(name=tool, params=params)],
        shape="imported",
    )


def _hardware(facts: dict[str, Any]) -> str:
    devices, accelerator = facts.get("devices"), facts.get("accelerator")
    if devices:
        return f"{devices:,} × {accelerator or 'an unnamed device'}"
    return accelerator or "unnamed hardware"
