"""Trains a declared net with Keras's `model.fit`, on the backend that KERAS_BACKEND names."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from evenbench import trial
from evenbench.runners.keras.conditions import POLICIES, set_conditions
from evenbench.runners.net_job import NetJob


def batches(backend: str, job: NetJob) -> Any:
    """Feed the harness's batches in the form that the backend takes fastest."""
    inputs, targets, rows = job.data(mmap=backend == "tensorflow")
    if backend != "tensorflow":
        flat = inputs.reshape(len(inputs), -1) if targets is None else targets
        chosen = (rows[row] for row in job.row_numbers(len(rows)))
        return ((inputs.take(first, axis=0), flat.take(second, axis=0)) for first, second in chosen)
    import tensorflow as tf

    def gather(both: Any) -> tuple[Any, Any]:
        x = tf.gather(inputs, both[0])
        return x, tf.reshape(x, (job.batch_size, -1)) if targets is None else tf.gather(targets, both[1])

    with tf.device("CPU"):
        inputs = tf.constant(inputs)
        if targets is not None:
            targets = tf.constant(targets)
    return tf.data.Dataset.from_tensor_slices(rows).repeat().take(job.steps or -1).map(gather).prefetch(2)


def main() -> None:
    job = NetJob()
    backend = os.environ["KERAS_BACKEND"]
    # Keras reads its device, and may start threads, on import.
    distributed = set_conditions(backend, job, job.devices)
    import keras

    from evenbench.runners.keras.net_layers import build_loss, build_model, named_weights
    from evenbench.runners.keras.optimizers import build_optimizer
    from evenbench.runners.keras.step_counter import StepCounter

    keras.utils.set_random_seed(trial.seed)
    keras.backend.set_image_data_format("channels_last")
    keras.mixed_precision.set_global_policy(POLICIES.get(job.precision, "float32"))
    with distributed:
        model = build_model(job)
        initial = job.initial_weights()
        for name, variable in named_weights(job, model).items():
            variable.assign(initial[name])
        model.compile(
            optimizer=build_optimizer(job),
            loss=build_loss(job, model),
            loss_weights=None if job.loss_scale == 1 else job.loss_scale,
            **({"auto_scale_loss": False} if job.precision == "fp16" else {}),
            jit_compile=job.option_or(
                "jit_compile", auto=backend == "jax" or (backend == "tensorflow" and job.xla_helps_tensorflow)
            ),
        )

    trial.describe(jit_compile=bool(model.jit_compile))  # Keras may have switched it off.

    def predict(current: Any) -> Any:
        if backend == "tensorflow" and job.devices > 1:  # There `predict_on_batch` gives each device the whole batch.
            return job.test_scores(partial(current, training=False))
        return job.test_scores(current.predict_on_batch)

    counter = StepCounter(model, partial(named_weights, job), predict)
    # Told the length, JAX does not start a step past the last, which would drop the state that grading synced.
    model.fit(batches(backend, job), steps_per_epoch=job.steps, shuffle=False, verbose=0, callbacks=counter)
    trial.finish()


if __name__ == "__main__":
    main()
