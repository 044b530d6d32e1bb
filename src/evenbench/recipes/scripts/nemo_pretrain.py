"""One of NeMo 2's own pre-training recipes on made-up tokens, at the model's real vocabulary."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import fiddle
import torch
from lightning.pytorch import Callback
from nemo import lightning as nl
from nemo.collections import llm
from nemo.collections.llm.gpt.data.mock import MockDataModule
from nemo.collections.llm.recipes import llama31_70b, llama31_405b, mixtral_8x7b
from nemo.collections.llm.recipes.precision.mixed_precision import bf16_mixed, bf16_with_fp8_mixed
from step_log import StepLog, number, say, setting

MODELS = {"llama-3.1-70b": (llama31_70b, 128256), "llama-3.1-405b": (llama31_405b, 128256)}
MODELS |= {"mixtral-8x7b": (mixtral_8x7b, 32000)}
PRECISIONS = {"bf16": bf16_mixed, "fp8": bf16_with_fp8_mixed}
FOLDER = Path(setting("checkpoints") or tempfile.gettempdir(), os.environ["RECIPE_JOB"])


class Steps(Callback):
    def on_train_start(self, trainer: Any, _: Any) -> None:
        self._log = StepLog(torch.device("cuda", torch.cuda.current_device()), trainer.global_step)

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        self._log.begin(trainer.global_step + 1)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        self._log.end(trainer.global_step, float(trainer.callback_metrics.get("reduced_train_loss", "nan")))

    def on_save_checkpoint(self, trainer: Any, *_: Any) -> None:
        say(f"saving checkpoint at iteration {trainer.global_step}")  # NeMo itself says when it is whole.

    def on_train_end(self, *_: Any) -> None:
        self._log.finish()


def resilient_parts(saving: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return the Resiliency library's checkpoint callback, its writer, and the heartbeat for its launcher."""
    from nvidia_resiliency_ext.ptl_resiliency import FaultToleranceCallback
    from resiliency.callbacks.model_checkpoint import ModelCheckpoint
    from resiliency.plugins.min_ckpt_overhead import MinCkptOverheadCheckpointIO
    from resiliency.plugins.persistent_ckpt_proc import PersistentCheckpointProcessIO

    writer = MinCkptOverheadCheckpointIO("torch_dist", async_save=True, parallel_save=True, parallel_load=True)
    return (
        ModelCheckpoint(**saving, save_last=False, filename="{step}", enable_version_counter=False),
        PersistentCheckpointProcessIO(writer),
        FaultToleranceCallback(autoresume=False, calculate_timeouts=True, exp_dir=FOLDER),
    )


def main() -> None:
    source, vocabulary = MODELS[setting("model")]
    steps = number("steps")
    every = number("checkpoint_every")
    recipe = source.pretrain_recipe(num_nodes=int(os.environ["NNODES"]), num_gpus_per_node=number("devices_per_node"))
    recipe.model.config.seq_length = number("sequence_length")
    layout = recipe.trainer.strategy
    layout.tensor_model_parallel_size = number("tensor_parallel")
    layout.pipeline_model_parallel_size = number("pipeline_parallel")
    layout.virtual_pipeline_model_parallel_size = number("virtual_stages") if number("virtual_stages") > 1 else None
    layout.context_parallel_size = number("context_parallel")
    layout.expert_model_parallel_size = number("expert_parallel")
    layout.sequence_parallel = number("tensor_parallel") > 1
    for part in ("embedding", "loss"):  # Or they would count as layers, and no longer fit the stages.
        key = f"account_for_{part}_in_pipeline_split"
        if getattr(layout, key, False):
            setattr(layout, key, False)
    layout.ckpt_async_save = bool(every)

    saving = {"dirpath": FOLDER / "checkpoints", "every_n_train_steps": every, "monitor": "step", "mode": "max"}
    saving |= {"save_top_k": 2, "always_save_context": False, "save_on_train_epoch_end": True}
    callbacks = [Steps()]
    plugins = [fiddle.build(PRECISIONS[setting("precision")]())]
    saver = None
    is_resilient = bool(setting("supervisor"))
    if is_resilient:
        saver, writer, heartbeat = resilient_parts(saving)
        callbacks += [saver, heartbeat]
        plugins.append(writer)
    elif every:
        saver = nl.ModelCheckpoint(**saving)
    recipe.trainer.callbacks = callbacks
    recipe.trainer.plugins = plugins
    recipe.trainer.max_steps = steps
    recipe.trainer.val_check_interval = steps
    recipe.trainer.limit_val_batches = 0
    recipe.trainer.enable_progress_bar = False
    recipe.trainer.enable_checkpointing = bool(every)
    trainer = fiddle.build(recipe.trainer)
    if is_resilient:
        from resiliency.connectors.checkpoint_connector import CheckpointConnector

        trainer._checkpoint_connector = CheckpointConnector(trainer, persistent_ckpt_dir=saving["dirpath"])
    data = MockDataModule(
        seq_length=number("sequence_length"),
        tokenizer=SimpleNamespace(vocab_size=vocabulary),  # Made-up tokens need no more of one.
        micro_batch_size=number("micro_batch_size"),
        global_batch_size=number("batch_size"),
        num_train_samples=2 * steps * number("batch_size"),
    )
    resume = nl.AutoResume(resume_if_exists=True, resume_ignore_no_checkpoint=True)
    log = nl.NeMoLogger(explicit_log_dir=str(FOLDER), ckpt=saver, use_datetime_version=False)
    model = fiddle.build(recipe.model)
    optimizer = fiddle.build(recipe.optim)
    llm.train(model, data, trainer, log, resume if every and not is_resilient else None, optimizer, tokenizer="data")


if __name__ == "__main__":
    main()
