"""Fits or runs a foundation model in Keras 2 or 3, once it is built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import keras
import numpy as np

from evenbench import trial
from evenbench.callbacks.keras import backend_name
from evenbench.runners.foundation_job import Batch, FoundationJob, checkable
from evenbench.runners.keras.conditions import POLICIES
from evenbench.runners.keras.optimizers import dense
from evenbench.runners.keras.step_counter import StepCounter
from evenbench.runners.keras.weight_links import Link
from evenbench.runners.stepped_job import FP16_LOSS_SCALE


@dataclass
class KerasTask:
    model: Any
    links: Iterable[Link]
    #: From the harness's batch, of arrays or of TensorFlow's tensors, to the model's inputs.
    inputs: Callable[[Batch], Any]
    #: Names the parts of a step's result.
    explain: Callable[[Batch, Any], Batch]
    #: In place of a forward pass.
    infer: Callable[[Any], Any] | None = None


class DenseAdamW(keras.optimizers.AdamW):
    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        super().update_step(dense(gradient), variable, learning_rate)


def run(job: FoundationJob, builders: Mapping[str, Callable[[FoundationJob], KerasTask]]) -> None:
    policy = POLICIES.get(job.precision, "float32")
    keras.mixed_precision.set_global_policy(policy.removeprefix("mixed_") if job.is_decoder else policy)
    task = builders[job.architecture](job)
    links = list(task.links)
    for link in links:
        link.load(job.weights)
    settings: dict[str, Any] = {"jit_compile": job.option_or("jit_compile", auto=backend_name() != "torch")}
    if job.is_decoder:
        settings |= {"sampler": "greedy", "weighted_metrics": None}
    if job.is_training:
        _fit(job, task, links, settings)
    else:
        task.model.compile(**settings)
        step = task.infer or _predictor(task.model, settings["jit_compile"])
        to_host = import_module("jax").device_get if backend_name() == "jax" else None
        job.infer(lambda batch: step(task.inputs(batch)), task.explain, to_host)


def _predictor(model: Any, is_compiled: bool) -> Callable[[Any], Any]:
    """Return what `predict` runs for each batch.

    On JAX and in Keras 2, `predict_on_batch` sets it up anew at each call.
    """
    if backend_name() == "jax" and is_compiled:
        import jax

        state = [
            [variable.value for variable in model.trainable_variables],
            [variable.value for variable in model.non_trainable_variables],
        ]
        forward = jax.jit(lambda state, inputs: model.stateless_call(*state, inputs)[0])
        return partial(forward, state)  # Like `predict`, it does not wait for one batch before it queues the next.
    if keras.__version__.startswith("2"):
        import tensorflow as tf

        traced = tf.function(partial(model, training=False), jit_compile=is_compiled)
        return lambda inputs: tf.nest.map_structure(lambda tensor: tensor.numpy(), traced(inputs))
    return partial(keras.Model.predict_on_batch, model)  # A task's own expects raw text.


def _fit(job: FoundationJob, task: KerasTask, links: list[Link], settings: dict[str, Any]) -> None:
    model = task.model
    adam = job.optimizer
    kind = keras.optimizers.AdamW
    if backend_name() == "tensorflow" and job.architecture in ("bert", "sam") and not keras.__version__.startswith("2"):
        kind = DenseAdamW
        trial.describe(notes=["summed its sparse gradients first, or Keras 3's Adam would square their parts"])
    optimizer = kind(adam["lr"], weight_decay=adam["weight_decay"], epsilon=adam["epsilon"])
    if job.precision == "fp16":
        optimizer = keras.mixed_precision.LossScaleOptimizer(optimizer, initial_scale=FP16_LOSS_SCALE)
    has_classes = job.is_decoder or job.architecture == "bert"
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True) if has_classes else "mean_squared_error"
    model.compile(optimizer=optimizer, loss=loss, metrics=None, **settings)
    trained = set(map(id, model.trainable_weights))
    weights: dict[str, Any] = {}
    for link in links:
        if id(link.variable) in trained:
            weights |= link.tensors()
    grader = job.grader(lambda batch: keras.Model.predict_on_batch(model, task.inputs(batch)))
    counter = StepCounter(model, lambda _: checkable(weights), (lambda _: grader()) if grader else None)
    # A task's own `fit` only adds the preprocessing of raw text, and takes no generator.
    keras.Model.fit(model, _batches(job, task), steps_per_epoch=job.steps, shuffle=False, verbose=0, callbacks=counter)
    trial.finish()


def _batches(job: FoundationJob, task: KerasTask) -> Any:
    if backend_name() != "tensorflow":
        return ((task.inputs(batch), batch["targets"]) for batch in job.batches())
    import tensorflow as tf

    with tf.device("CPU"):
        columns = {name: tf.constant(column) for name, column in job.columns().items()}

    def gather(rows: Any) -> Any:
        batch = {name: tf.gather(column, rows) for name, column in columns.items()}
        return task.inputs(batch), batch["targets"]

    return (
        tf.data.Dataset.from_tensor_slices(job.batch_indices()).repeat().take(job.steps or -1).map(gather).prefetch(2)
    )


def bert_shape(job: FoundationJob) -> dict[str, Any]:
    names = {"vocabulary_size": "vocab_size", "num_layers": "num_hidden_layers", "num_heads": "num_attention_heads"}
    names |= {"hidden_dim": "hidden_size", "intermediate_dim": "intermediate_size"}
    names |= {"max_sequence_length": "max_position_embeddings", "num_segments": "type_vocab_size"}
    return {name: job.config[key] for name, key in names.items()} | {"dropout": job.dropout}


def bert_task(model: Any, links: Iterable[Link]) -> KerasTask:
    def inputs(batch: Batch) -> Any:
        words = batch["input_ids"]
        return {"token_ids": words, "segment_ids": 0 * words, "padding_mask": batch["attention_mask"]}

    return KerasTask(model, links, inputs, lambda _, logits: {"logits": logits})


def in_float32(layer: Any, **settings: Any) -> Any:
    """Build a layer in float32. SAM's prompt encoder fails under a mixed policy."""
    policy = keras.mixed_precision.global_policy()
    keras.mixed_precision.set_global_policy("float32")
    built = layer(**settings)
    keras.mixed_precision.set_global_policy(policy)
    return built


def segmenting_task(model: Any, links: Iterable[Link]) -> KerasTask:
    def inputs(batch: Batch) -> Any:
        # Without a box, the original and transformers add a point that is none. Keras leaves that to its caller.
        points = np.pad(batch["points"], ((0, 0), (0, 1), (0, 0)))
        labels = np.pad(batch["point_labels"], ((0, 0), (0, 1)), constant_values=-1).astype(np.float32)
        shapes = {"boxes": (0, 2, 2), "masks": (0, 256, 256, 1)}
        absent = {name: np.zeros((len(points), *shape), np.float32) for name, shape in shapes.items()}
        return {"images": batch["images"], "points": points, "labels": labels, **absent}

    # Its own step only fills in the absent prompts, and fails under `predict_on_batch`.
    model.predict_step = partial(keras.Model.predict_step, model)
    # The first mask is for a caller who wants only one.
    return KerasTask(model, links, inputs, lambda _, result: {"masks": result["masks"][:, 1:]})
