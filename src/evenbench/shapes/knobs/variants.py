"""The knobs that can matter for a script on this machine, singly and then combined."""

from __future__ import annotations

import platform
from typing import Any

from evenbench.analysis.tuning import Standing
from evenbench.records.plan import Contender
from evenbench.shapes.knobs.script import Script

#: A contender's `options`, which `attach/in_pytorch/knobs.py` reads.
Knobs = dict[str, Any]
ALLOCATORS = {
    # glibc then keeps freed memory, so that each step's tensors don't fault their pages in again.
    "malloc": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"},
    "expandable-segments": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
}
#: Loading or page faults can matter from this share of a step.
MATTERS = 0.03
PAGE_FAULT_S = 1e-6
WORKER_COUNTS = (2, 4, 8)
#: Compiling seldom pays back in less training than this, so there it waits for the first combination.
LONG_TRAINING_S = 60.0
#: One trial's estimate of a gain is rough, so a knob is combined with others from this on.
HELPS = 1.02
MOST_COMBINATIONS = 6


def next_knobs(script: Script, step_s: float, steps: int, cores: int, standings: list[Standing]) -> list[Knobs]:
    """Return the untried settings, the most promising first."""
    cheap = _cheap_knobs(script, step_s, cores)
    compiling = _compile_knobs(script, standings)
    combinations = _combinations(standings)
    if step_s * steps >= LONG_TRAINING_S:
        ordered = [*compiling[:1], *cheap, *combinations, *compiling[1:]]
    elif any(len(standing.contender.options) > 1 for standing in standings):
        ordered = [*cheap, *compiling[:1], *combinations, *compiling[1:]]
    else:
        ordered = [*cheap, *combinations, *compiling]
    tried = [standing.contender.options for standing in standings]
    return list({name_of(knobs): knobs for knobs in ordered if knobs not in tried}.values())


def variant_of(baseline: Contender, knobs: Knobs) -> Contender:
    changes = {"name": name_of(knobs), "options": knobs, "env": baseline.env | variables_of(knobs)}
    if "autocast" in knobs or "tf32" in knobs:
        changes["precision"] = "bf16" if "autocast" in knobs else "tf32"
    return baseline.model_copy(update=changes)


def variables_of(knobs: Knobs) -> dict[str, str]:
    return ALLOCATORS.get(knobs.get("allocator", ""), {})


def name_of(knobs: Knobs) -> str:
    return "+".join(_word(knob, value) for knob, value in sorted(knobs.items()))


def _word(knob: str, value: Any) -> str:
    if knob == "autocast":
        return "bf16"
    if knob == "allocator":
        return str(value)
    return knob.replace("_", "-") if value is True or value == "default" else f"{knob}={value}"


def _cheap_knobs(script: Script, step_s: float, cores: int) -> list[Knobs]:
    on_cuda = script.device == "cuda"
    knobs: list[Knobs] = [{"workers": count} for count in _worker_counts(script, step_s, cores)]
    if script.optimizers and (on_cuda or script.version >= (2, 4)):
        knobs.append({"fused": True})
    if (
        script.device == "cpu"
        and platform.libc_ver()[0] == "glibc"
        and script.page_faults * PAGE_FAULT_S >= MATTERS * step_s
    ):
        knobs.append({"allocator": "malloc"})
    if not script.models:  # The others are set where a model is first called.
        return knobs
    if script.lacks_tf32 and script.is_fp32:
        knobs.append({"tf32": True})
    if any(model.is_channels_first for model in script.models):
        knobs.append({"channels_last": True})
    if script.device == "cpu":
        counts = sorted({1, max(1, cores // 2), cores} - {script.threads}, reverse=True)
        knobs += [{"threads": count} for count in counts]
    if script.has_bf16 and script.is_fp32:
        # The loss is outside the model, and stays in float32 if it is given that.
        has_tensors = all(model.returns_tensor for model in script.models)
        knobs.append({"autocast": "with-float-output" if has_tensors else "alone"})
    if on_cuda and not script.benchmarks_cudnn and any(model.has_convolutions for model in script.models):
        knobs.append({"cudnn_benchmark": True})
    if on_cuda and script.version >= (2, 1):
        knobs.append({"allocator": "expandable-segments"})
    return knobs


def _worker_counts(script: Script, step_s: float, cores: int) -> list[int]:
    if not script.loaders:
        return []
    present = max(loader.workers for loader in script.loaders)
    more = (
        [count for count in WORKER_COUNTS if present < count <= cores] if script.loading_s >= MATTERS * step_s else []
    )
    # On a CPU they take the cores from the model, and passing a small batch on may cost more than it saves.
    return [*more[-2:], 0] if present and script.device == "cpu" else more[-2:]


def _compile_knobs(script: Script, standings: list[Standing]) -> list[Knobs]:
    if not script.models or script.is_compiled or script.version < (2, 2):
        return []
    usual = {"compile": "default"}
    tried = next((standing for standing in standings if standing.contender.options == usual), None)
    if not tried:
        return [usual]
    modes = ["reduce-overhead"] if script.device == "cuda" and tried.may_be_recommended else []
    if _helps(tried, standings[0]):  # Otherwise a longer compilation won't pay back either.
        modes.append("max-autotune")
    return [{"compile": mode} for mode in modes]


def _helps(standing: Standing, baseline: Standing) -> bool:
    if not standing.seconds or not baseline.seconds:
        return False
    return standing.may_be_recommended and baseline.seconds / standing.seconds >= HELPS


def _combinations(standings: list[Standing]) -> list[Knobs]:
    """Join all knobs that helped, and then add each to the best so far, since one may spoil the whole."""
    if sum(len(standing.contender.options) > 1 for standing in standings) >= MOST_COMBINATIONS:
        return []
    helpful = sorted((each for each in standings if _helps(each, standings[0])), key=lambda each: each.seconds or 0)
    singles = [each.contender.options for each in helpful if len(each.contender.options) == 1]
    if not singles:
        return []
    together: Knobs = {}
    for knobs in singles:
        together = knobs | together
    best = helpful[0].contender.options
    return [together, *(knobs | best for knobs in singles)]
