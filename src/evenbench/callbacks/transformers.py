"""Joins Hugging Face's `Trainer` to evenbench: `trainer.add_callback(TrialCallback())`."""

from __future__ import annotations

from typing import Any

import torch
from transformers import TrainerCallback

from evenbench import trial


class TrialCallback(TrainerCallback):
    """Counts the optimiser's steps and shows the trained weights. Without the harness it does nothing."""

    def __init__(self) -> None:
        #: True while the Trainer logs, evaluates or saves between two steps.
        self.is_between_steps = False

    def on_epoch_begin(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        def weights() -> dict[str, Any]:
            return {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}

        sync = getattr(getattr(torch, args.device.type, None), "synchronize", None)
        trial.begin(weights, sync, total=state.max_steps)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._restart_clock()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trial.step_done()
        if _will_log_evaluate_or_save(control):
            self.is_between_steps = True
            trial.end()

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        # The next batch is loaded before `on_step_begin`, and that is step time.
        if not _will_log_evaluate_or_save(control):
            self._restart_clock()

    on_save = on_log

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.save_strategy != "best":  # Which decides only afterwards whether to save.
            self.on_log(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.is_between_steps = False
        trial.end()

    def _restart_clock(self) -> None:
        if self.is_between_steps:
            self.is_between_steps = False
            trial.begin()


def _will_log_evaluate_or_save(control: Any) -> bool:
    return bool(control.should_log or control.should_evaluate or control.should_save)
