"""Make an ordinary run of other programs' logs."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from evenbench import __version__
from evenbench.api.runs import Run
from evenbench.errors import InputError, SettingError
from evenbench.logparse.figures import Count, LogFacts, given_facts, step_range_of, training_record, work_in
from evenbench.logparse.reading import ParsedJob, read_job
from evenbench.logparse.timing import StepRange
from evenbench.pipeline.local_run import finish
from evenbench.records.imported import Imported
from evenbench.records.plan import Comparison, Contender, Manifest, Plan
from evenbench.records.prices import Price
from evenbench.records.trials import Trial
from evenbench.store.run_folder import RunFolder, check_is_free
from evenbench.study.schema import Config, Text, validate
from evenbench.study.sites import priced
from evenbench.util.files import slug
from evenbench.util.progress import Progress
from evenbench.util.redaction import redactor

Place = str | os.PathLike[str]


class LoggedJob(NamedTuple):
    program: str
    work: dict[str, Any]
    #: What it ran on, and whatever else its log says.
    facts: dict[str, Any]
    figures: Imported


class Flags(LogFacts, Config):
    price: Text | None = None
    nodes: Count | None = None
    join: bool = False


def analyze(
    logs: Place | Sequence[Place], out: Place | None = None, *, progress: Progress | None = None, **flags: Any
) -> Run:
    """Read logs into a run. Each file or folder is one job. The flags are those of `evenbench analyze`."""
    paths = [Path(logs)] if isinstance(logs, str | os.PathLike) else list(dict.fromkeys(map(Path, logs)))
    target = Path(out) if out else None
    try:
        options = validate(Flags, flags, ())
        given = given_facts(options)
        steps = step_range_of(options.steps)
        price = _price_of_all_nodes(options)
    except SettingError as error:
        raise InputError(f"--{str(error.path[0]).replace('_', '-')}: {error}" if error.path else str(error)) from None
    if target:
        check_is_free(target)

    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    plan = Plan(name="analyze", folder=os.getcwd(), comparisons=[], rounds=1)
    manifest = Manifest(evenbench=__version__, created=now, plan=plan, machine={})
    trials = []
    groups = [paths] if options.join else [[path] for path in paths]
    for files in groups:
        is_ambiguous = sum(path.name == files[0].name for path in paths) > 1
        site = str(files[0]) if is_ambiguous else files[0].absolute().name
        for job in _jobs(read_job(files, progress or Progress()), site, given, steps):
            comparison = _comparison(len(plan.comparisons) + 1, site, job.program, job.work)
            plan.comparisons.append(comparison)
            manifest.machines[site] = {"logged": _hardware(job.facts)}
            trials.append(_trial(comparison, job, now))
        if price:
            plan.prices[site] = price

    folder = RunFolder.create(redactor.redacted(manifest), target)
    for trial in trials:
        folder.add_trial(trial)
    return Run(folder.origin, folder.manifest, finish(folder))


def _price_of_all_nodes(options: Flags) -> Price | None:
    if not options.price:
        return None
    price = priced(options.price, ("price",), "--price")
    if price.offer and not options.nodes:
        raise SettingError(("price",), "is that of one machine. Say how many the job had, with --nodes.")
    return price.model_copy(update={"usd_per_hour": price.usd_per_hour * (options.nodes or 1)})


def _jobs(content: ParsedJob, name: str, given: dict[str, Any], steps: StepRange | None) -> Iterator[LoggedJob]:
    hardware = {key: given[key] for key in given.keys() & {"accelerator", "devices"}}
    for result in content.results:
        method = "Figures are those of its own load generator, by that one's formulas."
        figures = Imported(file=name, sha256=content.sha256, reported=result.figures, method=method)
        yield LoggedJob(result.tool, result.params, hardware, figures)
    if content.log.framework:
        facts, figures = training_record(content, name, given, steps)
        yield LoggedJob(content.log.framework, work_in(facts), facts, figures)


def _trial(comparison: Comparison, job: LoggedJob, now: str) -> Trial:
    return Trial(
        id=f"{slug(comparison.id)}.{uuid.uuid4().hex[:8]}",
        comparison=comparison.id,
        contender=job.program,
        kind="full",
        round=0,
        seed=0,
        started=now,
        imported=job.figures,
        facts=job.facts,
    )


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
        not_work=[],
        contenders=[Contender(name=tool, params=params)],
        shape="imported",
    )


def _hardware(facts: dict[str, Any]) -> str:
    devices = facts.get("devices")
    accelerator = facts.get("accelerator")
    if devices:
        return f"{devices:,} × {accelerator or 'an unnamed device'}"
    return accelerator or "unnamed hardware"
