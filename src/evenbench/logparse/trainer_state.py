"""The Hugging Face Trainer's trainer_state.json.

Its history goes back to the first step, while its `train_runtime` and `train_loss` are those of the last start alone.
"""

from __future__ import annotations

import math
from typing import Any

from evenbench.errors import InputError
from evenbench.logparse.steps import Log

Entry = dict[str, Any]
#: The Trainer rounds the losses and rates that it logs.
LOSS_ROUNDING = 1e-4
RATE_ROUNDING = 5e-4
#: By what share the steps after the last logged loss may differ from it.
UNLOGGED_LOSS_SHARE = 0.5


def read_state(state: dict[str, Any]) -> Log:
    log = Log(framework="transformers", has_dates=False)
    history: list[Entry] = state["log_history"]
    losses = [entry for entry in history if "loss" in entry]
    if losses and math.isfinite(losses[-1]["loss"]):
        log.figures["loss"] = float(losses[-1]["loss"])
    ends = [index for index, entry in enumerate(history) if "train_runtime" in entry and "loss" not in entry]
    if ends and history[ends[-1]]["train_runtime"] > 0:
        log.figures["wall_s"] = float(history[ends[-1]]["train_runtime"])
    if ends and sum("train_runtime" in entry for entry in losses) < 2:
        _read_whole_run(history[: ends[-1]], history[ends[-1]], log)
    else:
        _read_lines(history, state.get("save_steps"), log)
    return log


def _read_lines(history: list[Entry], save_steps: int | None, log: Log) -> None:
    """Read a history whose losses have the time so far, as they do if the Trainer counts tokens."""
    log.times_include_pauses = True
    last_step = 0
    last_clock = 0.0
    for entry in history:
        if seconds := _evaluation_s(entry):
            log.figures["evaluation_s"] = log.figures.get("evaluation_s", 0) + seconds
            log.pause(seconds)
        elif "loss" in entry:
            step = int(entry["step"])
            clock = float(entry.get("train_runtime", math.nan))
            if clock < last_clock:
                log.expect_restart()
            # The state has `save_steps` even if nothing is saved.
            if save_steps and (step - 1) // save_steps > (last_step - 1) // save_steps:
                log.pause(0)
            log.add(step, None, clock)
            last_step = step
            last_clock = clock


def _read_whole_run(history: list[Entry], summary: Entry, log: Log) -> None:
    last = int(summary["step"])
    for first in _possible_starts(history, summary):
        # An evaluation at step 0 is part of the run. One at a checkpoint's step came before the checkpoint.
        evaluation_s = sum(_evaluation_s(entry) for entry in history if not first or entry["step"] > first)
        if evaluation_s < summary["train_runtime"]:
            break
    else:
        raise InputError(
            "its `train_runtime` is not that of all its steps, as after a resume, and it does not tell how many ran in "
            "that time. Give the job's console log or its TensorBoard events"
        )
    log.warm_up = 0
    log.add(last, None, stated_s=(summary["train_runtime"] - evaluation_s) / (last - first), covers=last - first)
    if evaluation_s:
        log.figures["evaluation_s"] = evaluation_s
    log.notes.append("it has only the whole run's time, less evaluations, which takes in its warm-up and saves.")
    if first:
        log.notes.append(f"it was resumed after step {first:,}, and its times are those from there on.")


def _possible_starts(history: list[Entry], summary: Entry) -> list[int]:
    """Return the steps after which the last start may have come: 0, a checkpoint's if just one fits, or both."""
    last = int(summary["step"])
    runtime = summary["train_runtime"]
    # Newer versions state the rate of the steps that ran, and older ones that of all steps.
    steps = summary.get("train_steps_per_second", math.inf) * runtime
    doubt = RATE_ROUNDING * runtime + 0.5
    was_resumed = steps + doubt < last
    if was_resumed and doubt < max(1, steps / 100):
        return [last - round(steps)]
    losses = {int(entry["step"]): entry["loss"] for entry in history if "loss" in entry}
    if "train_loss" not in summary or not losses:
        return [] if was_resumed else [0]
    fitting = _starts_by_loss(losses, last, summary["train_loss"])
    checkpoints = [step for step in fitting if step]
    starts = [0] if 0 in fitting and not was_resumed else []
    return starts + checkpoints if len(checkpoints) == 1 else starts


def _starts_by_loss(losses: dict[int, float], last: int, train_loss: float) -> list[int]:
    """Return the logged steps, and 0, after which the losses add up to `train_loss`.

    That is their sum over the steps that ran or, in older versions, over all steps.
    """
    steps = sorted(losses)
    total = losses[steps[-1]] * (last - steps[-1])
    doubt = UNLOGGED_LOSS_SHARE * abs(total)
    fitting = []
    for start, end in reversed(list(zip([0, *steps], steps, strict=False))):
        total += losses[end] * (end - start)
        allowed = doubt + LOSS_ROUNDING * max(last - start, abs(total))
        if any(abs(total - train_loss * count) <= allowed for count in (last, last - start)):
            fitting.append(start)
    return fitting


def _evaluation_s(entry: Entry) -> float:
    times = (value for key, value in entry.items() if key.startswith("eval_") and key.endswith("_runtime"))
    return float(sum(seconds for seconds in times if seconds > 0))
