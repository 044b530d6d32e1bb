"""Reports the last figures of quality that a script's framework or tracker was given, as if the script had."""

from __future__ import annotations

import atexit
import contextlib
import functools
import math
import os
import re
import sys
from collections.abc import Mapping
from typing import Any, Callable

from evenbench import trial
from evenbench.attach.imports import when_imported

#: The names that give a figure a direction, and the words that may follow them. `records.metrics` has the same.
QUALITY_WORDS = {"loss", "perplexity", "ppl", "nll", "mse", "rmse", "mae", "wer"}
QUALITY_WORDS |= {"accuracy", "acc", "f1", "auc", "bleu", "spearman"}
SPLIT_WORDS = {"train", "val", "valid", "validation", "eval", "test", "final", "mean", "avg", "epoch", "top1", "top5"}
MOST_LOGGED = 30
#: With the script's own. The harness fails a trial at 200, and its facts count too.
MOST_REPORTED = 150
MAX_NAME_LENGTH = 80
#: Goes before the names in the logs of Keras's `evaluate`, which are those of its training.
EVALUATED = "eval_"

#: The last value of each name.
_from_frameworks: dict[str, float] = {}
_from_trackers: dict[str, float] = {}
_reported_by_script: set[str] = set()
_report = trial.report
#: The process that has arranged to report at its end.
_reporting_pid = 0


def install() -> None:
    if trial.job.get("kind") == "timing":  # It is ended mid-loop, and reading a figure may wait for the device.
        return
    _watch_reports(trial)
    when_imported("trial", _watch_reports)  # A copy beside the script.
    for name in ("keras", "tf_keras"):
        when_imported(name, _watch_keras)
    for name in ("lightning.pytorch", "pytorch_lightning"):
        when_imported(name, _watch_lightning)
    when_imported("transformers.trainer", _watch_trainer)
    for name in ("torch.utils.tensorboard.writer", "tensorboardX.writer"):
        when_imported(name, _watch_tensorboard)
    when_imported("wandb", _watch_wandb)


@functools.lru_cache(maxsize=4096)
def is_quality(name: str) -> bool:
    words = [word for word in re.findall("[a-z0-9]+", name.lower()) if word not in SPLIT_WORDS]
    return bool(words) and words[-1] in QUALITY_WORDS and "to" not in words and len(name) <= MAX_NAME_LENGTH


def _note(noted: dict[str, float], logs: Mapping[Any, Any], prefix: str = "") -> None:
    if trial._rank()[0] != 0:
        return
    for key, value in logs.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            _note(noted, value, f"{name}.")
        elif is_quality(name):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # A table, or one figure for each class.
                noted[name] = float(value.detach() if hasattr(value, "detach") else value)
                _report_at_exit()


def _report_at_exit() -> None:
    global _reporting_pid
    if _reporting_pid != os.getpid():
        _reporting_pid = os.getpid()
        atexit.register(_send)
        if "multiprocessing.util" in sys.modules:  # Its forked children skip atexit.
            sys.modules["multiprocessing.util"].Finalize(None, _send, exitpriority=0)


def _send() -> None:
    if _reporting_pid != os.getpid():
        return
    figures = dict(_from_frameworks)
    for name, value in _from_trackers.items():
        # A framework hands its own figures to a tracker, under other names.
        if not any(math.isclose(value, known, rel_tol=1e-6) for known in _from_frameworks.values()):
            figures.setdefault(name, value)
    _from_frameworks.clear()
    _from_trackers.clear()
    names = [name for name, value in figures.items() if math.isfinite(value) and name not in _reported_by_script]
    room = max(0, min(MOST_LOGGED, MOST_REPORTED - len(_reported_by_script)))
    if names and room:
        with contextlib.suppress(OSError):  # The harness has ended the trial.
            _report(**{name: figures[name] for name in names[:room]})


def _after(owner: Any, name: str, note: Callable[..., Any]) -> None:
    """Call `note` with the arguments of each call of a function, once that has returned."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @functools.wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with contextlib.suppress(Exception):  # Another version's arguments must cost a figure, and not the script.
            note(*args, **kwargs)
        return result

    setattr(owner, name, watched)


def _watch_reports(module: Any) -> None:
    if hasattr(module, "PROTOCOL"):
        _after(module, "report", lambda **figures: _reported_by_script.update(figures))


def _watch_keras(keras: Any) -> None:
    def note_epoch(_callbacks: Any, epoch: int, logs: Any = None) -> None:
        # What was evaluated so far was this epoch's validation, or is out of date.
        for name in [name for name in _from_frameworks if name.startswith(EVALUATED)]:
            del _from_frameworks[name]
        _note(_from_frameworks, logs or {})

    callbacks = getattr(getattr(keras, "callbacks", None), "CallbackList", None)
    _after(callbacks, "on_epoch_end", note_epoch)
    _after(callbacks, "on_test_end", lambda _callbacks, logs=None: _note(_from_frameworks, logs or {}, EVALUATED))


def _watch_lightning(lightning: Any) -> None:
    for name in ("fit", "validate", "test"):
        _after(lightning.Trainer, name, lambda trainer, *_, **__: _note(_from_frameworks, trainer.callback_metrics))


def _watch_trainer(module: Any) -> None:
    def note(_trainer: Any, logs: Any, *_: Any, **__: Any) -> None:
        # Its `train_loss` is the mean of the whole run, and not where that ended.
        _note(_from_frameworks, {name: value for name, value in logs.items() if name != "train_loss"})

    _after(module.Trainer, "log", note)


def _watch_tensorboard(module: Any) -> None:
    def note(_writer: Any, tag: str, scalar_value: Any, *_: Any, **__: Any) -> None:
        _note(_from_trackers, {tag: scalar_value})

    def note_group(_writer: Any, main_tag: str, tag_scalar_dict: Any, *_: Any, **__: Any) -> None:
        _note(_from_trackers, tag_scalar_dict, f"{main_tag}/")

    _after(module.SummaryWriter, "add_scalar", note)
    _after(module.SummaryWriter, "add_scalars", note_group)


def _watch_wandb(wandb: Any) -> None:
    def watch_run(*_: Any, **__: Any) -> None:
        # Each `init` makes `log` anew, for the module and for its run.
        for owner in (wandb, wandb.run):
            _after(owner, "log", lambda data, *_, **__: _note(_from_trackers, data))

    _after(wandb, "init", watch_run)
