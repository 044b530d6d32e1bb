"""A training log's figures, from what it says and from what the user adds."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from evenbench.errors import InputError, SettingError, suggest
from evenbench.flops.architectures import architecture_of
from evenbench.flops.peaks import accelerator_in, table
from evenbench.logparse.reading import ParsedJob
from evenbench.logparse.timing import StepRange, Timing
from evenbench.logparse.utilisation import add_rates
from evenbench.records.imported import Imported
from evenbench.records.settings import NOT_WORK, marked

Count = Annotated[int, Field(ge=1, le=10**9)]
#: The settings that are no facts themselves: a range to read, and a model that stands for its FLOPs.
INDIRECT = {"steps", "model"}


class LogFacts(BaseModel):
    steps: Annotated[str | None, NOT_WORK] = Field(
        None, description="A range, such as 10:30. By default, all after the warm-up"
    )
    model: str | None = Field(None, min_length=1, description="A built-in name, or a config.json")
    accelerator: Annotated[str | None, NOT_WORK] = Field(None, min_length=1, description="Such as H100")
    devices: Annotated[Count | None, NOT_WORK] = None
    batch_size: Count | None = None
    sequence_length: Count | None = None
    precision: Annotated[Literal["fp32", "tf32", "fp16", "bf16", "fp8", "fp4", "int8"] | None, NOT_WORK] = None
    flops_per_sample: float | None = Field(None, gt=0, lt=1e30)
    peak_tflops: Annotated[float | None, NOT_WORK] = Field(None, gt=0)


def training_record(
    content: ParsedJob, name: str, given: dict[str, Any], step_range: StepRange | None
) -> tuple[dict[str, Any], Imported]:
    """Return what is known of the job, and its figures."""
    log = content.log
    record = Imported(file=name, sha256=content.sha256, reported=log.figures, warnings=log.notes)
    try:
        timing = Timing(log, step_range)
        timing.fill(record)
        batch = timing.mean(timing.table["batch_size"])
        if batch > 0:  # It may have been ramped up.
            log.facts["batch_size"] = round(batch) if batch % 1 == 0 else batch
        facts = log.facts | given
        if "tokens_per_step" in facts and "sequence_length" in facts:
            batch = facts["tokens_per_step"] / facts["sequence_length"]
            facts.setdefault("batch_size", round(batch) if batch % 1 == 0 else batch)
        add_rates(record, timing, facts)
    except InputError as error:
        raise InputError(f"{name}: {error}.") from None
    record.warnings += (
        f"it has {key}={log.facts[key]}, and the flag's {given[key]} was used."
        for key in given
        if log.facts.get(key, given[key]) != given[key]
    )
    return facts, record


def work_in(facts: dict[str, Any]) -> dict[str, Any]:
    """Pick the facts that make two training logs the same work. None stands for one that is not known."""
    left_out = {*marked(LogFacts, NOT_WORK), *INDIRECT}
    return {key: facts.get(key) for key in LogFacts.model_fields if key not in left_out}


def given_facts(keys: LogFacts) -> dict[str, Any]:
    facts = keys.model_dump(exclude_none=True, include=LogFacts.model_fields.keys() - INDIRECT)
    if keys.accelerator:
        known = accelerator_in(keys.accelerator)
        if not known and not keys.peak_tflops:
            advice = suggest(keys.accelerator, map(str.lower, table()))
            raise SettingError(("accelerator",), f"unknown {keys.accelerator!r}. {advice} Or give --peak-tflops.")
        facts["accelerator"] = known or keys.accelerator
    if keys.model:
        try:
            facts["architecture"] = architecture_of(keys.model)
        except InputError as error:
            raise SettingError(("model",), str(error)) from None
    return facts


def step_range_of(text: str | None) -> StepRange | None:
    if text is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,12})?\s*(?::|-|\.\.)\s*(\d{1,12})?\s*", text)
    if not match:
        raise SettingError(("steps",), f"{text!r} is not a range. Write it as 10:30, which includes both.")
    step_range = StepRange(first=int(match[1]) if match[1] else None, last=int(match[2]) if match[2] else None)
    if step_range.last is not None and (step_range.first or 0) > step_range.last:
        raise SettingError(("steps",), f"the range {text} is empty. Put the first step first.")
    return step_range
