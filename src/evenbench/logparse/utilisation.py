"""Tokens, TFLOPS and MFU, from a log's step time and what is known of its job."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from evenbench.errors import InputError
from evenbench.flops.blocks import Stack
from evenbench.flops.rates import device_rates, peak_of
from evenbench.logparse.stated_model import StatedModel
from evenbench.logparse.timing import Timing
from evenbench.records.imported import Imported

#: The log's own rates, and the metrics that they become.
STATED = {"tflops": "reported_tflops_per_device", "mfu": "reported_mfu"}
FLAGS = {"flops_per_sample": "--model or --flops-per-sample"}


def add_rates(record: Imported, timing: Timing, facts: dict[str, Any]) -> None:
    """Add throughput, TFLOPS and MFU to the record, and complete `facts` with what follows from them."""
    _add_stated(record, timing)
    step_s = timing.mean(timing.step_s)
    batch = facts.get("batch_size")
    devices = facts.get("devices")
    # A stated rate of tokens gives away how many a step has.
    tokens = timing.median(timing.table["tokens_per_s"] * timing.step_s) * (devices or math.nan)
    tokens = facts.get("tokens_per_step", tokens)
    if batch and tokens >= batch:
        facts.setdefault("sequence_length", round(tokens / batch))
    length = facts.get("sequence_length")
    architecture, obstacle = _model_to_count(record, facts)
    if length and tokens >= length:
        batch = facts.setdefault("batch_size", round(tokens / length))
    if architecture and length:
        facts.setdefault("flops_per_sample", architecture.flops_per_sample(length))
    if batch:
        record.derived["samples_per_s"] = batch / step_s
    if batch and length:
        tokens = batch * length
    if tokens > 0:
        record.derived["tokens_per_s"] = tokens / step_s

    needed = ["batch_size", "devices", "flops_per_sample"]
    peak = facts.get("peak_tflops") or peak_of(facts)
    if all(map(facts.get, needed)):
        record.derived |= device_rates(facts["flops_per_sample"] * batch / step_s, facts["devices"], peak)
    if "peak_tflops" not in facts:
        needed += ["accelerator", "precision"]
    if "flops_per_sample" not in facts and not length:
        needed.append("sequence_length")
        if architecture:
            needed.remove("flops_per_sample")
    if obstacle:
        record.warnings.append(obstacle)
    elif missing := [FLAGS.get(name) or f"--{name.replace('_', '-')}" for name in needed if not facts.get(name)]:
        record.warnings.append(f"for its MFU, give {', '.join(missing)}.")
    elif peak:
        _explain_mfu(record, facts, peak)
    else:
        record.warnings.append(
            f"no peak is known for {facts['accelerator']} in {facts['precision']}. Give --peak-tflops."
        )


def _model_to_count(record: Imported, facts: dict[str, Any]) -> tuple[Stack | None, str]:
    """Take the user's model and the log's out of `facts`, and return the one that counts, or why none does."""
    named = facts.pop("architecture", None)
    stated = facts.pop("stated_model", StatedModel())
    if "flops_per_sample" in facts:
        return None, ""
    if named and facts.get("devices"):
        stated = stated.held_against(named, facts["devices"])
    if stated.is_other_work or (stated.obstacle and not named):
        flags = "--flops-per-sample" if stated.is_other_work else FLAGS["flops_per_sample"]
        return None, f"its FLOPs can't be counted: {stated.obstacle}. For its MFU, give {flags}."
    length = facts.get("sequence_length")
    if named and stated.stack and length:
        flops = stated.stack.flops_per_sample(length)
        if flops != named.flops_per_sample(length):
            record.warnings.append(f"the model that it describes has {flops:.4g} FLOPs a sample, and --model was used.")
    return named or stated.stack, ""


def _explain_mfu(record: Imported, facts: dict[str, Any], peak: float) -> None:
    basis = (
        f"{facts['flops_per_sample']:.4g} FLOPs a sample, a batch of {facts['batch_size']:,}, {facts['devices']:,} "
        f"devices, and the {facts.get('precision', 'typed')} peak of {peak:,g} TFLOPS"
    )
    mfu = record.derived["mfu"]
    if mfu > 1:
        raise InputError(f"its MFU would be {mfu:.0%}, which can't be. One of these is wrong: {basis}")
    record.method += f" MFU is from {basis}."


def _add_stated(record: Imported, timing: Timing) -> None:
    for column, metric in STATED.items():
        mean = timing.mean(timing.table[column])
        if math.isfinite(mean):
            record.reported[metric] = mean
    losses = timing.table["loss"][np.isfinite(timing.table["loss"])]
    if len(losses):
        record.reported["loss"] = float(losses[-1])
    if stated := record.reported.get(STATED["tflops"]):
        over_time = timing.mean(timing.table["tflops"] * timing.step_s) / timing.mean(timing.step_s)
        if over_time < 0.95 * stated:
            record.warnings.append(
                f"its own rates average {stated:.1f} TFLOPS, and over their whole time {over_time:.1f}."
            )
