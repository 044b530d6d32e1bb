"""One of NeMo 2's own pre-training recipes on made-up tokens, at the model's real vocabulary."""

from __future__ import annotations

import importlib
import os
import sys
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
from nemo.collections.llm.recipes.precision import mixed_precision
from step_log import StepLog, number, say, setting

#: NeMo's name for each, and the size of its vocabulary.
MODELS = {
    "gpt3-175b": ("gpt3_175b", 50257),
    "llama-3-70b": ("llama3_70b", 128256),
    "llama-3.1-8b": ("llama31_8b", 128256),
    "llama-3.1-70b": ("llama31_70b", 128256),
    "llama-3.1-405b": ("llama31_405b", 128256),
    "mixtral-8x7b": ("mixtral_8x7b", 32000),
    "nemotron-4-340b": ("nemotron4_340b", 256000),
}
FP8_PLUGINS = {"delayed": "bf16_with_fp8_mixed", "current": "bf16_with_fp8_current_scaling_mixed"}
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


def lay_out(recipe: Any) -> None:
    layout = recipe.trainer.strategy
    layout.tensor_model_parallel_size = number("tensor_parallel")
    layout.pipeline_model_parallel_size = number("pipeline_parallel")
    layout.virtual_pipeline_model_parallel_size = number("virtual_stages") if number("virtual_stages") > 1 else None
    layout.context_parallel_size = number("context_parallel")
    layout.expert_model_parallel_size = number("expert_parallel")
    layout.sequence_parallel = number("tensor_parallel") > 1
    # The embedding and the loss count as two more layers, where only that fills the stages evenly.
    counts_as_layer = recipe.model.config.num_layers % (number("pipeline_parallel") * number("virtual_stages")) > 0
    for part in ("embedding", "loss"):
        key = f"account_for_{part}_in_pipeline_split"
        if counts_as_layer or getattr(layout, key, False):
            setattr(layout, key, counts_as_layer)
    if number("expert_capacity"):
        recipe.model.config.moe_expert_capacity_factor = float(number("expert_capacity"))
        recipe.model.config.moe_pad_expert_input_to_capacity = True


def set_precision(recipe: Any) -> None:
    plugin = FP8_PLUGINS[setting("scaling")] if setting("precision") == "fp8" else "bf16_mixed"
    recipe.trainer.plugins = getattr(mixed_precision, plugin)()
    recipe.trainer.plugins.grad_reduce_in_fp32 = setting("gradients") == "fp32"


def tune(recipe: Any) -> None:
    """Apply the settings of NeMo's own benchmarks, which are in its repository and not in its package."""
    sys.path.append("/opt/NeMo")
    from scripts.performance.helpers import set_primary_perf_configs  # type: ignore[import-not-found]

    set_primary_perf_configs(
        recipe,
        "pre_train",
        num_nodes=int(os.environ["NNODES"]),
        num_gpus_per_node=number("devices_per_node"),
        mbs=number("micro_batch_size"),
        gbs=number("batch_size"),
        max_steps=number("steps"),
        tp_size=number("tensor_parallel"),
        pp_size=number("pipeline_parallel"),
        cp_size=number("context_parallel"),
        vp_size=number("virtual_stages"),
        ep_size=number("expert_parallel"),
        enable_cuda_graphs=setting("cuda_graphs") == "true",
        use_mcore_fsdp=setting("fsdp") == "true",
        compute_dtype=setting("precision"),
        fp8_recipe={"delayed": "ds", "current": "cs"}[setting("scaling")],
    )


def configured(name: str) -> Any:
    """Return NeMo's recipe of that name, with our layout and precision."""
    is_tuned = setting("tuned") == "true"
    if not is_tuned and "true" in (setting("fsdp"), setting("cuda_graphs")):
        sys.exit("fsdp and cuda_graphs need tuned=true.")
    recipe = importlib.import_module(f"nemo.collections.llm.recipes.{name}").pretrain_recipe(
        num_nodes=int(os.environ["NNODES"]), num_gpus_per_node=number("devices_per_node"), performance_mode=is_tuned
    )
    recipe.model.config.seq_length = number("sequence_length")
    lay_out(recipe)
    if is_tuned:
        tune(recipe)
    else:
        set_precision(recipe)
        recipe.trainer.callbacks = []
    return recipe


def main() -> None:
    name, vocabulary = MODELS[setting("model")]
    recipe = configured(name)
    steps = number("steps")
    every = number("checkpoint_every")
    recipe.trainer.strategy.ckpt_async_save = bool(every)

    saving = {"dirpath": FOLDER / "checkpoints", "every_n_train_steps": every, "monitor": "step", "mode": "max"}
    saving |= {"save_top_k": 2, "always_save_context": False, "save_on_train_epoch_end": True}
    callbacks = [*recipe.trainer.callbacks, Steps()]
    plugins = [fiddle.build(recipe.trainer.plugins)]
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
